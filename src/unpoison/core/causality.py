"""An order in which some actions could happen again. No clock has a part in it."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from unpoison.core.keytable import KeyTable
from unpoison.core.layout import Place, position_of
from unpoison.core.reach import links
from unpoison.core.verdicts import Entry


@dataclass
class CausalOrder:
    entries: list[Entry]
    needs: dict[Place, set[Place]]
    """The actions whose content each one used, through a read or as a parent."""


def causal_order(entries: Collection[Entry]) -> CausalOrder:
    """Causes come first. Where that allows, each key is also written and read in its old order."""
    by_place = {entry.place: entry for entry in sorted(entries, key=lambda entry: entry.place)}
    by_id: dict[str, list[Place]] = defaultdict(list)
    writers: KeyTable[list[Place]] = KeyTable()
    needs: dict[Place, set[Place]] = {place: set() for place in by_place}
    causes: dict[Place, set[Place]] = {place: set() for place in by_place}
    earlier: dict[Place, set[Place]] = {place: set() for place in by_place}
    for place, entry in by_place.items():
        by_id[entry.action.id].append(place)
        for key in entry.action.touched():
            before = writers.setdefault((entry.action.partition, key), [])
            earlier[place].update(before[-1:])
            before.append(place)
    for place, entry in by_place.items():
        for kind, target in links(entry.action):
            if kind != "part_of":  # An effect is part of a step that comes after it.
                (causes if kind == "follows" else needs)[place].update(by_id.get(target, ()))
        for read in entry.action.reads:
            for _, writes in writers.matching(read.partition or entry.action.partition, read):
                seen = bisect_left(writes, (writes[0][0], position_of(read.at)))
                needs[place].update(writes[max(seen - 1, 0) : seen])
                for overwriter in writes[seen : seen + 1]:
                    earlier[overwriter].add(place)
        needs[place].discard(place)
        causes[place] |= needs[place]
    return CausalOrder([by_place[place] for place in _sorted(causes, earlier)], needs)


def _sorted(causes: dict[Place, set[Place]], earlier: dict[Place, set[Place]]) -> list[Place]:
    """Racing agents make cycles. A wish in `earlier` gives way first, and a cause only if the links are circular."""
    after: dict[Place, list[Place]] = defaultdict(list)
    for place in causes:
        causes[place].discard(place)
        earlier[place].discard(place)
        for other in causes[place] | earlier[place]:
            after[other].append(place)

    def rank(place: Place) -> tuple[bool, bool, int, Place]:
        return bool(causes[place]), bool(earlier[place]), place[1], place

    heap = sorted(map(rank, causes))
    order: dict[Place, None] = {}
    while heap:
        if (place := heapq.heappop(heap)[-1]) not in order:
            order[place] = None
            for other in after[place]:
                causes[other].discard(place)
                earlier[other].discard(place)
                heapq.heappush(heap, rank(other))
    return list(order)
