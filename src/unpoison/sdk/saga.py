"""A saga: steps that stand together, or are taken back together before the agent sees the error."""

import logging
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING

import msgspec

from unpoison.client import producer
from unpoison.client.reader import read_key
from unpoison.core import sagas
from unpoison.core.action import Action
from unpoison.core.errors import Refused, Tainted, Unavailable, UnpoisonError
from unpoison.core.redo_ids import REDO_GROUP
from unpoison.core.sagas import ASKED, SAGAS, Ending, SagaEvent, SagaEventName
from unpoison.history.store import Store
from unpoison.records import effects
from unpoison.sdk.options import seconds_of
from unpoison.sdk.pauses import Pauses, uninterrupted, wait, wait_async
from unpoison.sdk.step import CURRENT, BaseStep, find_node, name_of, timestamp
from unpoison.storage.board import notes

if TYPE_CHECKING:
    from unpoison.sdk.thread import BaseThread

_POLL_SECONDS = 0.02
_QUESTION_SECONDS = 120

logger = logging.getLogger(__name__)


def _action(store: Store, saga: str, agent: str, name: SagaEventName, seconds: float = 0, token: str = "") -> Action:
    event = SagaEvent(v=1, event=name, until=seconds and store.clock.now() + seconds, token=token)
    return sagas.event_action(saga, saga if name == "open" else store.clock.secret()[:20], agent, event)


def ending_of(thread: "BaseThread", saga: str, check: Callable[[], None]) -> Generator[float, None, Ending]:
    """Wait for a saga's end, and for the compensations that can be done here. `check` gives up by raising."""
    store = thread._store
    while (note := store.board.posted(notes.saga_ending(saga))) is None:
        check()
        if read_key(store, (SAGAS, saga + ASKED))[1] is None:
            producer.publish(store, _action(store, saga, thread._agent, "ask", _QUESTION_SECONDS))
        yield _POLL_SECONDS
    ending = msgspec.json.decode(note, type=Ending)
    with suppress(Unavailable):  # The replayer withdraws the question once it has expired.
        producer.publish(store, _action(store, saga, thread._agent, "withdraw"))
    if ending.recovery:
        thread._compensator.finish(ending.recovery)
    return ending


class Saga:
    def __init__(self, thread: "BaseThread", name: str, lease_seconds: float) -> None:
        self._thread, self._store, self._lease = thread, thread._store, seconds_of(lease_seconds, "lease")
        self._name, self._token = name_of(name, "saga's name"), thread._store.clock.secret()
        self.id = sagas.saga_id(self._token)
        self.steps: list[str] = []
        self._outer: Saga | None = thread._saga
        self.basis: tuple[str, ...] = self._outer.basis if self._outer else ()
        """Parents of every step."""
        self._node = None if self._outer else find_node(self._store)
        self._before = thread._last, thread._resuming, dict(thread._carried_reads), dict(thread._carried_parents)
        self._stop = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="unpoison-saga", daemon=True)

    def _action(self, name: SagaEventName, seconds: float = 0, token: str = "") -> Action:
        return _action(self._store, self.id, self._thread._agent, name, seconds, token)

    def open(self, part_of: str | None = None) -> None:
        thread, step = self._thread, CURRENT.get()
        if thread._tainted:
            raise Tainted(thread._tainted)
        if step and not step._ended:
            if step._thread is thread:
                raise Refused(f"the saga {self._name!r} was opened inside a step. Put the step inside the saga.")
            if (step._action.part_of or "").startswith(REDO_GROUP):
                part_of = step._action.part_of
        if self._node:
            self.basis += (self._node.call_out(),)
        opening = self._action("open", self._lease)
        opening.name, opening.time = self._name, timestamp(self._store)
        opening.part_of = self._outer.id if self._outer else part_of
        thread._raise_if_refused(self.id, producer.publish(self._store, opening))
        thread._saga = self
        self._heart.start()

    def enlist(self, step: BaseStep) -> None:
        step._action.part_of = self.id
        step.uses(*self.basis)
        self.steps.append(step.id)

    def _beat(self) -> None:
        while not self._stop.wait(min(self._lease / 3, threading.TIMEOUT_MAX)):
            try:
                producer.send(self._store, producer.record_of(self._store, self._action("renew", self._lease)))
            except UnpoisonError as error:
                logger.warning("the lease of the saga %r was not renewed: %s", self._name, error)

    def abandon(self) -> None:
        """Leave it to its lease."""
        self._stop.set()
        self._heart.join()
        self._thread._saga = self._outer

    def close(self) -> Pauses:
        self.abandon()
        verdict = producer.publish(self._store, self._action("close", token=self._token))
        if verdict.status == "refused":
            error = Refused(f"the saga {self._name!r} was taken back before it could close, so none of it stands.")
            yield from self.take_back(error)
            raise error
        if self._outer:
            self._outer.steps += self.steps
        elif node := self._node:
            # What its last steps read before they failed is in no action yet.
            node._parents.update(dict.fromkeys(self.steps) | self._thread._carried_parents)
            node._reads.update(self._thread._carried_reads)

    def take_back(self, error: BaseException) -> Pauses:
        """Never hides `error`: whatever is left over becomes a note on it."""
        if self._heart.ident is None:
            return  # It never opened.
        self.abandon()
        thread, store = self._thread, self._store
        deadline = store.clock.ticks() + store.timeout_seconds

        def check() -> None:
            if store.clock.ticks() > deadline:
                raise Unavailable(f"no replayer has answered in {store.timeout_seconds:g} s. Check that one runs.")

        thread._last, thread._resuming, thread._carried_reads, thread._carried_parents = self._before
        if thread._tainted and self.id in thread._tainted:
            thread._tainted = None  # It met the saga's own recovery, and no poison.
        try:
            producer.publish(store, self._action("abort", _QUESTION_SECONDS, self._token))
            notes = list(self._leftovers((yield from ending_of(thread, self.id, check))))
        except UnpoisonError as problem:
            notes = [f"The saga {self._name!r} is not taken back yet, and will be when the swarm answers: {problem}"]
        for note in notes:
            if note not in getattr(error, "__notes__", ()):
                error.add_note(note)

    def _leftovers(self, ending: Ending) -> Iterator[str]:
        if ending.recovery is None:
            yield f"The saga {self._name!r} was not taken back: {ending.reason}."
        for key, intent in ending.effects:
            run = effects.run_of(self._store, key, intent)
            if run is None or run.is_over:
                continue
            if run.ending is None:
                yield f"Nobody knows whether the effect {key!r} happened. `unpoison effects` shows it."
            elif not run.intent.reversible:
                yield f"The effect {key!r} is irreversible, and stands."
            else:
                yield f"The effect {key!r} is not undone yet" + (f": {run.error}" if run.error else ".")


@contextmanager
def running(thread: "BaseThread", name: str, lease_seconds: float) -> Iterator[str]:
    saga, clock = Saga(thread, name, lease_seconds), thread._store.clock
    try:
        saga.open()
        yield saga.id
    except BaseException as error:
        wait(saga.take_back(error), clock)
        raise
    wait(saga.close(), clock)


@asynccontextmanager
async def running_async(thread: "BaseThread", name: str, lease_seconds: float) -> AsyncIterator[str]:
    saga = Saga(thread, name, lease_seconds)
    try:
        await uninterrupted(saga.open)
        yield saga.id
    except BaseException as error:
        await wait_async(saga.take_back(error))
        raise
    await wait_async(saga.close())
