"""The set of a recovery: the named actions and all that depends on them, kept closed as the log grows."""

from bisect import insort
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from unpoison.core import spans
from unpoison.core.action import Read
from unpoison.core.keytable import KeyTable
from unpoison.core.layout import Cut, Layout, Place, Slot, position_of
from unpoison.core.own_partitions import in_ledger, is_own
from unpoison.core.reach import LINKS, LinkKind, Reach, links
from unpoison.core.recovery_index import Ledger
from unpoison.core.rounds import Window
from unpoison.core.spans import OPEN, Span
from unpoison.core.verdicts import Entry


class Lineage(Protocol):
    """Questions about the actions below a cut."""

    def entries(self, places: Iterable[Place], cut: Cut) -> list[Entry]: ...

    def children(self, ids: Collection[str], cut: Cut) -> Iterable[tuple[Place, LinkKind, str]]:
        """The actions that name one of `ids`, with the kind of link and the id named."""

    def readers(self, seen: Mapping[Slot, Sequence[Span]], cut: Cut) -> Iterable[tuple[Place, str, Read]]:
        """At least the reads of these keys at these positions, with the reader and the partition read."""

    def resets(self, after: Sequence[tuple[Slot, int]], cut: Cut) -> list[Iterator[int]]:
        """For each key and offset, the later offsets that set or delete the key, in order."""

    def later(self, after: Mapping[str, int], cut: Cut) -> Iterable[tuple[Place, str]]:
        """The actions of each partition past an offset."""


class Cause(Struct, frozen=True, gc=False):
    """The first reason found for an action to be in the set."""

    kind: LinkKind | Literal["named", "read", "partition"]
    source: Place | None = None
    slot: Slot | None = None


NAMED = Cause("named")


class _Exposure:
    """When reads of one key saw members, and which member each span owes to."""

    __slots__ = ("sources", "spans")

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.sources: dict[int, Place] = {}


