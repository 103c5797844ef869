import asyncio
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import unpoison
from support.worlds import action
from unpoison import Stage
from unpoison.core.fold import same
from unpoison.sdk.workflow.changes import applied, between


class Total(BaseModel):
    total: int


def setting(key, value=True, **options):
    return Stage(lambda attempt: {**attempt.state, key: value}, name=key, **options)


def test_a_bad_seventh_stage_keeps_six_tries_each_strategy_once_and_escalates(world):
    swarm, ran, undone = world.swarm, [], []
    book = swarm.effect(key=lambda what: what, undo=lambda record: undone.append(record.key))(lambda what: what)

    def stage(number):
        def run(attempt):
            ran.append((number, attempt.strategy))
            with attempt.thread.step() as step:
                step.append("booked", book(f"{number}{attempt.strategy}"))
            return {"total": "many" if number == 7 and attempt.strategy != "new" else number}

        return run

    def stages(*strategies):
        return [Stage(stage(n), name=f"s{n}", schema=Total, strategies=strategies) for n in range(1, 11)]

    with pytest.raises(unpoison.Escalated, match="'s7'") as caught:
        swarm.workflow("job", stages("a", "b", "c"))
    outcome = caught.value.outcome
    assert ran == [*((n, "a") for n in range(1, 8)), (7, "b"), (7, "c")]
    assert (outcome.state, outcome.completed) == ({"total": 6}, [f"s{n}" for n in range(1, 7)])
    assert [(one.strategy, one.partial) for one in outcome.failures] == [(s, {"total": "many"}) for s in "abc"]
    assert (undone, swarm.state("job")) == (["7a", "7b", "7c"], {"booked": [f"{n}a" for n in range(1, 7)]})
    ran.clear()
    assert swarm.workflow("job", stages("a", "b", "c", "new")).state == {"total": 10}
    assert ran == [(7, "new"), (8, "a"), (9, "a"), (10, "a")]
    assert world.verify().ok


def test_each_kind_of_failure_takes_the_next_strategy_and_then_it_degrades(embedded):
    seen = []

    def run(attempt):
        if attempt.strategy == "raise":
            raise OSError("down")
        attempt.state.update({"idle": {}, "rude": {"text": "!"}, "costly": {"cost": 9}}[attempt.strategy])

    def degrade(attempt):
        seen.extend(failure.reason for failure in attempt.failures)

    stage = Stage(
        run,
        check=lambda state: "text" not in state or "too rude",
        consistent=lambda state, goal, earlier: state["cost"] <= goal and [one["cost"] for one in earlier] == [1],
        strategies=["raise", "idle", "rude", "costly", "past the cap"],
        degrade=degrade,
    )
    outcome = embedded.swarm.workflow("w", [setting("cost", 1), stage], goal=5, max_attempts=4)
    assert (outcome.state, outcome.degraded) == ({"cost": 1}, ["run"])
    assert seen == [
        "OSError: down",
        "it made no progress: the state is that of the last checkpoint",
        "the check said: too rude",
        "the consistency check returned False",
    ]


def test_with_no_checkpoint_the_partial_results_are_reported(embedded):
    def gather(attempt):
        attempt.state["found"] = ["a", None]
        raise TimeoutError

    with pytest.raises(unpoison.Escalated) as caught:
        embedded.swarm.workflow("w", [gather])
    outcome = caught.value.outcome
    assert (outcome.completed, outcome.state, outcome.failures[0].partial) == ([], {}, {"found": ["a", None]})


@pytest.mark.parametrize("point", ["in_the_stage", "before_the_close"])
def test_a_new_process_resumes_after_the_dead_one_is_cleaned_up(embedded, clock, point):
    program = f"""
import os, unpoison
from unpoison.sdk.saga import Saga
from unpoison.storage.clock import Clock
Clock.now = lambda clock: {clock.now()}  # So the lease starts to run only once this process is dead.
def second(attempt):
    with attempt.thread.step() as step:
        step.incr("half")
    if attempt.strategy == "b":
        Saga.close = lambda saga: os._exit(9)
        return {{"second": "b"}} if {point == "before_the_close"} else os._exit(9)
first = unpoison.Stage(lambda attempt: {{"first": None}}, name="first")
unpoison.connect().workflow("w", [first, unpoison.Stage(second, strategies=["a", "b", "c"])], lease=1)
"""
    assert subprocess.run([sys.executable, "-c", program], env=embedded.environ(), timeout=60).returncode == 9

    def second(attempt):
        attempt.state.update(second=attempt.strategy, found=embedded.swarm.state("w"))

    clock.start()
    outcome = embedded.swarm.workflow("w", [setting("first", "again"), Stage(second, strategies=["a", "b", "c"])])
    assert outcome.state == {"first": None, "second": "c", "found": {}}


