import asyncio
import contextvars
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import unpoison
from support.refund_shop import poisoned_shop, states
from support.worlds import PATIENCE, action, eventually
from unpoison.core.own_partitions import ledger_partition
from unpoison.records import approvals


def test_a_recovery_compensates_latest_first_and_a_redo_repeats_no_email(world):
    swarm, shop = world.swarm, poisoned_shop(world)
    thread, orders = swarm.thread("clerk"), [f"o{number}" for number in range(6)]
    steps = [shop.serve(order, thread) for order in orders]
    with swarm.thread("other").step():
        shop.refund("good", 1)
    plan = swarm.plan(["p"], reach="data")
    assert set(plan.removed) == {"p", *steps}
    assert [record.reversible for record in plan.effects] == [False] * 6 + [True] * 6
    with pytest.raises(unpoison.Refused, match="12 effects"):
        world.command("recover", actions=["p"], max_effects=11)

    report = swarm.recover(["p"], reach="data")
    assert [record.key for record in shop.undone] == [f"refund:{order}" for order in reversed(orders)]
    assert (shop.undone[0].input, shop.undone[0].output) == ({"order": "o5", "cents": 500}, {"receipt": "o5"})
    assert [record.compensation for record in report.effects] == ["irreversible"] * 6 + ["done"] * 6
    assert swarm.state() == {"prices": {"cents": 5}}

    shop.outside.clear()
    swarm.on_redo("serve")(
        lambda step: (shop.refund(step.input, step.get("cents", partition="prices")), shop.email(step.input))
    )
    assert swarm.redo(report.recovery).redone == steps
    assert shop.outside == [("refund", order, 5) for order in orders]

    undo = swarm.undo(report.recovery)
    assert (
        sorted(record.input["cents"] for record in undo.effects if record.status == "compensated")
        == [5] * 6 + [500] * 6
    )
    assert len({record.idempotency_key for record in shop.undone}) == 12
    assert world.verify().ok


def test_a_key_runs_once_across_retries_and_racers(world):
    shop = poisoned_shop(world)
    with pytest.raises(KeyError), world.swarm.thread("clerk").step():
        shop.refund("o", 500)
        raise KeyError
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shop.serve, ["o", "raced"] * 4))
    assert sorted(shop.outside) == [("email", "o"), ("email", "raced"), ("refund", "o", 500), ("refund", "raced", 500)]
    assert world.swarm.state("clerk") == {"o": {"receipt": "o"}, "raced": {"receipt": "raced"}}


def test_removing_a_step_at_reach_only_takes_its_effects(embedded):
    shop = poisoned_shop(embedded)
    embedded.swarm.recover([shop.serve("o")], reach="only")
    assert states(embedded.swarm) == [("refund:o", "compensated", "done"), ("email:o", "done", "irreversible")]


def test_a_tainted_step_cannot_act_and_one_that_turns_out_so_is_compensated(world):
    swarm, shop = world.swarm, poisoned_shop(world)
    with pytest.raises(unpoison.Tainted), swarm.thread("clerk").step() as step:
        shop.refund("before", 1)
        step.get("cents", partition="prices")
        swarm.recover(["p"])
        with pytest.raises(unpoison.Tainted):
            shop.refund("after", 500)
    eventually(lambda: states(swarm) == [("refund:before", "compensated", "done")])
    assert shop.outside == [("refund", "before", 1)]


def test_an_effect_in_flight_is_compensated_once_it_ends(embedded):
    swarm, undone = embedded.swarm, []
    swarm.publish([action("p", "prices", ("set", "cents", 500))])

    @swarm.effect(key=lambda: "k", undo=undone.append)
    def pay():
        assert [record.status for record in embedded.swarm.plan(["p"]).effects] == ["running"]
        embedded.command("recover", actions=["p"])
        return "paid"

    with pytest.raises(unpoison.Tainted), swarm.thread("a").step() as step:
        step.get("cents", partition="prices")
        pay()
    assert eventually(lambda: undone)[0].output == "paid"