class Closure:
    """Grows a set until nothing below `cut` depends on it. The cut must lie past every committed barrier."""

    def __init__(
        self,
        lineage: Lineage,
        ledger: Ledger,
        layout: Layout,
        cut: Cut,
        reach: Reach,
        *,
        ignore: Collection[Slot] = (),
        began: Cut | None = None,
        known: Callable[[Place], bool] = lambda place: False,
    ) -> None:
        """To extend a recovery, give the barriers at which it `began`, and say which members are `known` already."""
        self.cut = cut
        self.members: dict[Place, Entry] = {}
        self.causes: dict[Place, Cause] = {}
        self._lineage, self._ledger, self._layout = lineage, ledger, layout
        self.reach, self._ignore, self._began, self._known = reach, frozenset(ignore), began, known
        self._ids: dict[str, Place] = {}
        self._exposed: KeyTable[_Exposure] = KeyTable()
        self._changed: dict[Slot, _Exposure] = {}
        self._earliest: dict[str, Place] = {}
        self._early_reads: list[tuple[Place, str, Read]] = []

    def add(self, places: Iterable[Place]) -> list[Entry]:
        """Name actions. Returns the members that this adds."""
        return self._grow(dict.fromkeys(places, NAMED))

    def advance(self, cut: Cut, gap: Sequence[Entry]) -> list[Entry]:
        """Move to a later cut, given all the entries in between. Returns the members that this adds."""
        self.cut = cut
        for entry in gap:
            self._end_exposures(entry)
        found: dict[Place, Cause] = {}
        reads, self._early_reads = self._early_reads, []
        for entry in gap:
            action = entry.action
            for kind, target in links(action):
                if target in self._ids and kind in LINKS[self.reach]:
                    found.setdefault(entry.place, Cause(kind, self._ids[target]))
            reads += [(entry.place, read.partition or action.partition, read) for read in action.reads]
        self._judge_reads(reads, found)
        if self._began is None:
            for entry in gap:
                earliest = self._earliest.get(entry.action.partition)
                if earliest and earliest[0] == entry.shard:
                    found.setdefault(entry.place, Cause("partition", earliest))
        return self._grow(found)

    def take_windows(self) -> list[Window]:
        """Those that have changed since the last call."""
        changed, self._changed = self._changed, {}
        return [Window(*slot, exposure.spans[:]) for slot, exposure in changed.items()]

    def _grow(self, found: dict[Place, Cause]) -> list[Entry]:
        added: list[Entry] = []
        unspread = 0
        while fresh := [place for place in found if self._is_new(place)]:
            entries = self._lineage.entries(fresh, self.cut)
            for entry in entries:
                self.members[entry.place] = entry
                self.causes[entry.place] = found[entry.place]
            added += entries
            found = self._children(entries)
            if self.reach != "only":
                self._judge_reads(self._lineage.readers(self._expose(entries), self.cut), found)
            # Recorded links go first, so that the partition is the cause only where there is no better one.
            if self.reach == "partition" and not any(map(self._is_new, found)):
                found = self._rest_of_partitions(added[unspread:])
                unspread = len(added)
        return added

    def _is_new(self, place: Place) -> bool:
        return place not in self.members and place[1] >= self._ledger.horizon[place[0]] and not self._known(place)

    def _children(self, entries: list[Entry]) -> dict[Place, Cause]:
        ids = {entry.action.id: entry.place for entry in entries if entry.action.id not in self._ids}
        self._ids.update(ids)
        found: dict[Place, Cause] = {}
        for place, kind, target in self._lineage.children(ids, self.cut):
            if kind in LINKS[self.reach] and (place not in found or found[place].kind == "follows"):
                found[place] = Cause(kind, ids[target])
        return found

    def _expose(self, entries: list[Entry]) -> dict[Slot, list[Span]]:
        """Record when each entry was a contributor of its keys. Returns the spans that are new."""
        writes = [
            (slot, entry)
            for entry in entries
            if not in_ledger(entry.action.partition)
            for key in entry.action.touched()
            if (slot := (entry.action.partition, key)) not in self._ignore
        ]
        resets = self._lineage.resets([(slot, entry.offset) for slot, entry in writes], self.cut)
        fresh: dict[Slot, list[Span]] = {}
        for (slot, entry), later in zip(writes, resets, strict=True):
            seen = self._ledger.live_spans(entry.shard, entry.offset)
            for offset in later:
                seen = spans.subtract(seen, self._ledger.live_spans(entry.shard, offset))
                if not seen or seen[-1][1] <= offset:
                    break
            exposure = self._exposed.setdefault(slot, _Exposure())
            for span in spans.subtract(seen, exposure.spans):
                insort(exposure.spans, span)
                exposure.sources[span[0]] = entry.place
                fresh.setdefault(slot, []).append(span)
                self._changed[slot] = exposure
        return fresh

    def _end_exposures(self, entry: Entry) -> None:
        for op in entry.action.ops:
            if op.op == "set" or op.op == "delete":
                exposure = self._exposed.get((entry.action.partition, op.key))
                if exposure and exposure.spans and exposure.spans[-1][1] == OPEN:
                    exposure.spans[-1] = (exposure.spans[-1][0], entry.offset)
                    self._changed[entry.action.partition, op.key] = exposure

    def _judge_reads(self, reads: Iterable[tuple[Place, str, Read]], found: dict[Place, Cause]) -> None:
        for place, partition, read in reads:
            if partition not in self._exposed.partitions or place in self.members:
                continue
            position = position_of(read.at)
            if position > self.cut[self._layout.shard_of(partition)]:
                # The reader's shard is ahead of the one that it read: an overwrite may still lie in between.
                self._early_reads.append((place, partition, read))
                continue
            for key, exposure in self._exposed.matching(partition, read):
                if span := spans.find(exposure.spans, position):
                    if place not in found or found[place].kind == "follows":
                        found[place] = Cause("read", exposure.sources[span[0]], (partition, key))
                    break

    def _rest_of_partitions(self, entries: list[Entry]) -> dict[Place, Cause]:
        after: dict[str, int] = {}
        for entry in entries:
            partition = entry.action.partition
            if (
                entry.accepted
                and not is_own(partition)
                and entry.place < self._earliest.get(partition, (entry.shard, OPEN))
            ):
                self._earliest[partition] = entry.place
                after[partition] = entry.offset
        later = self._lineage.later(after, self._began or self.cut)
        return {place: Cause("partition", self._earliest[partition]) for place, partition in later}
