"""Runs rehearsals side by side, and saves each before another starts, so that nothing is paid for twice."""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import msgspec
from msgspec import Struct

from unpoison.core import fold
from unpoison.core.action import Action, Op, Read
from unpoison.core.errors import Refused
from unpoison.core.fold import ABSENT
from unpoison.core.layout import RecordRef
from unpoison.core.verdicts import Entry
from unpoison.history import sealed
from unpoison.history.store import Store
from unpoison.recovery.heal.framework import OtherWay
from unpoison.recovery.heal.outages import described, outage_of
from unpoison.recovery.heal.past import Past, Question
from unpoison.recovery.heal.request import HealRequest
from unpoison.recovery.heal.scene import Scene
from unpoison.recovery.judges.trace import traces
from unpoison.recovery.rulings import HEALS

_QUICK_SECONDS = 0.005
"""Beside a rehearsal that takes less, looking for others to run would cost more than it saves."""
_ATTEMPTS = 5


class PlayedStep(Struct, array_like=True):
    output: Any
    reads: tuple[Read, ...]
    ops: tuple[Op, ...]


class PlayedTurn(Struct, omit_defaults=True, dict=True):
    """The rehearsal of a whole turn of a conversation."""

    steps: dict[str, PlayedStep] = {}
    """By the id of the recorded action whose place each takes."""
    standing: list[str] = []
    """The ids of those that were not run again, and stay."""
    heir: str | None = None
    """The id of the step that takes over the writes and effects of those that are removed."""
    warnings: list[str] = []
    packed: bytes | None = None
    """The thread's state after it. Without this, the rehearsal cannot be saved."""
    state: ClassVar[Any] = None
    """The same, for a rehearsal that this process has run."""


class Rehearsal(Struct, kw_only=True, omit_defaults=True):
    ref: RecordRef
    asked: list[tuple[Question, str]] = []
    ops: tuple[Op, ...] = ()
    output: Any = None
    reads: tuple[Read, ...] = ()
    parents: tuple[str, ...] = ()
    parts: dict[str, list[Any]] = {}
    obstacle: str | None = None
    """Why the step can be neither kept nor amended."""
    raised: bool = False
    writes: dict[str, tuple[Op, ...]] = {}
    """By id, the recorded writes to a framework's Store that are still made, each with its ops."""
    tools_needed: list[str] = []
    basis: str = ""
    turn: PlayedTurn | None = None


class Job(Protocol):
    """A rehearsal to run."""

    entry: Entry
    past: Past
    basis: str
    """The digest of all that it starts from, beside the answers of its scene."""

    def new_scene(self) -> Scene: ...

    def perform(self, scene: Any, rehearsal: Rehearsal) -> None: ...


@dataclass
class StepJob:
    entry: Entry
    past: Past
    request: HealRequest
    basis: str = ""

    def new_scene(self) -> Scene:
        return Scene(self.past, self.entry, self.past.healed.before(self.entry))

    def perform(self, scene: Scene, rehearsal: Rehearsal) -> None:
        is_named, identity = self.past.healed.is_named(self.entry.ref), self.entry.action.id
        correction = self.request.correct.get(identity, ABSENT) if is_named else ABSENT
        action = self.request.performer.perform(scene, correction)
        if is_named and not scene.obstacle and _ignores_correction(scene.action, action, correction):
            rehearsal.raised = True
            rehearsal.obstacle = (
                "its handler gives the poison again. Have it take the correction from `step.output`, or register no "
                f"handler for the step {action.name!r}"
            )
        rehearsal.ops, rehearsal.output, rehearsal.reads = action.ops, action.output, action.reads
        rehearsal.parents = tuple(one for one in (*action.parents, *scene.parents) if one not in scene.action.parents)


class _Saved(Struct, kw_only=True):
    v: int = 1
    rehearsals: list[Rehearsal] = []
    verdicts: dict[str, bool] = {}
    """A judge's, by the digest of its name and the evidence."""


class Savings:
    """The objects of one heal. Workers that finish together share a put."""

    def __init__(self, store: Store, folder: str, *, fresh: bool) -> None:
        self.rehearsals: dict[RecordRef, list[Rehearsal]] = defaultdict(list)
        self.verdicts: dict[str, bool] = {}
        self._store, self._folder = store, f"{HEALS}/{folder}"
        self._unsaved, self._adding, self._saving = _Saved(), threading.Lock(), threading.Lock()
        if fresh:
            store.objects.delete_all(self._folder)
        for name in store.objects.names(self._folder):
            if name.startswith("saved-") and (saved := sealed.load(store.objects, f"{self._folder}/{name}", _Saved)):
                self.verdicts |= saved.verdicts
                for rehearsal in saved.rehearsals:
                    self.rehearsals[rehearsal.ref].append(rehearsal)

    def save(self, rehearsal: Rehearsal | None = None, verdicts: dict[str, bool] | None = None) -> None:
        with self._adding:
            self._unsaved.rehearsals += [rehearsal] if rehearsal else []
            self._unsaved.verdicts |= verdicts or {}
        with self._saving:
            with self._adding:
                batch, self._unsaved = self._unsaved, _Saved()
            if batch.rehearsals or batch.verdicts:
                name = f"{self._folder}/saved-{self._store.clock.secret()}"
                self._store.objects.put_once(name, sealed.seal(msgspec.json.encode(batch)))


