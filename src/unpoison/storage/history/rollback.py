"""The `rollback` strategy: fold only some keys again, from their lineage."""

from collections.abc import Collection

from unpoison.core import fold
from unpoison.core.fold import ABSENT, State
from unpoison.core.ledger import Ledger
from unpoison.core.rounds import Held
from unpoison.core.routing import Slot
from unpoison.storage.history.lineage import ViewLineage
from unpoison.storage.history.records import Warn
from unpoison.storage.history.snapshots import clean_bases
from unpoison.storage.store import Store

LONG_HISTORY = 256
"""A key with more writes than this since its last reset starts from a snapshot, if a clean one is newer."""


def rollback(
    store: Store, ledger: Ledger, shard: int, slots: Collection[Slot], held: Held, end: int, warn: Warn
) -> State:
    """The values of some keys at position `end`, without `held`."""
    lineage, cut = ViewLineage(store), store.at(shard, end)
    resets = _last_live_resets(lineage, store, shard, slots, held, end)
    state: State = dict.fromkeys(slots, ABSENT)
    starts = {slot: resets.get(slot, 0) for slot in slots}

    def writes(wanted: Collection[Slot], count: int | None) -> dict[Slot, list[int]]:
        return dict(
            zip(wanted, lineage.writes("w", [(slot, starts[slot], end) for slot in wanted], cut, count), strict=True)
        )

    offsets = writes(slots, LONG_HISTORY + 1)
    if long := [slot for slot, found in offsets.items() if len(found) > LONG_HISTORY]:
        bases = clean_bases(store.objects, ledger, shard, long, held, end, warn)
        for slot in long:
            if bases.positions[slot] > starts[slot]:
                state[slot], starts[slot] = bases.values[slot], bases.positions[slot]
                resets.pop(slot, None)
        offsets.update(writes(long, None))
    wanted = {*resets.values(), *(offset for found in offsets.values() for offset in found)}
    for entry in lineage.stream([(shard, offset) for offset in wanted if offset not in held], cut):
        for op in entry.action.ops:
            slot = (entry.action.partition, op.key)
            if entry.offset >= starts.get(slot, end):
                fold.apply(state, slot, op)
    return state


def _last_live_resets(
    lineage: ViewLineage, store: Store, shard: int, slots: Collection[Slot], held: Held, end: int
) -> dict[Slot, int]:
    found: dict[Slot, int] = {}
    asked, count = [(slot, 0, end) for slot in slots], 2
    while asked:
        again = []
        for (slot, _, _), offsets in zip(asked, lineage.writes("s", asked, store.at(shard, end), -count), strict=True):
            if (live := next((offset for offset in offsets if offset not in held), None)) is not None:
                found[slot] = live
            elif len(offsets) == count:
                again.append((slot, 0, offsets[-1]))
        asked, count = again, min(count * 8, 2000)
    return found
