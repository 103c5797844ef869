import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import unpoison
from support.worlds import action, eventually
from unpoison.client import producer
from unpoison.client.reader import read_key
from unpoison.core import sagas
from unpoison.history.round_store import RoundStore
from unpoison.recovery import past
from unpoison.sdk.saga import Saga
from unpoison.storage.board import notes
from unpoison_replayer.recovery.round import Round


class Travel:
    def __init__(self, swarm):
        self.cancelled = []
        self.book = swarm.effect(key=lambda what: what, undo=self.cancel, name="book")(lambda what: f"{what}-1")
        self.email = swarm.effect(key=lambda to: f"email:{to}", name="email")(lambda to: None)

    def cancel(self, record):
        self.cancelled.append(record.key)


def write(thread, key, value=1, **options):
    with thread.step(**options) as step:
        step.set(key, value)
    return step.id


def send(store, saga, event, **fields):
    event = sagas.SagaEvent(v=1, event=event, **fields)
    producer.publish(store, sagas.event_action(saga, store.clock.secret(), "other", event))


def silent_saga(thread, lease):
    """Open, with no heartbeat."""
    saga = Saga(thread, "silent", lease)
    saga._stop.set()
    saga.open()
    return saga


def ending(store, saga):
    note = eventually(lambda: store.board.posted(notes.saga_ending(saga)))
    return msgspec.json.decode(note, type=sagas.Ending)


def test_the_flight_is_cancelled_and_state_is_as_before_when_the_agent_sees_the_error(world):
    swarm, travel = world.swarm, Travel(world.swarm)
    thread = swarm.thread("agent", partition="trip")
    write(thread, "budget", 900)
    with pytest.raises(LookupError, match="no rooms") as caught, thread.saga("trip") as saga:
        with thread.step("flight") as step:
            step.set("flight", travel.book("flight"))
            step.incr("budget", -400)
            travel.email("ann")
        with swarm.thread("reader").step() as step:
            step.set("seen", step.get("flight", partition="trip"))
        with swarm.thread("other", partition="trip").step() as step:
            step.incr("budget", 5)
        with thread.step("hotel") as step:
            step.get("flight")
            travel.book("taxi")
            raise LookupError("no rooms")
    assert travel.cancelled == ["taxi", "flight"]
    assert swarm.state() == {"trip": {"budget": 905}}
    assert caught.value.__notes__ == ["The effect 'email:ann' is irreversible, and stands."]
    write(thread, "plan", "stay home")
    assert [(past.id, past.by, past.removed, past.changed) for past in swarm.history()] == [(saga, "agent", 2, 3)]
    assert past.ordered(RoundStore(world.store).refresh()) == []
    assert world.verify().ok


def test_async_sagas_close_fail_and_are_cancelled(world):
    async def main():
        async with unpoison.connect_async() as swarm:
            cancelled, booked, thread = [], asyncio.Event(), swarm.thread("agent")

            async def cancel(record):
                cancelled.append(record.key)

            @swarm.effect(key=lambda what: what, undo=cancel)
            async def book(what):
                return what

            async def trip(what, then):
                async with thread.saga("trip"):
                    async with thread.step() as step:
                        step.set(what, await book(what))
                    await then()

            async def fail():
                raise LookupError

            async def hang():
                booked.set()
                await asyncio.Event().wait()

            await trip("bus", lambda: asyncio.sleep(0))
            with pytest.raises(LookupError):
                await trip("flight", fail)
            assert cancelled == ["flight"]
            task = asyncio.create_task(trip("boat", hang))
            await booked.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (cancelled, await swarm.state()) == (["flight", "boat"], {"agent": {"bus": "bus"}})

    asyncio.run(main())


def test_an_inner_saga_fails_alone_and_goes_with_the_outer(embedded):
    swarm = embedded.swarm
    thread = swarm.thread("a")
    with pytest.raises(KeyError), thread.saga("outer"):
        with thread.saga("kept"):
            write(thread, "kept")
        with pytest.raises(ValueError), thread.saga("failed"):
            write(thread, "failed")
            raise ValueError
        write(thread, "after")
        assert swarm.state() == {"a": {"kept": 1, "after": 1}}
        raise KeyError
    assert swarm.state() == {}