def test_a_failure_may_run_again_and_a_timeout_is_unknown_until_settled(embedded):
    swarm, calls, errors = embedded.swarm, [], [ValueError("declined"), TimeoutError(), TimeoutError()]

    @swarm.effect(key=lambda order: order, timeout=0.05)
    def pay(order, idempotency_key):
        calls.append(idempotency_key)
        if errors:
            raise errors.pop(0)

    def attempt():
        with swarm.thread("a").step():
            return pay("o")

    for error in (ValueError, TimeoutError, unpoison.EffectUnknown):
        with pytest.raises(error):
            attempt()
    assert states(swarm) == [("o", "failed", None), ("o", "unknown", None)]
    embedded.command("effect", key="o", decision="never")
    with pytest.raises(TimeoutError):
        attempt()
    with pytest.raises(unpoison.EffectUnknown):
        attempt()
    embedded.command("effect", key="o", decision="happened", output={"receipt": 7})
    assert (attempt(), len(calls), len(set(calls))) == ({"receipt": 7}, 3, 1)
    with pytest.raises(unpoison.Refused, match="only an unknown one"):
        embedded.command("effect", key="o", decision="never")
    with pytest.raises(unpoison.Refused, match="outside a step"):
        pay("o")


def test_a_check_settles_an_unknown_only_when_it_can_tell(embedded):
    answers, calls = [None, False, "found"], []

    @embedded.swarm.effect(key=lambda: "k", timeout=0.05, check=lambda record: answers.pop(0))
    def pay():
        calls.append(1)
        raise ConnectionResetError

    with embedded.swarm.thread("a").step():
        for error in (ConnectionResetError, unpoison.EffectUnknown, ConnectionResetError):
            with pytest.raises(error):
                pay()
        assert (pay(), len(calls)) == ("found", 2)


def test_compensation_can_be_held_skipped_and_retried(embedded, monkeypatch):
    monkeypatch.setattr("unpoison.core.effects.FIRST_BACKOFF_SECONDS", 0.001)
    swarm, tries, broken = embedded.swarm, [], {"flaky"}
    swarm.publish([action("p", "prices", ("set", "cents", 500))])

    def reverse(record):
        tries.append(record)
        if record.key in broken:
            raise OSError("the bank is closed")

    pay = swarm.effect(key=lambda order: order, undo=reverse, name="pay")(lambda order: order)
    with swarm.thread("a").step() as step:
        step.get("cents", partition="prices")
        for order in ("plain", "flaky", "skipped"):
            pay(order)
    recovery = swarm.recover(["p"], compensate="hold").recovery
    with swarm.thread("b").step() as step:
        assert pay("plain") == "plain"  # A removed effect's result makes no dependence.
    assert ({state[2] for state in states(swarm)}, tries) == ({"held"}, [])

    embedded.command("effect", key="skipped", decision="skip")
    for key in ("flaky", "plain"):
        embedded.command("effect", key=key, decision="release")
    eventually(lambda: [state[2] for state in states(swarm)] == ["done", "attention", "skipped"])
    assert [record.key for record in tries] == ["flaky"] * 5 + ["plain"]
    assert len({record.idempotency_key for record in tries}) == 2
    assert "the bank is closed" in swarm.effects()[1].error
    with pytest.raises(unpoison.Refused, match="not undone yet"):
        swarm.redo(recovery)
    broken.clear()
    embedded.command("effect", recovery=recovery, decision="release")
    eventually(lambda: {state[2] for state in states(swarm)} == {"done"})


def test_the_ledger_cannot_be_overwritten(embedded):
    shop = poisoned_shop(embedded)
    shop.serve("o")
    part = ledger_partition("email:o")
    result = embedded.swarm.publish(
        [action("wipe", part, ("delete", "email:o")), action("noise", part, ("append", "email:o", 1))]
    )
    assert [problem.id for problem in result.refused] == ["wipe"]
    shop.serve("o")
    assert len(shop.outside) == 2


