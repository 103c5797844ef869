"""The replayer service: runs each command of the admin topic once, in order, and sweeps in between."""

import logging
from collections import deque
from typing import Any

import msgspec

from unpoison.client.admin import Result, result_name, started_name
from unpoison.core.commands import (
    AnswerRequest,
    Command,
    DecideEffect,
    Dismiss,
    Flag,
    MarkFailed,
    Recover,
    TakeSnapshot,
    Undo,
    decode_command,
    id_of,
)
from unpoison.core.errors import Refused, Unavailable, UnpoisonError
from unpoison.core.plans import Report
from unpoison.history import sealed
from unpoison.history.expiry import ExpiryWatch
from unpoison.history.prune_races import reading_above, retry_if_pruned
from unpoison.history.round_store import RoundStore
from unpoison.history.store import Store
from unpoison.recovery import past
from unpoison.storage.log import Record
from unpoison_replayer.chores.answers import Answers
from unpoison_replayer.chores.compensations import Compensations
from unpoison_replayer.chores.retention import Retention
from unpoison_replayer.chores.sagas import Sagas
from unpoison_replayer.events import Events
from unpoison_replayer.policy.config import PolicyConfig
from unpoison_replayer.policy.responder import Policy
from unpoison_replayer.recovery.runner import RecoveryRunner
from unpoison_replayer.recovery.sweep import Sweep
from unpoison_replayer.snapshot_request import SnapshotRequest

_SWEEP_SECONDS = 0.2

logger = logging.getLogger(__name__)


class _Started(msgspec.Struct):
    v: int = 1


