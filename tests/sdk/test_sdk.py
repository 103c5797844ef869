import asyncio
import math
import subprocess
import sys
from datetime import UTC, datetime
from uuid import UUID

import numpy
import pydantic
import pytest

import unpoison
from support.worlds import action


def write(thread, key, value):
    with thread.step() as step:
        step.set(key, value)
    return step.id


def test_reads_are_recorded_and_peeks_are_not(world):
    swarm = world.swarm
    poison = write(swarm.thread("feed", partition="rates"), "fx/eur", 110)
    steps = {}
    for name, read in {
        "get": lambda step: step.get("fx/eur", partition="rates"),
        "scan": lambda step: step.scan("fx/", partition="rates")["fx/eur"],
        "peek": lambda step: step.peek("fx/eur", partition="rates"),
        "miss": lambda step: step.get("fx/usd", default=110, partition="rates"),
    }.items():
        with swarm.thread("planner", partition="acme").step(name) as step:
            step.set(name, read(step))
        steps[name] = step.id
    assert swarm.state("acme") == dict.fromkeys(steps, 110)

    plan = swarm.plan([poison])
    assert set(plan.removed) == {poison, steps["get"], steps["scan"]}
    assert [(c.partition, c.key, c.before, c.after) for c in plan.changes] == [
        ("acme", "get", 110, unpoison.ABSENT),
        ("acme", "scan", 110, unpoison.ABSENT),
        ("rates", "fx/eur", 110, unpoison.ABSENT),
    ]
    assert swarm.peek("fx/eur", partition="rates") == 110
    with pytest.raises(unpoison.Refused, match="3 actions, more than the 2 allowed"):
        swarm.recover([poison], max_removed=2)
    assert swarm.recover([poison], max_removed=3).changes == plan.changes
    assert swarm.state() == {"acme": {"peek": 110, "miss": 110}}


def test_a_step_that_read_poison_is_refused_after_the_recovery(world):
    swarm = world.swarm
    feed = swarm.thread("feed", partition="rates")
    write(feed, "eur", 1.1)
    poison = write(feed, "eur", 110)
    planner = swarm.thread("planner", partition="acme")
    with pytest.raises(unpoison.Tainted, match="start a new thread"), planner.step() as step:
        step.set("quote", step.get("eur", partition="rates"))
        swarm.recover([poison])
    with pytest.raises(unpoison.Tainted):
        write(planner, "again", 1)
    with pytest.raises(unpoison.Tainted, match=poison):
        write(feed, "eur", 2)
    with swarm.thread("planner", partition="acme").step() as step:
        step.set("quote", step.get("eur", partition="rates"))
    assert swarm.state() == {"acme": {"quote": 1.1}, "rates": {"eur": 1.1}}


def test_a_step_sees_its_own_writes(embedded):
    swarm = embedded.swarm
    poison = write(swarm.thread("feed", partition="p"), "k", 666)
    with swarm.thread("a", partition="p").step() as step:
        step.set("k", [1])
        step.append("k", 2)
        step.get("k").append("not a write")
        step.merge("doc/1", {"a": {"b": 1}})
        step.incr("doc/n")
        step.set("doc/gone", 1)
        step.delete("doc/gone")
        assert (step.get("k"), step.get("doc/gone", "absent")) == ([1, 2], "absent")
        assert step.scan("doc/") == {"doc/1": {"a": {"b": 1}}, "doc/n": 1}
        assert swarm.state("p") == {"k": 666}
    assert swarm.state("p") == {"k": [1, 2], "doc/1": {"a": {"b": 1}}, "doc/n": 1}
    assert swarm.plan([poison]).removed == [poison]
    with pytest.raises(unpoison.Refused, match="has ended"):
        step.set("k", 1)


def test_a_failed_step_writes_nothing_but_its_reads_carry_over(embedded):
    swarm = embedded.swarm
    poison = write(swarm.thread("feed"), "k", 666)
    thread = swarm.thread("a")
    with pytest.raises(KeyError), thread.step(partition="feed") as step:
        step.set("half", step.get("k"))
        raise KeyError
    after = write(thread, "next", 1)
    assert swarm.state() == {"feed": {"k": 666}, "a": {"next": 1}}
    assert swarm.plan([poison], reach="data").removed == [poison, after]