@pytest.mark.servers
def test_a_dead_process_is_cleaned_up(make_world, clock):
    world = make_world("servers")
    travel = Travel(world.swarm)
    program = """
import os, unpoison
swarm = unpoison.connect()
book = swarm.effect(key=lambda what: what, undo=print, name="book")(lambda what: what)
thread = swarm.thread("agent")
with thread.saga("trip", lease=600):
    with thread.step() as step:
        step.set("flight", book("flight"))
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", program], env=world.environ(), timeout=60).returncode == 9
    assert world.swarm.state() == {"agent": {"flight": "flight"}}
    clock.skip(1200)
    assert eventually(lambda: travel.cancelled) == ["flight"]
    assert world.swarm.state() == {}
    assert "outlived its lease" in world.swarm.history()[0].why


def test_a_heartbeat_keeps_a_saga_and_a_lapsed_one_cannot_close(embedded, clock):
    swarm = embedded.swarm
    alive, stalled = swarm.thread("alive"), swarm.thread("stalled")
    with alive.saga("long", lease=1) as long:
        write(alive, "k")
        with pytest.raises(unpoison.Refused, match="before it could close"), stalled.saga("stalled", lease=1.5):
            stalled._saga._stop.set()
            write(stalled, "k")
            for _ in range(3):
                clock.skip(0.6)
                eventually(lambda: sagas.until_of(read_key(embedded.store, (sagas.SAGAS, long))[1]) > clock.now() + 0.9)
            eventually(swarm.history)
    write(stalled, "next")
    assert swarm.state() == {"alive": {"k": 1}, "stalled": {"next": 1}}


def test_only_the_token_aborts_and_never_after_a_close(embedded):
    swarm, store = embedded.swarm, embedded.store
    thread = swarm.thread("a")
    with thread.saga("mine") as saga:
        token = thread._saga._token
        write(thread, "k")
        send(store, saga, "renew", until=1)
        send(store, saga, "abort", token="wrong", until=1)
        eventually(lambda: swarm.peek(saga + sagas.ASKED, partition=sagas.SAGAS) is None)
    send(store, saga, "abort", token=token, until=store.clock.now() + 60)
    assert ending(store, saga) == sagas.Ending(reason="it was closed")
    store.board.post(notes.saga_ending(saga), None)  # As when the board is lost.
    assert ending(store, saga).reason == "it was closed"
    assert (swarm.state(), swarm.history()) == ({"a": {"k": 1}}, [])


def test_a_close_just_before_the_barrier_wins(embedded, monkeypatch, clock):
    swarm, store, raise_barriers, closed = embedded.swarm, embedded.store, Round._raise_barriers, []
    thread = swarm.thread("a")

    def close_first(round, claim):
        send(store, saga.id, "close", token=saga._token)
        closed.append(claim.round)
        return raise_barriers(round, claim)

    monkeypatch.setattr(Round, "_raise_barriers", close_first)
    saga = silent_saga(thread, 0.5)
    write(thread, "k")
    clock.skip(1)
    eventually(lambda: closed)
    send(store, saga.id, "ask", until=store.clock.now() + 60)
    assert ending(store, saga.id).reason == "it was closed"
    assert (swarm.state(), swarm.history()) == ({"a": {"k": 1}}, [])


def test_an_id_from_outside_pulls_nothing_into_a_saga(embedded):
    swarm = embedded.swarm
    swarm.publish([action("x", "p", ("set", "k", 1)), action("y", "p", ("set", "derived", 1), parents=["x"])])
    thread = swarm.thread("a")
    with pytest.raises(KeyError) as caught, thread.saga("s"):
        write(thread, "k", id="x")
        raise KeyError
    assert "was not taken back: the id 'x'" in caught.value.__notes__[0]
    assert swarm.state("p") == {"k": 1, "derived": 1}


def test_a_saga_in_a_redo_goes_when_the_recovery_is_undone(embedded):
    swarm = embedded.swarm
    swarm.publish([action("p", "p", ("set", "k", 1)), action("s", "p", name="work", parents=["p"])])
    recovery = swarm.recover(["p"]).recovery

    @swarm.on_redo("work")
    def work(step):
        thread = swarm.thread("helper")
        with thread.saga("again"):
            write(thread, "redone")

    swarm.redo(recovery)
    assert swarm.state() == {"helper": {"redone": 1}}
    swarm.undo(recovery)
    assert swarm.state() == {"p": {"k": 1}}


@pytest.mark.servers
def test_with_no_replayer_the_error_says_so_and_the_saga_is_taken_back_later(make_world):
    world = make_world("servers", services=["journal"])
    thread = world.swarm.thread("a")
    with pytest.raises(KeyError) as caught, thread.saga("s"):
        write(thread, "k")
        world.store.timeout_seconds = 0.5
        raise KeyError
    world.store.timeout_seconds = 30
    assert "not taken back yet" in caught.value.__notes__[0]
    world.start("replayer")
    eventually(lambda: world.swarm.state() == {})


def test_misuse_is_refused(embedded):
    thread = embedded.swarm.thread("a")
    with pytest.raises(unpoison.Refused, match="lease must be"), thread.saga("s", lease=0):
        pass
    with pytest.raises(unpoison.Refused, match="inside a step"), thread.step(), thread.saga("s"):
        pass


def test_a_saga_is_taken_back_however_often_its_task_is_cancelled(embedded):
    """As under anyio, which cancels again at every `await`."""

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        async with unpoison.connect_async() as swarm:
            thread, written, release = swarm.thread("a"), asyncio.Event(), threading.Event()

            async def work():
                async with thread.saga("trip"):
                    async with thread.step() as step:
                        step.set("flight", 1)
                    written.set()
                    await asyncio.to_thread(release.wait, 30)

            task = asyncio.create_task(work())
            await written.wait()
            while task.cancel():
                await asyncio.sleep(0)
            release.set()

    asyncio.run(main())
    eventually(lambda: embedded.swarm.state() == {}, 10)


def test_an_undo_may_use_the_loops_own_threads(embedded):
    """As every client does that looks up a host's name."""

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        async with unpoison.connect_async() as swarm:
            cancelled, thread = [], swarm.thread("a")

            @swarm.effect(key=str, undo=lambda record: asyncio.to_thread(cancelled.append, record.key))
            async def book(flight): ...

            with pytest.raises(LookupError) as failure:
                async with thread.saga("trip"), thread.step():
                    await book("LH400")
                    raise LookupError
            return cancelled, getattr(failure.value, "__notes__", [])

    assert asyncio.run(main()) == (["LH400"], [])
    assert [record.status for record in embedded.swarm.effects()] == ["compensated"]