def test_async_effects_and_their_undo_run_on_the_loop(world):
    async def main():
        async with unpoison.connect_async() as swarm:
            seen = []

            async def reverse(record):
                seen.append((record.output, threading.current_thread()))

            @swarm.effect(key=lambda order: order, undo=reverse)
            async def pay(order):
                seen.append(order)
                await asyncio.sleep(0.01)
                return b"receipt"

            async with swarm.thread("a").step() as step:
                assert await asyncio.gather(pay("o"), pay("o")) == [b"receipt"] * 2
            await swarm.recover([step.id])
            return seen

    assert asyncio.run(main()) == ["o", (b"receipt", threading.current_thread())]


def in_background(work):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(contextvars.copy_context().run, work)
    finally:
        pool.shutdown(wait=False)


def test_a_staged_step_waits_for_a_person(world):
    swarm = world.swarm
    swarm.publish([action("a0", "a", ("set", "limit", 1))])

    def raise_limit(approval=True):
        with swarm.thread("a").step("raise", approval=approval) as step:
            step.incr("limit", step.get("by", default=9))

    for command, limit in (("reject", 1), ("approve", 10)):
        agent = in_background(raise_limit)
        (request,) = eventually(lambda: approvals.waiting(world.store))
        assert [(change.key, change.before, change.after) for change in request.changes] == [("limit", 1, 10)]
        assert swarm.state() == {"a": {"limit": 1}}
        world.command(command, request=request.id, by="kim", why="too high")
        assert str(agent.exception(30)) == ("kim rejected the step 'raise': too high" if limit == 1 else "None")
        assert swarm.state() == {"a": {"limit": limit}}
    with pytest.raises(unpoison.Rejected, match=r"within 0\.1 s"):
        raise_limit(0.1)
    with pytest.raises(unpoison.Refused, match="no request"):
        world.command("approve", request=request.id)

    swarm.publish([action("p", "a", ("set", "by", 1000))])
    agent = in_background(raise_limit)
    eventually(lambda: approvals.waiting(world.store))
    assert swarm.recover(["p"]).removed == ["p"]
    assert isinstance(agent.exception(30), unpoison.Tainted)
    assert (swarm.state(), approvals.requests(world.store)) == ({"a": {"limit": 10}}, [])


def test_a_setting_puts_irreversible_effects_behind_approval(make_world):
    world = make_world("embedded", approve_irreversible=True)
    shop = poisoned_shop(world)
    agent = in_background(lambda: shop.serve("o"))
    (request,) = eventually(lambda: approvals.waiting(world.store))
    assert (request.key, request.input, shop.outside) == ("email:o", {"order": "o"}, [("refund", "o", 500)])
    world.command("approve", request=request.id)
    agent.result(PATIENCE)
    shop.serve("o")
    assert shop.outside[1:] == [("email", "o")]


def test_bounds_limit_partitions_and_effects(embedded):
    shop = poisoned_shop(embedded)
    thread = embedded.swarm.thread("a", partition="customer/1", partitions=["customer/*", "prices"], effects=["refund"])
    with pytest.raises(unpoison.Refused, match="'email' is none"):
        shop.serve("o", thread)
    with pytest.raises(unpoison.Refused, match="'secrets' is none"), thread.step() as step:
        step.peek("k", partition="secrets")
    with pytest.raises(unpoison.Refused, match="'customers' is none"), thread.step(partition="customers"):
        pass
    assert shop.outside == [("refund", "o", 500)]


def test_ensure_writes_only_the_difference(embedded):
    swarm, desired = embedded.swarm, {"dns/a": 1, "dns/b": {"x": b"\0"}, "dns/c": True}
    swarm.publish(
        [
            action("old", "z", ("set", "dns/a", 1), ("set", "other", 1)),
            action("p", "z", ("set", "dns/c", 1), ("set", "dns/d", 1)),
        ]
    )
    for changed in (["dns/c", "dns/d", "dns/b"], []):
        with swarm.thread("a", partition="z").step() as step:
            assert step.ensure(desired, prefix="dns/") == changed
            assert (len(step._ops), step.ensure(desired, prefix="dns/")) == (len(changed), [])
    assert swarm.state("z") == desired | {"other": 1}
    assert swarm.plan(["p"]).removed == ["p"]
    assert len(swarm.plan(["old"]).removed) == 3