def test_a_resumed_thread_follows_its_last_step_on_any_shard(embedded):
    swarm = embedded.swarm
    thread = swarm.thread("a")
    for number in range(9):
        with thread.step(partition=f"p{number}") as step:
            step.set("k", number)
        resumed = swarm.thread("a", resume=thread.id) if number % 2 else thread
        last, thread = write(resumed, "k", number), resumed
        assert swarm.plan([step.id]).removed == [step.id, last]


class Order(pydantic.BaseModel):
    id: UUID
    placed: datetime


def test_values_are_the_same_live_and_after_replay(world):
    moment = datetime(2026, 3, 1, 12, tzinfo=UTC)
    same = [2**64, -(2**63) - 1, 2**256, 1.0, "a\0b", b"\xff", moment, moment.replace(tzinfo=None), math.inf, None]
    same += ["$unpoison:bytes:AA==", {"nested": [b""]}, "x" * 2_000_000]
    converted = [Order(id=UUID(int=1), placed=moment), numpy.array([0.5, 2.0]), (1, 2)]
    expected = [*same, {"id": str(UUID(int=1)), "placed": moment}, [0.5, 2.0], [1, 2]]
    swarm = world.swarm
    with swarm.thread("a", partition="p\0").step() as step:
        for value in same + converted:
            step.append("k\0", value)
        step.incr("n", 2**256)
        assert repr(step.get("k\0")) == repr(expected)
    for strategy in ("replay", "rollback"):
        with swarm.thread("b", partition="p\0").step() as poison:
            poison.append("k\0", "BAD")
            poison.incr("n", 0.5)
        swarm.recover([poison.id], strategy=strategy)
        assert repr(swarm.state("p\0")) == repr({"k\0": expected, "n": 2**256})
        world.command("snapshot")
    assert world.verify().ok


def test_what_cannot_be_stored_is_named_and_nothing_is_published(embedded):
    thread, loop = embedded.swarm.thread("a"), []
    loop.append(loop)
    for value, message in [
        ({"a": [1, {2}]}, r"'k'\['a'\]\[1\] is a set"),
        ({1: 2}, "has a int for a name"),
        (loop, "deeper than 100"),
    ]:
        with pytest.raises(unpoison.Refused, match=message):
            write(thread, "k", value)
    with pytest.raises(unpoison.Refused, match="longer than 1,024 bytes"):
        write(thread, "k" * 1025, 1)
    assert sum(embedded.store.log.ends("actions")) == 0
    with pytest.warns(UnicodeWarning):
        write(thread, "k", "cut \ud83d")
    with pytest.warns(RuntimeWarning, match="`incr` of key 'k' met a string"), thread.step() as step:
        step.incr("k")
        step.set("other", 1)
    assert embedded.swarm.state("a") == {"k": "cut \ufffd", "other": 1}


def test_publish_counts_every_verdict(world):
    actions = [action(f"a{n}", f"p{n % 7}", ("incr", "n", 1)) for n in range(2500)]
    actions += [
        actions[0],
        action("bad", "p0", ("explode", "k", 1)),
        "no action",
        action("odd", "p0", ("append", "n", 1)),
    ]
    actions += [action("bad", "p0"), action("a0", "p1")]
    result = world.swarm.publish(iter(actions))
    assert (result.applied, result.duplicate) == (2502, 1)
    assert [(problem.line, problem.reason.split(":")[0]) for problem in result.refused] == [
        (2502, "invalid"),
        (2503, "invalid"),
        (2505, "invalid"),
    ]
    assert [problem.id for problem in result.misfits] == ["odd"]
    assert sum(keys["n"] for keys in world.swarm.state().values()) == 2500
    with pytest.raises(unpoison.Refused, match="--partition"):
        world.swarm.recover(["a0"])
    assert world.swarm.recover(["a0"], partition="p0").removed == ["a0"]


def test_state_keeps_a_partition_whole_across_pages(world, monkeypatch):
    monkeypatch.setattr("unpoison.client.reader._PAGE_KEYS", 3)
    expected = {f"p{n}": {f"k{key}": key for key in range(n + 1)} for n in range(12)}
    world.swarm.publish(
        action(name, name, *(("set", *item) for item in keys.items())) for name, keys in expected.items()
    )
    assert world.swarm.state() == expected