@pytest.mark.parametrize("keep", [None, 1])
def test_a_recovery_takes_poisoned_checkpoints_and_the_workflow_resumes_before_them(embedded, keep):
    swarm, ran = embedded.swarm, []
    swarm.publish([action("good", "rates", ("set", "eur", 1)), action("bad", "rates", ("set", "eur", 99))])

    def count(attempt):
        ran.append(len(attempt.state))
        with attempt.thread.step() as step:
            step.incr("runs")
        with attempt.thread.step() as step:
            attempt.state[f"k{ran[-1]}"] = step.get("eur", partition="rates") if ran[-1] == 2 else 0

    assert swarm.workflow("w", [count] * 6, keep=keep).state["k2"] == 99
    swarm.recover(["bad"], reach="data")
    assert swarm.state("w") == {"runs": 2}
    assert swarm.workflow("w", [count] * 6, keep=keep).state["k2"] == 1
    assert (ran[6:], swarm.state("w")) == ([2, 3, 4, 5], {"runs": 6})


def test_a_recovery_during_a_stage_sends_the_run_back(embedded):
    swarm, ran = embedded.swarm, []
    swarm.publish([action("good", "rates", ("set", "eur", 1)), action("bad", "rates", ("set", "eur", 99))])

    def read(attempt):
        with attempt.thread.step() as step:
            return {"eur": step.get("eur", partition="rates")}

    def double(attempt):
        ran.append(attempt.state["eur"])
        if len(ran) == 1:
            swarm.recover(["bad"], reach="data")
        attempt.state["eur"] *= 2

    assert (swarm.workflow("w", [read, double]).state, ran) == ({"eur": 2}, [99, 1])


def log_bytes(store):
    total = 0
    with closing(store.log.reader("actions")) as reader:
        for shard in range(store.layout.shards):
            reader.seek(shard, 0)
        while records := [record for batch in reader.poll(0, 10_000) for _, record in batch.records]:
            total += sum(map(len, records))
    return total


@pytest.mark.parametrize(("count", "keep"), [(1000, None), (200, 3)])
@pytest.mark.slow
def test_storage_grows_linearly(embedded, count, keep):
    swarm, sizes, earlier_seen = embedded.swarm, [], set()

    def grow(attempt):
        attempt.state["text"] = attempt.state.get("text", "") + "word " * 40
        attempt.state.setdefault("lines", []).append(None)

    stage = Stage(grow, consistent=lambda state, goal, earlier: earlier_seen.add(len(earlier)) or True)
    for stages in (count // 2, count):
        outcome = swarm.workflow("w", [stage] * stages, keep=keep)
        sizes.append(log_bytes(embedded.store))
    assert outcome.state == {"text": "word " * 40 * count, "lines": [None] * count}
    assert sizes[1] < 2.2 * sizes[0]  # Copies would make it nearly 4.
    assert sizes[1] < 3000 * count
    assert max(earlier_seen) == (keep or count - 1)
    assert (len(swarm.state("workflow/w")) == count) == (keep is None)


values = st.recursive(
    st.sampled_from([None, True, 1, 1.0]) | st.text("ab", max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=8,
)


@settings(max_examples=150, deadline=None)
@given(values, values)
def test_changes_lead_from_any_value_to_any_other(old, new):
    assert same(applied({"k": old}, between({"k": old}, {"k": new})), {"k": new})


def test_async_stages_and_judges_and_a_cancelled_run(world):
    async def main():
        async with unpoison.connect_async() as swarm:
            working = asyncio.Event()

            async def write(attempt):
                async with attempt.thread.step() as step:
                    step.append("drafts", attempt.strategy)
                if attempt.strategy == "hang":
                    working.set()
                    await asyncio.Event().wait()
                return {"draft": attempt.strategy}

            async def judge(state):
                return state["draft"] == "good"

            stages = [Stage(write, check=judge, strategies=["bad", "hang", "good"])]
            task = asyncio.create_task(swarm.workflow("w", stages, lease=1.5))
            await working.wait()
            with pytest.raises(unpoison.Refused, match="running elsewhere"):
                await swarm.workflow("w", stages)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await swarm.state("w") == {}
            assert (await swarm.workflow("w", stages)).state == {"draft": "good"}
            assert await swarm.state("w") == {"drafts": ["good"]}

    asyncio.run(main())


def test_misuse_is_refused(embedded, clock):
    async def later(attempt): ...

    swarm = embedded.swarm
    swarm.workflow("w", [setting("a")])
    with pytest.raises(unpoison.Refused, match="was 'a'"):
        swarm.workflow("w", [setting("b")])
    with pytest.raises(unpoison.Refused, match="twice"):
        setting("a", strategies=["x", "x"])
    with pytest.raises(unpoison.Refused, match="`keep`"):
        swarm.workflow("w", [], keep=0)
    with pytest.raises(unpoison.Refused, match="connect_async"):
        swarm.workflow("v", [later])


def test_a_step_that_runs_a_workflow_rests_on_its_outcome(embedded):
    swarm = embedded.swarm
    swarm.publish([action("poison", "facts", ("set", "k", 666))])

    def look(attempt):
        with attempt.thread.step() as step:
            return {"found": step.get("k", partition="facts")}

    for agent in ("first", "resuming"):
        with swarm.thread(agent).step() as step:
            step.set("copy", swarm.workflow("w", [look]).state)
    swarm.recover(["poison"], reach="data")
    assert (swarm.state("first"), swarm.state("resuming")) == ({}, {})