class Rehearsals:
    """For one call of `heal`. Only the healer's thread calls it."""

    def __init__(self, request: HealRequest, savings: Savings) -> None:
        self.started = 0
        self._request, self._savings = request, savings
        self._pool = ThreadPoolExecutor(request.workers, "unpoison-rehearsal")
        self._running: dict[RecordRef, tuple[Future[Rehearsal], int]] = {}

    def result(self, job: Job, look_ahead: Callable[[], None]) -> Rehearsal:
        """A rehearsal whose reads all hold in the healed history. While one runs, `look_ahead` may `start` others."""
        past, entry = job.past, job.entry
        for _ in range(_ATTEMPTS):
            if entry.ref not in self._running:
                if found := self.saved(job):
                    return found
                if not self._is_affordable():
                    raise Refused(
                        f"the budget of {self.started:,} rehearsals is spent, and the heal needs more; nothing was changed. "
                        f"They are saved, so another call{' without `fresh`' * self._request.fresh} goes on from here."
                    )
                self.start(job)
            future, changes = self._running[entry.ref]
            wait([future], _QUICK_SECONDS)
            while not future.done():
                look_ahead()
                wait([one for one, _ in self._running.values() if not one.done()], 1, "FIRST_COMPLETED")
            del self._running[entry.ref]
            self._savings.rehearsals[entry.ref].append(rehearsal := future.result())
            if (changes == past.healed.changes and rehearsal.basis == job.basis) or _holds(job, rehearsal):
                return rehearsal
        return Rehearsal(ref=entry.ref, obstacle="what it reads keeps changing")

    def saved(self, job: Job) -> Rehearsal | None:
        return next(
            (one for one in reversed(self._savings.rehearsals.get(job.entry.ref, ())) if _holds(job, one)), None
        )

    def _is_affordable(self) -> bool:
        return self._request.budget is None or self.started < self._request.budget

    def has_room(self) -> bool:
        return (
            self._is_affordable() and sum(not one.done() for one, _ in self._running.values()) < self._request.workers
        )

    def is_started(self, entry: Entry) -> bool:
        return entry.ref in self._running

    def start(self, job: Job) -> None:
        self.started += 1
        changes = job.past.healed.changes
        self._running[job.entry.ref] = self._pool.submit(copy_context().run, self._rehearse, job), changes

    def _rehearse(self, job: Job) -> Rehearsal:
        scene, rehearsal = job.new_scene(), Rehearsal(ref=job.entry.ref, basis=job.basis)
        try:
            job.perform(scene, rehearsal)
        except OtherWay:
            return self._rehearse(job)
        except Exception as error:
            if outage := outage_of(job.entry.action.id, error):
                raise outage from error
            rehearsal.obstacle, rehearsal.raised = f"its handler raised {described(error)}", scene.obstacle is None
        if scene.outage:
            raise scene.outage
        rehearsal.writes, rehearsal.tools_needed = scene.placed_writes(), scene.tools_needed
        rehearsal.asked, rehearsal.parts = list(scene.asked.items()), scene.parts
        rehearsal.obstacle = scene.obstacle or rehearsal.obstacle
        # After an error, the next call may come with a mended handler or tool.
        if not (rehearsal.raised or scene.has_bad_tool) and (
            rehearsal.obstacle or rehearsal.turn is None or rehearsal.turn.packed
        ):
            self._savings.save(rehearsal)
        return rehearsal

    def finish(self) -> None:
        """Let those that are running end, and be saved."""
        for ref, (future, _) in self._running.items():
            if future.exception() is None:
                self._savings.rehearsals[ref].append(future.result())
        self._running.clear()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _holds(job: Job, rehearsal: Rehearsal) -> bool:
    return rehearsal.basis == job.basis and job.past.still_holds(job.entry, dict(rehearsal.asked))


def _ignores_correction(before: Action, after: Action, correction: Any) -> bool:
    """The correction is in `step.output` before the handler runs, so a new output alone does not show that it was used."""
    if fold.same(before.output, correction) or not fold.same(*map(msgspec.to_builtins, (before.ops, after.ops))):
        return False
    if before.output is None and before.ops:
        return True
    withdrawn = traces([before.output]) - traces([correction])
    written = traces(op.value for op in after.ops if op.op != "delete")
    return fold.same(before.output, after.output) or bool(withdrawn & written)