def test_asyncio_twin(world):
    async def quote(swarm, number):
        async with swarm.thread("planner", partition="acme").step() as step:
            step.incr("total", await step.get("eur", partition="rates"))
            assert await step.scan(partition="rates") == {"eur": await step.peek("eur", partition="rates")}
            step.append("order", number)

    async def main():
        async with unpoison.connect_async() as swarm:
            await swarm.publish([action("p", "rates", ("set", "eur", 110))])
            await asyncio.gather(*(quote(swarm, number) for number in range(20)))
            assert await swarm.peek("total", partition="acme") == 2200
            assert len((await swarm.plan(["p"])).removed) == 21
            with pytest.raises(unpoison.Tainted):
                async with swarm.thread("late").step() as step:
                    await step.get("eur", partition="rates")
                    await swarm.recover(["p"])
            return await swarm.state()

    assert asyncio.run(main()) == {}


WORKER = """
import unpoison
with unpoison.connect() as swarm:
    thread = swarm.thread("worker", partition="shared")
    for _ in range(150):
        with thread.step() as step:
            step.incr("n")
"""


@pytest.mark.slow
def test_processes_share_an_embedded_folder(embedded):
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], env=embedded.environ()) for _ in range(3)]
    swarm, recoveries = embedded.swarm, 0
    while not recoveries or any(worker.poll() is None for worker in workers):
        with swarm.thread("bad", partition="shared").step() as step:
            step.incr("n", 1000)
        swarm.recover([step.id])
        recoveries += 1
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert swarm.state() == {"shared": {"n": 450}}
    assert embedded.verify().ok


@pytest.mark.parametrize(
    "misuse",
    [
        lambda step: step.get("k" * 1025),
        lambda step: step.scan("é" * 513),
        lambda step: step.get("k", partition=""),
        lambda step: step.get("k", partition="p" * 1025),
        lambda step: step.uses("a" * 1025),
    ],
)
def test_a_name_that_no_action_can_hold_is_refused_and_the_thread_goes_on(embedded, misuse):
    thread = embedded.swarm.thread("a")
    with pytest.raises(unpoison.Refused, match=r"1,024 bytes|empty"), thread.step() as step:
        misuse(step)
    write(thread, "k", 1)
    assert embedded.swarm.state() == {"a": {"k": 1}}


def test_the_input_is_taken_when_the_step_begins(embedded):
    swarm, order, redone = embedded.swarm, {"items": ["lamp"]}, []
    poison = write(swarm.thread("feed"), "k", 666)
    with swarm.thread("a").step("pack", input=order) as step:
        step.set(order["items"].pop(), step.get("k", partition="feed"))
    swarm.on_redo("pack")(lambda step: redone.append(step.input))
    swarm.redo(swarm.recover([poison]).recovery)
    assert redone == [{"items": ["lamp"]}]
    with pytest.raises(unpoison.Refused, match="input is a set"), swarm.thread("a").step(input={1}):
        pytest.fail("the body ran, and may have called an effect")


@pytest.mark.parametrize("reader", ["outer", "inner"])
def test_nested_steps_of_a_thread_share_what_they_read(embedded, reader):
    swarm, thread = embedded.swarm, embedded.swarm.thread("a")
    poison = write(swarm.thread("feed"), "k", 666)
    with thread.step(partition="outer") as outer, thread.step(partition="inner") as inner:
        value = (outer if reader == "outer" else inner).get("k", partition="feed")
        outer.set("copy", value)
        inner.set("copy", value)
        with swarm.thread("b").step() as other:
            other.set("own", 1)
    swarm.recover([poison], reach="data")
    assert swarm.state() == {"b": {"own": 1}}


def test_a_repeated_id_does_not_cut_the_thread_off_from_its_past(embedded):
    swarm, thread = embedded.swarm, embedded.swarm.thread("worker")
    for message in ("m1", "poison", "m1", "m2"):
        with thread.step(id=message) as step:
            step.incr(message)
    swarm.recover(["poison"])
    assert swarm.state("worker") == {"m1": 1}


def test_steps_that_end_at_once_still_make_a_line(embedded):
    async def main():
        async with unpoison.connect_async() as swarm:
            thread = swarm.thread("a")

            async def work(name):
                async with thread.step(id=name):
                    pass

            await asyncio.gather(*map(work, "abcdef"))
            await work("last")

    asyncio.run(main())
    assert sorted(len(embedded.swarm.plan([name], explain=False).removed) for name in "abcdef") == [2, 3, 4, 5, 6, 7]