@pytest.mark.parametrize(
    "wrong",
    [
        {"timeout": math.inf},
        {"timeout": None},
        {"timeout": 0},
        {"approval": math.inf},
        {"key": "refund"},
        {"undo": "reverse"},
    ],
    ids=str,
)
def test_a_declaration_that_cannot_work_is_refused(embedded, wrong):
    with pytest.raises(unpoison.Refused, match=next(iter(wrong))):
        embedded.swarm.effect(**{"key": str} | wrong)(print)


def test_a_generator_is_no_effect(embedded):
    with pytest.raises(unpoison.Refused, match="generator"):
        embedded.swarm.effect(key=str)(lambda: (yield))


def test_two_functions_cannot_share_a_name_and_so_an_undo(embedded):
    class Flights:
        def book(self): ...

    class Hotels:
        def book(self): ...

    effect = embedded.swarm.effect
    for _ in range(2):
        effect(key=str, undo=print)(Flights().book)
    with pytest.raises(unpoison.Refused, match=r"Flights\.book.*name="):
        effect(key=str, undo=print)(Hotels().book)
    effect(key=str, undo=print, name="book_hotel")(Hotels().book)
    effect(key=str, undo=print)(lambda: "flight")
    with pytest.raises(unpoison.Refused, match="name="):
        effect(key=str, undo=print)(lambda: "hotel")


def test_the_idempotency_key_may_be_any_parameter(embedded):
    @embedded.swarm.effect(key=lambda order, *notes, cents: order)
    def pay(idempotency_key, order, *notes, cents=5):
        return [idempotency_key, order, notes, cents]

    with embedded.swarm.thread("a").step():
        assert pay("o1", "late") == [embedded.swarm.effects()[0].idempotency_key, "o1", ["late"], 5]


@pytest.mark.parametrize(
    ("earlier", "raised", "status"),
    [
        (TimeoutError, ValueError, "failed"),
        (ConnectionRefusedError, type("GatewayTimeout", (Exception,), {}), "running"),
    ],
)
def test_an_error_that_the_caller_is_handling_says_nothing_of_the_call(embedded, earlier, raised, status):
    @embedded.swarm.effect(key=lambda: "k")
    def fall_back():
        raise raised

    with pytest.raises(raised), embedded.swarm.thread("a").step():
        try:
            raise earlier
        except earlier:
            fall_back()
    assert states(embedded.swarm) == [("k", status, None)]


def test_a_coroutine_from_a_plain_function_is_not_taken_for_done(embedded):
    pay = embedded.swarm.effect(key=lambda: "k")(lambda: asyncio.sleep(0))
    with pytest.raises(unpoison.Refused, match="async def"), embedded.swarm.thread("a").step():
        pay()
    assert states(embedded.swarm) == [("k", "failed", None)]


def test_a_task_that_is_cancelled_before_the_call_frees_the_key(embedded):
    async def main():
        loop, cancelled = asyncio.get_running_loop(), threading.Event()

        def cancel_at_the_intent(action):
            if action.get("effect", {}).get("status") == "intended":
                loop.call_soon_threadsafe(lambda: (task.cancel(), cancelled.set()))
                cancelled.wait(PATIENCE)
            return action

        async with unpoison.connect_async(redact=cancel_at_the_intent) as swarm, swarm.thread("a").step():

            @swarm.effect(key=lambda order: order)
            async def pay(order):
                pytest.fail("it was called")

            with pytest.raises(asyncio.CancelledError):
                await (task := asyncio.create_task(pay("k")))

    asyncio.run(main())
    assert states(embedded.swarm) == [("k", "failed", None)]


def test_a_plain_connection_runs_an_async_undo_from_inside_a_loop(embedded):
    """As in a notebook."""
    swarm, undone = embedded.swarm, []

    async def reverse(record):
        undone.append(record.key)

    async def main():
        with swarm.thread("a").step() as step:
            swarm.effect(key=lambda: "k", undo=reverse)(lambda: None)()
        swarm._compensator._stop.set()
        swarm._compensator._thread.join()  # Or its own thread might be the first to try.
        swarm._compensator._stop.clear()
        return swarm.recover([step.id]).effects

    assert ([record.compensation for record in asyncio.run(main())], undone) == (["done"], ["k"])
