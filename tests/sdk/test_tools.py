import asyncio
import inspect
from dataclasses import dataclass
from decimal import Decimal

import msgspec
import pytest

import unpoison
from unpoison.formats.documents import Document
from unpoison_detector import load_config, scan


def recorded(world):
    cut = world.store.catch_up()
    return [entry.action for entry in world.store.lineage.between((0,) * len(cut), cut)]


def test_recovering_a_tools_result_takes_its_step_and_no_other(embedded):
    swarm = embedded.swarm

    @swarm.tool
    def price(sku, currency="EUR"):
        return {"price": 12.5}

    thread = swarm.thread("planner")
    with thread.step() as source:
        source.set("sku", "X")
    with thread.step() as step:
        step.set("quote", price(step.get("sku"))["price"])
    _, call, _ = recorded(embedded)
    assert (call.kind, call.name, call.output) == ("tool_result", "price", {"price": 12.5})
    assert call.input == {"sku": "X", "currency": "EUR"}
    assert list(inspect.signature(price).parameters) == ["sku", "currency"]
    assert swarm.plan([source.id], reach="data").removed == [source.id, call.id, step.id]
    assert swarm.recover(select={"tool": "price"}, reach="data").removed == [call.id, step.id]
    assert swarm.state("planner") == {"sku": "X"}


def test_an_exception_is_recorded_and_stays_in_the_threads_context(embedded):
    swarm, thread = embedded.swarm, embedded.swarm.thread("planner")
    with pytest.raises(ZeroDivisionError), thread.step(partition="elsewhere"):
        swarm.tool(name="divide")(lambda: 1 / 0)()
    (call,) = recorded(embedded)
    assert (call.name, call.input, call.output) == ("divide", {}, {"error": "ZeroDivisionError: division by zero"})
    with thread.step() as later:
        pass
    with swarm.thread("planner", resume=thread.id).step() as resumed:
        pass
    assert later.id in swarm.plan([call.id], reach="data").removed
    assert resumed.id in swarm.plan([later.id]).removed


def test_values_with_no_json_form_are_described_and_returned_as_they_are(embedded):
    @dataclass
    class Quote:
        total: Decimal
        days: range

    quote = Quote(Decimal("1.5"), range(3))

    @embedded.swarm.tool()
    def ask(client, items):
        items.clear()
        return quote

    with embedded.swarm.thread("planner").step():
        assert ask(object(), [1]) is quote
    call = recorded(embedded)[0]
    assert (call.input, call.output) == ({"client": "<object>", "items": [1]}, {"total": "1.5", "days": "range(0, 3)"})


def test_parallel_async_tools_are_all_parents_of_their_step(embedded):
    async def work():
        async with unpoison.connect_async() as swarm:

            @swarm.tool
            async def double(number):
                return 2 * number

            async with swarm.thread("planner").step():
                return await asyncio.gather(*map(double, range(4)))

    assert asyncio.run(work()) == [0, 2, 4, 6]
    *calls, step = actions = recorded(embedded)
    assert sorted(call.output for call in calls) == [0, 2, 4, 6]
    assert set(step.parents) == {call.id for call in calls}
    assert [action.follows for action in actions] == [None, *(call.id for call in calls)]


def test_the_detector_checks_the_result_and_misses_no_call(embedded):
    swarm, thread = embedded.swarm, embedded.swarm.thread("planner")
    with thread.step("other", kind="tool_call"):
        pass
    with thread.step():
        swarm.tool(name="nothing")(lambda: None)()
        swarm.tool(name="embed")(lambda: {"embedding": [float("nan")] * 8})()
    actions = recorded(embedded)
    found = scan.scan([Document(1, msgspec.json.decode(msgspec.json.encode(a))) for a in actions], load_config(None))
    assert {finding.action for finding in found.findings} == {actions[2].id}
    assert not any("no recorded call" in finding.reason for finding in found.findings)


def test_a_result_that_rests_on_removed_work_is_not_returned(embedded):
    swarm, returned = embedded.swarm, []
    thread = swarm.thread("planner")
    with thread.step() as poison:
        poison.set("k", 1)
    swarm.recover([poison.id])
    with pytest.raises(unpoison.Tainted), thread.step():
        returned.append(swarm.tool(lambda: 1)())
    assert returned == []


def test_misuse_is_refused_before_anything_runs(embedded):
    with pytest.raises(unpoison.Refused, match="outside a step"):
        embedded.swarm.tool(lambda: pytest.fail("it ran"))()
    with pytest.raises(unpoison.Refused, match="generator"):
        embedded.swarm.tool(lambda: (yield))
    with pytest.raises(unpoison.Refused, match="name="):
        embedded.swarm.tool("search")


def test_a_redone_step_calls_its_tools_again(embedded):
    swarm = embedded.swarm
    double = swarm.tool(name="double")(lambda number: 2 * number)

    @swarm.on_redo("quote")
    def quote(step):
        step.set("quote", double(step.get("rate", 1)))

    with swarm.thread("planner").step() as poison:
        poison.set("rate", 100)
    with swarm.thread("planner").step("quote") as step:
        quote(step)
    redone = swarm.redo(swarm.recover([poison.id]).recovery)
    assert (redone.unhandled, redone.waiting, swarm.state("planner")) == ([], [], {"quote": 2})


def test_a_coroutine_from_a_plain_function_is_recorded_by_its_result(embedded):
    async def fetch(sku):
        return f"{sku} costs 5"

    async def main():
        async with unpoison.connect_async() as swarm, swarm.thread("a").step():
            return await swarm.tool(lambda sku: fetch(sku), name="price")("lamp")

    assert asyncio.run(main()) == "lamp costs 5"
    assert len(embedded.swarm.plan(select={"text": "costs 5"}).removed) == 2