class Replayer:
    def __init__(
        self, store: Store, *, retention_seconds: float | None = None, policy: PolicyConfig | None = None
    ) -> None:
        self.ready = False
        self._store, self._rounds = store, RoundStore(store)
        self._group = store.log.group("replayer", "admin")
        self._reader = store.log.reader("admin")
        self._compensations, self._answers = Compensations(store, self._rounds), Answers(store)
        self._sweep = Sweep(store, self._rounds, self._compensations)
        self._sagas = Sagas(store, self._rounds, self._compensations)
        self._pruning = Retention(store, self._rounds, retention_seconds) if retention_seconds else None
        self._expiry = ExpiryWatch(store)
        self._policy = Policy(store, self._rounds, policy or PolicyConfig({}, None), self._recover)
        self._active = False
        self._queue: deque[Record] = deque()
        self._snapshots: dict[int, SnapshotRequest] = {}
        """By offset. These wait on another service, and must not hold up a recovery."""
        self._position = 0
        self._swept = 0.0

    @retry_if_pruned
    def step(self, wait_seconds: float = 0) -> bool:
        """Run the commands that have come, after waiting for one if there is none. Returns whether it did anything."""
        clock, owned = self._store.clock, self._group.shards()
        if not owned:
            self.ready, self._active = owned is not None, False
            self._policy.stand_by()
            clock.sleep(wait_seconds)
            return False
        if not self._active:
            self._take_over()
        if not self._queue:
            for batch in self._reader.poll(wait_seconds, 100):
                self._queue += batch.records
                self._active = not batch.trimmed
        busy = bool(self._queue)
        while self._queue:
            offset, record = self._queue[0]
            self._handle(offset, record)
            self._queue.popleft()
            self._position = offset + 1
        for offset, waiting in list(self._snapshots.items()):
            if result := waiting.result():
                self._end(waiting.command, result)
                del self._snapshots[offset]
                busy = True
        if busy:
            self._group.commit({0: min(self._snapshots, default=self._position)})
        if not wait_seconds or clock.ticks() - self._swept >= _SWEEP_SECONDS:
            with reading_above(self._rounds, dict(enumerate(self._rounds.recoveries.horizon))):
                busy = self._look_after() or busy
            self._swept = clock.ticks()
        return busy

    def _look_after(self) -> bool:
        """The chores between commands. None of them waits for a view that is being rebuilt."""
        self._expiry.step()
        if not all(head and head.position >= head.ready_at for head in self._store.view.heads()):
            return False
        extended = self._sweep.step()
        self._compensations.step()
        self._answers.step()
        aborted = self._sagas.step()
        decided = self._policy.step()
        # A quarantined action must stay within reach of a recovery.
        pruned = self._pruning is not None and not self._policy.quarantining and self._pruning.step()
        return extended or aborted or decided or pruned

    def _take_over(self) -> None:
        self._position = max(self._group.committed(0), self._store.log.starts("admin")[0])
        self._reader.seek(0, self._position)
        self._queue.clear()
        self._snapshots.clear()
        self._policy.take_over()
        self.ready = self._active = True

    def _handle(self, offset: int, record: bytes) -> None:
        """Raises `Unavailable` only when the command must be tried again, because it may have taken effect."""
        try:
            command = decode_command(record)
        except Refused as error:
            # Not stored: the id stays free for the corrected command.
            logger.warning("admin offset %d: %r", offset, str(error))
            Events(self._store, id_of(record)).end(
                Result(status="failed", fields={"reason": str(error), "offset": offset})
            )
            return
        events = Events(self._store, command.id)
        if earlier := sealed.load(self._store.objects, result_name(command.id), Result):
            events.end(earlier)
            return
        try:
            self._start(command)
            events.running("starting")
            if isinstance(command, TakeSnapshot):
                self._snapshots[offset] = SnapshotRequest(self._store, command.id, events)
                return
            result = Result(status="done", fields=msgspec.to_builtins(self._run(command, events)))
        except UnpoisonError as error:
            if isinstance(command, Recover | Undo):
                # First: another replayer that still runs the command could claim a round after the look below.
                self._rounds.give_up(command.id, str(error))
            if self._took_effect(command):
                raise Unavailable(
                    f"the command {command.id!r} is committed, and its report must wait: {error}"
                ) from error
            fields: dict[str, Any] = {"reason": str(error)} | (
                {"retry": True} if isinstance(error, Unavailable) else {}
            )
            result = Result(status="failed", fields=fields)
        self._end(command.id, result)

    def _recover(self, command: Recover) -> Result:
        """Policy's own command takes the same way as an operator's, but for the topic."""
        self._handle(self._position, command.model_dump_json().encode())
        if (result := sealed.load(self._store.objects, result_name(command.id), Result)) is None:
            raise Unavailable(f"the result of the command {command.id!r} is missing from the object store.")
        return result

    def _run(
        self, command: Recover | Undo | MarkFailed | DecideEffect | AnswerRequest | Flag | Dismiss, events: Events
    ) -> object:
        if isinstance(command, MarkFailed):
            return self._mark_failed(command)
        if isinstance(command, DecideEffect):
            return self._compensations.decide(command)
        if isinstance(command, AnswerRequest):
            return self._answers.answer(command)
        if isinstance(command, Flag):
            return self._policy.flag(command)
        if isinstance(command, Dismiss):
            return self._policy.dismiss(command)
        report = self._carry_out(command, events)
        if isinstance(command, Recover) and command.revises:
            self._policy.lift_quarantines(command)
        return report

    def _mark_failed(self, command: MarkFailed) -> dict[str, str]:
        if command.recovery not in [recovery.id for recovery in past.ordered(self._rounds.refresh())]:
            raise Refused(f"there is no recovery {command.recovery!r}. `unpoison history` lists them.")
        failure = past.Failure(by=command.by, why=command.why)
        sealed.decide(self._store.objects, past.failure_name(command.recovery), failure)
        return {"recovery": command.recovery}

    def _carry_out(self, command: Recover | Undo, events: Events) -> Report:
        """Rides out a short outage."""
        clock = self._store.clock
        deadline = clock.ticks() + self._store.timeout_seconds
        while True:
            try:
                return RecoveryRunner(self._store, self._rounds, events.running, self._compensations).carry_out(command)
            except Unavailable as error:
                if clock.ticks() > deadline:
                    raise
                events.running(f"waiting: {error}")
                clock.sleep(0.5)

    def _start(self, command: Command) -> None:
        objects, name = self._store.objects, started_name(command.id)
        if command.expires is not None and objects.get(name) is None:
            if self._store.clock.now() <= command.expires:
                sealed.decide(objects, name, _Started())
            # Looked at after the put: a sender that found no mark at its deadline has been told that this will not run.
            if self._store.clock.now() > command.expires:
                raise Refused("the command expired before a replayer took it up; nothing was changed.")

    def _took_effect(self, command: Command) -> bool:
        """Settles any round that is still open, so that a command reported as failed can never commit afterwards."""
        rounds = self._rounds
        if rounds.claimed(open_round := rounds.refresh().decided + 1):
            rounds.abort(open_round)
        return any(outcome.command == command.id for outcome in rounds.recoveries.outcomes.values())

    def _end(self, command: str, result: Result) -> None:
        # Stored before it is said: whoever sends the id again hears the same.
        result = sealed.decide(self._store.objects, result_name(command), result)
        Events(self._store, command).end(result)
        logger.info("command %r: %s %r", command, result.status, result.fields.get("reason", ""))

    def close(self) -> None:
        self._policy.close()
        self._reader.close()
        self._group.close()
