"""The `rollback` strategy: fold only some keys again, from their lineage."""

from collections.abc import Collection

from unpoison.core import fold
from unpoison.core.fold import ABSENT, State
from unpoison.core.layout import Cut, Slot
from unpoison.core.recovery_index import Ledger
from unpoison.core.rounds import Held
from unpoison.history.counters import counted_bases
from unpoison.history.lineage import ViewLineage
from unpoison.history.segments import Warn
from unpoison.history.snapshots import Bases, clean_bases
from unpoison.history.store import Store

LONG_HISTORY = 256
"""A key with more writes than this since its last reset starts from a snapshot, if a clean one is newer."""


def rollback(
    store: Store, ledger: Ledger, shard: int, slots: Collection[Slot], held: Held, end: int, warn: Warn
) -> State:
    """The values of some keys at position `end`, without `held`."""
    lineage, cut, horizon = ViewLineage(store), store.at(shard, end), ledger.base(shard, end).position
    resets = _last_live_resets(lineage, cut, slots, held, horizon, end)
    state: State = dict.fromkeys(slots, ABSENT)
    starts = {slot: resets.get(slot, horizon) for slot in slots}

    def writes(wanted: Collection[Slot], count: int | None) -> dict[Slot, list[int]]:
        found = lineage.writes("w", [(slot, starts[slot], end) for slot in wanted], cut, count)
        return dict(zip(wanted, found, strict=True))

    def start_from(bases: Bases) -> None:
        for slot, position in bases.positions.items():
            if position > resets.get(slot, -1) and position >= starts[slot]:
                state[slot], starts[slot] = bases.values[slot], position
                resets.pop(slot, None)

    offsets = writes(slots, LONG_HISTORY + 1)
    long = [slot for slot, found in offsets.items() if len(found) > LONG_HISTORY]
    live = {slot: (starts[slot], next((at for at in offsets[slot] if at not in held), end)) for slot in long}
    counters = counted_bases(store, ledger, shard, live, held, end, warn) if long else Bases()
    based = {*long, *(slot for slot in slots if horizon and slot not in resets)}
    start_from(counters)
    start_from(clean_bases(store.objects, ledger, shard, based - counters.positions.keys(), held, end, warn))
    offsets.update(writes(based, None))
    wanted = {*resets.values(), *(offset for found in offsets.values() for offset in found)}
    for entry in lineage.stream([(shard, offset) for offset in wanted if offset not in held], cut):
        for op in entry.action.ops:
            slot = (entry.action.partition, op.key)
            if entry.offset >= starts.get(slot, end):
                fold.apply(state, slot, op)
    return state


def _last_live_resets(
    lineage: ViewLineage, cut: Cut, slots: Collection[Slot], held: Held, start: int, end: int
) -> dict[Slot, int]:
    found: dict[Slot, int] = {}
    asked, count = [(slot, start, end) for slot in slots], 2
    while asked:
        again = []
        for (slot, _, _), offsets in zip(asked, lineage.writes("s", asked, cut, -count), strict=True):
            if (live := next((offset for offset in offsets if offset not in held), None)) is not None:
                found[slot] = live
            elif len(offsets) == count:
                again.append((slot, start, offsets[-1]))
        asked, count = again, min(count * 8, 2000)
    return found
