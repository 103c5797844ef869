"""Undoes removed effects, latest first, in a process that has registered their `undo`."""

import logging
import threading
from functools import partial

from msgspec import structs

from unpoison.core.effects import Compensation, EffectRun, compensator_move
from unpoison.core.errors import Refused, Unavailable, UnpoisonError
from unpoison.history.store import Store
from unpoison.records import effects
from unpoison.sdk.effects.definition import Definition

_POLL_SECONDS = 0.1

logger = logging.getLogger(__name__)


class Compensator:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._definitions: dict[str, Definition] = {}
        self._stop, self._working = threading.Event(), threading.Lock()
        self._thread: threading.Thread | None = None

    def register(self, definition: Definition) -> None:
        taken = self._definitions.get(definition.name)
        if taken and taken.origin and definition.origin not in (None, taken.origin) and (taken.undo or definition.undo):
            raise Refused(
                f"{taken.origin} and {definition.origin} would both be the effect {definition.name!r}, and one's `undo` "
                "would get the other's calls. Tell them apart with `name=`."
            )
        self._definitions[definition.name] = definition
        if definition.undo and self._thread is None:
            self._thread = threading.Thread(target=self._watch, name="unpoison-compensator", daemon=True)
            self._thread.start()

    def _watch(self) -> None:
        complaint = ""
        while not self._stop.wait(_POLL_SECONDS):
            try:
                self.work()
                complaint = ""
            except UnpoisonError as error:
                if str(error) != complaint:
                    logger.warning("compensation must wait: %s", error)
                complaint = str(error)

    def work(self) -> dict[str, EffectRun]:
        """Do all that can be done here now. Returns, for each recovery that is not through, the run whose turn it is."""
        turns: dict[str, EffectRun] = {}
        with self._working:
            for compensation in effects.queue(self._store):
                if (
                    compensation.recovery not in turns
                    and not self._stop.is_set()
                    and (run := self._serve(compensation))
                ):
                    turns[compensation.recovery] = run
        return turns

    def finish(self, recovery: str) -> None:
        """Wait for a recovery's compensations, unless it is the turn of one that only another process can do."""
        clock, turn, deadline = self._store.clock, None, 0.0
        posted = partial(effects.compensations_posted, self._store)
        if self._definitions and not clock.wait_until(posted, self._store.timeout_seconds, _POLL_SECONDS / 4):
            raise Unavailable(
                f"the recovery {recovery!r} stands, but the view does not say yet which effects it removed. "
                "Check that a replayer runs."
            )
        while self._thread and (run := self.work().get(recovery)) and run.intent.name in self._definitions:
            if run.intent.id != turn:
                turn, deadline = run.intent.id, clock.ticks() + self._store.timeout_seconds
            if clock.ticks() > deadline:
                return
            clock.sleep(_POLL_SECONDS / 4)

    def _due(self, compensation: Compensation) -> EffectRun | None:
        # Read again at each turn: an operator may have held it, or undone the recovery, since the queue was read.
        current, run = (
            effects.compensation_of(self._store, compensation.intent),
            effects.run_of(self._store, compensation.key, compensation.intent),
        )
        return run if current and run and run.compensation(current.mode, self._store.clock.now()) == "due" else None

    def _serve(self, compensation: Compensation) -> EffectRun | None:
        """Returns the run if those after it in the queue must wait."""
        store = self._store
        while run := self._due(compensation):
            definition = self._definitions.get(run.intent.name)
            move = compensator_move(run, store.clock.now(), can_undo=bool(definition and definition.undo))
            if move == "wait":
                return run
            assert definition and definition.undo
            if move == "check":
                if problem := definition.settle(store, run):
                    effects.append(store, run, "undo_failed", error=f"it is unknown, and {problem}")
                continue
            # The lease only spares double work. A crash after the call leaves it to lapse, and the undo is called again.
            lease = effects.append(store, run, "undoing", seconds=definition.timeout_seconds)
            if (run := self._due(compensation)) is None or run.lease is None or run.lease.id != lease:
                return run
            record = effects.record_of(store, run)
            try:
                definition.call(
                    definition.undo, structs.replace(record, idempotency_key=f"undo-{record.idempotency_key}")
                )
            except Exception as error:
                logger.warning("the undo of %r failed: %r", run.key, error)
                effects.append(store, run, "undo_failed", error=f"its undo raised {type(error).__name__}: {error}")
            else:
                effects.append(store, run, "compensated")
        return None

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(self._store.timeout_seconds)
