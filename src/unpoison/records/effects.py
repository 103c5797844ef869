"""Reading and writing the effect ledger, and the compensations that go with it."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import msgspec

from unpoison.client import producer
from unpoison.client.reader import read_key, read_prefix
from unpoison.core import effects
from unpoison.core.effects import Compensation, EffectEvent, EffectEventName, EffectRecord, EffectRun
from unpoison.core.layout import RecordRef
from unpoison.core.own_partitions import EFFECT_PARTITIONS, in_ledger, ledger_partition
from unpoison.core.rounds import Member
from unpoison.core.verdicts import Entry
from unpoison.history.store import Store
from unpoison.storage.board import notes

_ERROR_CHARACTERS = 1000


def runs_of(store: Store, key: str) -> list[EffectRun]:
    return effects.runs(key, read_key(store, (ledger_partition(key), key))[1])


def run_of(store: Store, key: str, intent: str) -> EffectRun | None:
    """None if the intent lost its race."""
    return next((run for run in runs_of(store, key) if run.intent.id == intent), None)


def append(
    store: Store, run: EffectRun, name: EffectEventName, *, value: Any = None, error: str = "", seconds: float = 0
) -> str:
    """Add an event to a run, and return its id once the view shows it."""
    now, identity = store.clock.now(), store.clock.secret()[:20]
    error = error[:_ERROR_CHARACTERS].encode(errors="replace").decode()
    event = EffectEvent(
        v=1,
        event=name,
        id=identity,
        intent=run.intent.id,
        time=now,
        until=seconds and now + seconds,
        value=value,
        error=error,
    )
    producer.publish(store, effects.event_action(run.key, run.intent.name, run.intent.agent, event))
    return identity


def compensation_of(store: Store, intent: str) -> Compensation | None:
    note = store.board.posted(notes.compensation(intent))
    return msgspec.json.decode(note, type=Compensation) if note else None


def compensations_posted(store: Store) -> bool:
    """Whether the board has the compensations of every round in the view, so that an effect without one is not removed."""
    rounds = [head.round for head in store.view.heads() if head and head.position >= head.ready_at]
    if len(rounds) < store.layout.shards:
        return False
    if not (shown := max(rounds)):
        return True
    mark = store.board.posted(notes.COMPENSATIONS_ENDED)
    return mark is not None and mark == store.board.posted(notes.COMPENSATIONS_BEGUN) and int(mark.split()[0]) >= shown


def queue(store: Store) -> list[Compensation]:
    return msgspec.json.decode(store.board.posted(notes.COMPENSATION_QUEUE) or b"[]", type=list[Compensation])


def with_poisoned_result(store: Store, members: Collection[Member], named: Iterable[RecordRef]) -> list[EffectRun]:
    """The runs whose result is itself the poison that a recovery names."""
    refs = set(named)
    ids = {member.id for member in members if (member.shard, member.offset) in refs}
    keys = dict.fromkeys(key for member in members if in_ledger(member.partition) for key in member.keys)
    return [run for key in keys for run in runs_of(store, key) if not ids.isdisjoint(run.bearers)]


def result_is_poisoned(store: Store, run: EffectRun) -> bool:
    return run.intent.id in msgspec.json.decode(store.board.posted(notes.POISONED_RESULTS) or b"[]", type=list[str])


def record_of(store: Store, run: EffectRun) -> EffectRecord:
    return run.record(store.clock.now(), compensation_of(store, run.intent.id))


def ledger(store: Store) -> list[EffectRecord]:
    """Every run, oldest first by its caller's clock."""
    store.catch_up()
    stored = (item for partition in EFFECT_PARTITIONS for item in read_prefix(store, partition, "")[1].items())
    runs = sorted((run for key, data in stored for run in effects.runs(key, data)), key=lambda run: run.intent.time)
    return [record_of(store, run) for run in runs]


def among(store: Store, entries: Iterable[Entry]) -> list[EffectRecord]:
    """The effects of some actions that did or may have happened, the irreversible ones first."""
    records = {record.id or record.key: record for record in _records(store, entries)}
    return sorted(
        (record for record in records.values() if record.status != "failed"), key=lambda record: record.reversible
    )


def _records(store: Store, entries: Iterable[Entry]) -> Iterator[EffectRecord]:
    for entry in entries:
        action, effect = entry.action, entry.action.effect
        if effect is None or not entry.accepted:
            continue
        if not in_ledger(action.partition):
            # Another producer's own record. Nothing here could undo it.
            yield EffectRecord(
                key=effect.key,
                name=effect.name,
                status="unknown" if effect.status == "intended" else effect.status,
                input=action.input,
                output=action.output,
                idempotency_key="",
                reversible=False,
                id="",
                step=action.part_of or action.id,
                agent=action.agent,
            )
        elif run := run_of(store, effect.key, action.id):
            yield record_of(store, run)
