import asyncio
import subprocess
import sys

import pytest

import unpoison
from support.histories import count, double, register, spread
from support.paths import ROOT
from support.worlds import action


def test_the_example_redoes_dependents_and_nothing_else(world):
    example = ROOT / "examples" / "redo_a_price.py"
    done = subprocess.run([sys.executable, example], env=world.environ(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "ran again: {'invoice': 3, 'quote': 3}" in done.stdout
    assert world.swarm.state("books") == {"invoice/acme": 36, "invoice/bolt": 120, "invoice/cobalt": 48, "revenue": 207}


def test_redo_goes_on_in_another_process_and_nothing_counts_twice(world):
    poisoned = spread(world.swarm)
    recovery = world.swarm.recover(["p"]).recovery
    with unpoison.connect() as counter:
        register(counter, count)
        assert counter.state() == {}
        result = counter.redo(recovery, correct={"p": 5})
        assert (result.redone, result.unhandled, result.waiting) == (["p"], ["double"], ["count"])
    register(world.swarm, double, count)
    assert world.swarm.redo(recovery).redone == ["double", "count"]
    assert world.swarm.redo(recovery, correct={"p": 6}).earlier == ["p", "double", "count"]
    assert world.swarm.state() == {"rates": {"price": 5}, "a": {"double": 10}, "b": {"total": 10}}

    plan = world.swarm.plan_undo(recovery)
    report = world.swarm.undo(recovery)
    assert (report.changes, report.restored, len(report.removed)) == (plan.changes, ["p", "double", "count"], 3)
    assert world.swarm.state() == poisoned
    again = world.swarm.recover(["p"]).recovery
    world.swarm.redo(again, correct={"p": 7})
    assert world.swarm.state("b") == {"total": 14}
    assert world.verify().ok


def test_a_redo_that_an_undo_overtakes_is_refused(embedded):
    swarm = embedded.swarm
    poisoned = spread(swarm)
    recovery = swarm.recover(["p"]).recovery
    register(swarm, double)

    @swarm.on_redo("count")
    def slow(step):
        count(step)
        swarm.undo(recovery)

    assert swarm.redo(recovery, correct={"p": 5}).failed["count"].startswith("Tainted")
    assert swarm.state() == poisoned


def test_undo_also_holds_out_the_redo_of_a_redo(embedded):
    swarm = embedded.swarm
    poisoned = spread(swarm)
    register(swarm, double, count)
    first = swarm.recover(["p"]).recovery
    swarm.redo(first, correct={"p": 50})
    (correction,) = swarm.why(partition="rates", key="price").sources
    swarm.redo(swarm.recover([correction.id]).recovery, correct={correction.id: 5})
    assert swarm.state("b") == {"total": 10}
    swarm.undo(first)
    assert swarm.state() == poisoned


def test_overlapping_recoveries_redo_a_step_once(embedded):
    swarm = embedded.swarm
    spread(swarm)
    register(swarm, double, count)
    first, second = swarm.recover(["p"]).recovery, swarm.recover(["p"]).recovery
    swarm.redo(first, correct={"p": 5})
    assert swarm.redo(second, correct={"p": 5}).redone == []
    assert swarm.state("b") == {"total": 10}


def test_a_redo_keeps_the_good_work_done_since_its_original(embedded):
    swarm = embedded.swarm
    swarm.publish(
        [
            action("p1", "x", ("set", "stock", 1000)),
            action("sold", "x", ("incr", "stock", -1)),
            action("p2", "x", ("set", "price", 1000)),
            action("newer", "x", ("set", "price", 13)),
        ]
    )
    swarm.redo(swarm.recover(["p1", "p2"]).recovery, correct={"p1": 10, "p2": 12})
    assert swarm.state("x") == {"stock": 9, "price": 13}


def test_a_failed_handler_holds_back_its_dependents_only(embedded):
    swarm = embedded.swarm
    spread(swarm)
    register(swarm, double, count)
    recovery = swarm.recover(["p"]).recovery
    with pytest.raises(unpoison.Refused, match="only poison can be corrected"):
        swarm.redo(recovery, correct={"double": 1})
    result = swarm.redo(recovery)
    assert (list(result.failed), result.waiting, swarm.state()) == (["double"], ["count"], {})
    assert swarm.redo(recovery, correct={"p": 1}).redone == ["p", "double", "count"]


def test_async_handlers_run_with_parents_first(embedded):
    async def main():
        async with unpoison.connect_async() as swarm:
            await swarm.publish(
                [
                    action("child", "x", ("append", "log", "old"), name="note", input="child", parents=["parent"]),
                    action("parent", "x", ("append", "log", "old"), name="note", input="parent", follows="p"),
                    action("p", "x", ("set", "a", 1), ("set", "b", 1), name="tool"),
                ]
            )
            recovery = (await swarm.recover(["p"])).recovery
            with pytest.raises(unpoison.Refused, match="Register a handler"):
                await swarm.redo(recovery, correct={"p": 2})
            swarm.on_redo("tool")(lambda step: step.set("a", step.output))

            @swarm.on_redo("note")
            async def note(step):
                step.append("log", [step.input, await step.peek("a")])

            await swarm.redo(recovery, correct={"p": 2})
            (correction,) = (await swarm.why(partition="x", key="a")).sources
            return await swarm.state("x"), len((await swarm.plan([correction.id])).removed)

    assert asyncio.run(main()) == ({"a": 2, "log": [["parent", 2], ["child", 2]]}, 3)
