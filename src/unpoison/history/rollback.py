"""The `rollback` strategy: fold only some keys again, from their lineage."""

import heapq
from collections.abc import Collection
from operator import itemgetter

from unpoison.core import fold
from unpoison.core.edits import Edits, amended_ops
from unpoison.core.fold import ABSENT, State
from unpoison.core.layout import KeyRef, Positions
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.history.counters import counted_bases
from unpoison.history.lineage import Lineage
from unpoison.history.segments import Warn
from unpoison.history.snapshots import Bases, clean_bases
from unpoison.history.store import Store

LONG_HISTORY = 256
"""A key with more writes than this since its last reset starts from a snapshot, if a clean one is newer."""


def rollback(
    store: Store,
    recoveries: RecoveryIndex,
    shard: int,
    key_refs: Collection[KeyRef],
    edits: Edits,
    end: int,
    warn: Warn,
) -> State:
    """The values of some keys at position `end`, with `edits`."""
    lineage, positions, horizon = store.lineage, store.layout.only(shard, end), recoveries.base(shard, end).position
    resets = _last_live_resets(lineage, positions, key_refs, edits, horizon, end)
    state: State = dict.fromkeys(key_refs, ABSENT)
    # The index of writes knows only the records, so the amended ops are merged in.
    amended = [one for one in amended_ops(edits) if one[1] in state and horizon <= one[0] < end]
    for offset, key_ref, op in amended:
        if op.op in ("set", "delete"):
            resets[key_ref] = max(offset, resets.get(key_ref, offset))
    starts = {key_ref: resets.get(key_ref, horizon) for key_ref in key_refs}

    def writes(wanted: Collection[KeyRef], count: int | None) -> dict[KeyRef, list[int]]:
        found = lineage.writes("w", [(key_ref, starts[key_ref], end) for key_ref in wanted], positions, count)
        return dict(zip(wanted, found, strict=True))

    def start_from(bases: Bases) -> None:
        for key_ref, position in bases.positions.items():
            if position > resets.get(key_ref, -1) and position >= starts[key_ref]:
                state[key_ref], starts[key_ref] = bases.values[key_ref], position
                resets.pop(key_ref, None)

    offsets = writes(key_refs, LONG_HISTORY + 1)
    long = [key_ref for key_ref, found in offsets.items() if len(found) > LONG_HISTORY]
    live = {
        key_ref: (starts[key_ref], next((at for at in offsets[key_ref] if at not in edits), end)) for key_ref in long
    }
    counters = counted_bases(store, recoveries, shard, live, edits, end, warn) if long else Bases()
    based = {*long, *(key_ref for key_ref in key_refs if horizon and key_ref not in resets)}
    start_from(counters)
    start_from(clean_bases(store.objects, recoveries, shard, based - counters.positions.keys(), edits, end, warn))
    offsets.update(writes(based, None))
    wanted = {*resets.values(), *(offset for found in offsets.values() for offset in found)}
    entries = lineage.stream([(shard, offset) for offset in wanted if offset not in edits], positions)
    recorded = ((entry.offset, (entry.action.partition, op.key), op) for entry in entries for op in entry.action.ops)
    for offset, key_ref, op in heapq.merge(recorded, amended, key=itemgetter(0)):
        if offset >= starts.get(key_ref, end):
            fold.apply(state, key_ref, op)
    return state


def _last_live_resets(
    lineage: Lineage, positions: Positions, key_refs: Collection[KeyRef], edits: Edits, start: int, end: int
) -> dict[KeyRef, int]:
    found: dict[KeyRef, int] = {}
    asked, count = [(key_ref, start, end) for key_ref in key_refs], 2
    while asked:
        again = []
        for (key_ref, _, _), offsets in zip(asked, lineage.writes("s", asked, positions, -count), strict=True):
            if (live := next((offset for offset in offsets if offset not in edits), None)) is not None:
                found[key_ref] = live
            elif len(offsets) == count:
                again.append((key_ref, start, offsets[-1]))
        asked, count = again, min(count * 8, 2000)
    return found
