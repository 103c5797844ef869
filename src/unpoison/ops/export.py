"""The live history as one sequence, which `import` turns into the same state and the same dependences."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import msgspec

from unpoison.core.action import Action, Read
from unpoison.core.decoder import decode_accepted
from unpoison.core.layout import KeyRef, Positions, position_of
from unpoison.core.own_partitions import in_ledger, is_own, is_stand_in
from unpoison.core.progress import Progress
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.spans import OPEN
from unpoison.core.verdicts import Entry
from unpoison.history import blobs
from unpoison.history.segments import SegmentReader
from unpoison.history.snapshots import base_contents
from unpoison.history.store import Store
from unpoison.ops.stand_ins import StandIns

_BASE_BYTES = 200_000

Live = tuple[int, Action, bytes]
"""An offset, the action, and its JSON as written or last amended."""


class Export:
    def __init__(self, store: Store, recoveries: RecoveryIndex, positions: Positions) -> None:
        self._store, self._recoveries, self._positions = store, recoveries, positions

    def actions(self, progress: Progress) -> Iterator[dict[str, Any]]:
        """Reads the history twice, since a stand-in may have to come long before the action that needs it."""
        stand_ins, shards = StandIns(self._store, self._recoveries, self._positions), range(len(self._positions))
        for shard, (offset, action, _), stale in self._merged(partial(progress, "tracing dependence")):
            stand_ins.note((shard, offset), action, stale)
        for shard in shards:
            yield from self._base(shard)
        yield from stand_ins.left_out_links()
        for shard, (offset, action, record), stale in self._merged(partial(progress, "exporting")):
            yield from stand_ins.readers(shard, offset)
            fields = msgspec.json.decode(record, type=dict[str, msgspec.Raw])
            fields.pop("$resumed", None)  # It names a round of this swarm.
            yield fields | (stand_ins.relinked((shard, offset), action, stale) if action.reads else {})
        for shard in shards:
            yield from stand_ins.readers(shard, OPEN)

    def _merged(self, progress: Callable[[int, int], None]) -> Iterator[tuple[int, Live, set[Read]]]:
        """Each action in the file's order, with its shard and those of its reads that the lines above made stale."""
        shards = range(len(self._positions))
        streams = [self._live(shard) for shard in shards]
        fronts = {shard: front for shard in shards if (front := next(streams[shard], None))}
        last_writes: dict[KeyRef | str, int] = {}

        def is_stale(read: Read, own: str) -> bool:
            partition = read.partition or own
            return last_writes.get(partition if read.key is None else (partition, read.key), -1) >= position_of(read.at)

        while fronts:
            # A reader goes after what it read. Times only keep the shards level, so that few reads turn stale.
            shard = min(
                fronts, key=lambda at: (self._must_wait(fronts[at][1], fronts), fronts[at][1].time or "", fronts[at][0])
            )
            offset, action, _ = fronts[shard]
            yield shard, fronts[shard], {read for read in action.reads if is_stale(read, action.partition)}
            for op in action.ops:
                last_writes[action.partition, op.key] = last_writes[action.partition] = offset
            if front := next(streams[shard], None):
                fronts[shard] = front
            else:
                del fronts[shard]
            if offset % 1000 == 0:
                progress(
                    sum(fronts[at][0] if at in fronts else self._positions[at] for at in shards), sum(self._positions)
                )

    def _base(self, shard: int) -> Iterator[dict[str, Any]]:
        """What is pruned becomes actions that set the state at the horizon."""
        horizon, number = self._recoveries.base(shard, self._positions[shard]), 0
        for partition, rows in groupby(base_contents(self._store.objects, shard, horizon), key=lambda row: row[0][0]):
            for ops in _base_ops(partition, rows) if _is_exported(partition) else ():
                number += 1
                yield {
                    "v": 1,
                    "id": f"base-{self._store.layout.log}-{shard}-{number}",
                    "partition": partition,
                    "agent": "unpoison",
                    "kind": "base",
                    "ops": ops,
                }

    def _live(self, shard: int) -> Iterator[Live]:
        recoveries = self._recoveries
        for segment in SegmentReader(self._store).read(shard, self._recoveries.horizon[shard], self._positions[shard]):
            skipped = segment.skipped()
            for offset, record in segment.records:
                if offset not in skipped and not recoveries.is_held((shard, offset), recoveries.round):
                    action = decode_accepted(record)
                    if action.blob:
                        action = decode_accepted(record := blobs.fetch(self._store.objects, action.blob))
                    if (shard, offset) in recoveries.revisions.by_ref:
                        action = recoveries.revised(Entry(shard, offset, action, True), recoveries.round).action
                        record = _with_content(record, action)
                    if _is_exported(action.partition):
                        yield offset, action, record

    def _must_wait(self, action: Action, fronts: dict[int, Live]) -> bool:
        shard_of = self._store.layout.shard_of
        sources = ((fronts.get(shard_of(read.partition or action.partition)), read) for read in action.reads)
        return any(front and front[0] < position_of(read.at) for front, read in sources)


def _with_content(record: bytes, action: Action) -> bytes:
    content = {name: getattr(action, name) for name in ("ops", "output", "reads", "parents")}
    return msgspec.json.encode(msgspec.json.decode(record, type=dict[str, msgspec.Raw]) | content)


def _is_exported(partition: str) -> bool:
    """Open sagas and requests belong to running processes. The effect ledger must come along."""
    return in_ledger(partition) or is_stand_in(partition) or not is_own(partition)


def _base_ops(partition: str, rows: Iterator[tuple[KeyRef, bytes]]) -> Iterator[list[dict[str, Any]]]:
    ops: list[dict[str, Any]] = []
    size = 0
    for (_, key), data in rows:
        # A list may have grown past the size of any one action.
        if in_ledger(partition) or (data[:1] == b"[" and len(data) > _BASE_BYTES):
            name, values = "append", msgspec.json.decode(data, type=list[msgspec.Raw])
        else:
            name, values = "set", [msgspec.Raw(data)]
        for value in values:
            ops.append({"op": name, "key": key, "value": value})
            if (size := size + len(value) + len(key) + 32) >= _BASE_BYTES:
                yield ops
                ops, size = [], 0
    if ops:
        yield ops
