"""Makes a shard's next snapshot from its last one and the records since."""

import logging
from collections.abc import Iterator

from msgspec import Raw

from unpoison.core import fold
from unpoison.core.clean_snapshots import Snapshot
from unpoison.core.edits import first_differences
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.history import layers, sealed
from unpoison.history.layers import Layer, Row
from unpoison.history.replay import live_ops, replay
from unpoison.history.segments import SegmentReader
from unpoison.history.snapshots import Manifest
from unpoison.history.store import Store

MERGE_LAYERS = 16
"""This many layers of one level become one of the next, so a row is rewritten once per factor of 16."""

logger = logging.getLogger(__name__)


def take_snapshot(
    store: Store, recoveries: RecoveryIndex, last: Manifest | None, snapshot: Snapshot, trigger: str
) -> Manifest:
    changes = _changes(store, recoveries, last, snapshot)
    # Chunks first: a crash then leaves unused chunks, never a manifest that points at nothing.
    layer = layers.write(store.objects, snapshot.name, _rows(changes), level=0)
    stack = _merge(store, snapshot, [*(last.layers if last else ()), *([layer] if layer.chunks else ())])
    manifest = Manifest(snapshot=snapshot, layers=stack, time=store.clock.now(), trigger=trigger)
    return sealed.decide(store.objects, snapshot.name, manifest)


def _changes(store: Store, recoveries: RecoveryIndex, last: Manifest | None, snapshot: Snapshot) -> fold.Writes:
    shard, end = snapshot.shard, snapshot.position
    start, edits = last.snapshot.position if last else 0, recoveries.edits(snapshot.round)[shard]
    differences = first_differences(recoveries.edits(last.snapshot.round)[shard], edits) if last else {}
    repaired = {key_ref for key_ref, offset in differences.items() if offset < start}
    delta = fold.Delta({})
    for segment in SegmentReader(store).read(shard, start, end):
        ops = [live for live in live_ops(store, segment, edits) if live[1] not in repaired]
        if last and (key_refs := [key_ref for key_ref in fold.needs_value(ops) if key_ref not in delta.state]):
            delta.load(layers.lookup(store.objects, last.layers, key_refs, shallow=True))
        for _, key_ref, op in ops:
            fold.apply(delta.state, key_ref, op)
    if repaired:
        delta.state.update(replay(store, recoveries, shard, repaired, edits, end, logger.warning)[0])
    return delta.writes()


def _rows(writes: fold.Writes) -> Iterator[Row]:
    for key_ref in sorted([*writes.values, *writes.tails]):
        if key_ref in writes.tails:
            yield Row(key_ref, "more", Raw(writes.tails[key_ref]))
        elif (data := writes.values[key_ref]) is None:
            yield Row(key_ref, "gone", layers.NULL)
        else:
            yield Row(key_ref, "value", Raw(data))


def _merge(store: Store, snapshot: Snapshot, stack: list[Layer]) -> list[Layer]:
    while len(stack) >= MERGE_LAYERS and stack[-MERGE_LAYERS].level == stack[-1].level:
        below, merging = stack[:-MERGE_LAYERS], stack[-MERGE_LAYERS:]
        rows = (row for row in layers.merged(store.objects, merging) if below or row.kind != "gone")
        stack = [*below, layers.write(store.objects, snapshot.name, rows, merging[0].level + 1)]
    return stack
