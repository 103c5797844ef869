"""The `replay` strategy: restore the newest clean snapshot, and consume its offsets again."""

from collections.abc import Callable, Collection, Container, Iterator

import msgspec
from msgspec import Struct

from unpoison.core import fold
from unpoison.core.action import Action, Op
from unpoison.core.decoder import decode_accepted
from unpoison.core.edits import Edits
from unpoison.core.fold import State
from unpoison.core.layout import KeyRef
from unpoison.core.plans import Replayed
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.history import blobs
from unpoison.history.archive import Segment
from unpoison.history.segments import SegmentReader, Warn
from unpoison.history.snapshots import clean_bases
from unpoison.history.store import Store


class _Writer(Struct, gc=False):
    """All that a fold needs of an accepted action."""

    partition: str
    ops: list[Op] | None = None
    blob: str | None = msgspec.field(default=None, name="$blob")


_decode = msgspec.json.Decoder(_Writer).decode


def live_ops(
    store: Store, segment: Segment, edits: Edits, partitions: Container[str] | None = None
) -> Iterator[tuple[int, KeyRef, Op]]:
    """The ops of a segment's applied records as `edits` leaves them, each with its offset."""
    skipped = segment.skipped()
    for offset, record in segment.records:
        if offset in skipped:
            continue
        if offset in edits:
            yield from ((offset, (edits[offset].partition, op.key), op) for op in edits[offset].ops)
            continue
        try:
            writer: _Writer | Action = _decode(record)
        except msgspec.ValidationError:
            # A field is there twice, and the journal took the last.
            writer = decode_accepted(record)
        partition = writer.partition
        if partitions is None or partition in partitions:
            ops = (
                (writer.ops or ())
                if writer.blob is None
                else decode_accepted(blobs.fetch(store.objects, writer.blob)).ops
            )
            for op in ops:
                yield offset, (partition, op.key), op


def replay(
    store: Store,
    recoveries: RecoveryIndex,
    shard: int,
    key_refs: Collection[KeyRef],
    edits: Edits,
    end: int,
    warn: Warn,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[State, Replayed]:
    """The values of some keys at position `end`, with `edits`."""
    bases = clean_bases(store.objects, recoveries, shard, key_refs, edits, end, warn)
    state, starts = bases.values, bases.positions
    start, partitions, apply = min(starts.values()), {partition for partition, _ in key_refs}, fold.apply
    for segment in SegmentReader(store, warn).read(shard, start, end):
        for offset, key_ref, op in live_ops(store, segment, edits, partitions):
            if offset >= starts.get(key_ref, end):
                apply(state, key_ref, op)
        progress(segment.end - start, end - start)
    if not start:
        return state, Replayed(shard, None, None, start, end)
    return state, Replayed(shard, bases.used[-1].snapshot.name, bases.used[-1].trigger, start, end)
