"""A shortcut for counters. Integer sums are exact in any order, so a snapshot that is not clean can be corrected."""

from collections.abc import Mapping

from unpoison.core.layout import Slot
from unpoison.core.recovery_index import Ledger
from unpoison.core.rounds import Held
from unpoison.history.lineage import ViewLineage
from unpoison.history.segments import Warn
from unpoison.history.snapshots import Bases, clean_bases, listed
from unpoison.history.store import Store

_FAR_FROM_OVERFLOW_BITS = 1000


def counted_bases(
    store: Store, ledger: Ledger, shard: int, live: Mapping[Slot, tuple[int, int]], held: Held, end: int, warn: Warn
) -> Bases:
    """Values at the newest snapshot, for the keys that have had only plain increments.

    `live` gives each key the position from which it is folded, and the offset of a live write after that. Without one,
    the key might have to be absent, and not zero.
    """
    taken = listed(store.objects, shard)
    usable = [one for one in taken if one.position <= end and one.round <= ledger.decided]
    if not usable:
        return Bases()
    position, then = usable[-1].position, ledger.held(usable[-1].round)[shard]
    lineage, cut = ViewLineage(store), store.at(shard, end)
    slots = [slot for slot, (_, write) in live.items() if write < position]
    others = lineage.writes("n", [(slot, live[slot][0], position) for slot in slots], cut, 1)
    plain = [slot for slot, other in zip(slots, others, strict=True) if not other]
    recent = clean_bases(store.objects, ledger, shard, plain, then, position, warn, taken)
    sums = {
        slot: value
        for slot, value in recent.values.items()
        if type(value) is int and value.bit_length() < _FAR_FROM_OVERFLOW_BITS and recent.positions[slot] == position
    }
    members = (held.get(offset) or then[offset] for offset in held.keys() ^ then.keys() if offset < position)
    changed = [(shard, member.offset) for member in members if any(slot in sums for slot in member.slots())]
    if any(offset < ledger.horizon[shard] for _, offset in changed):
        return Bases()
    for entry in lineage.stream(changed, cut):
        for op in entry.action.ops:
            slot = (entry.action.partition, op.key)
            if slot in sums and entry.offset >= live[slot][0]:
                if op.op == "incr":
                    sums[slot] += -op.value if entry.offset in held else op.value
                else:
                    del sums[slot]
    return Bases(dict(sums), dict.fromkeys(sums, position))
