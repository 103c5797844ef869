"""The set of a recovery: the named actions and all that depends on them, kept closed as the log grows."""

from bisect import insort
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from unpoison.core import spans
from unpoison.core.action import Read
from unpoison.core.keytable import KeyTable
from unpoison.core.layout import KeyRef, Layout, Positions, RecordRef, position_of
from unpoison.core.own_partitions import in_ledger, is_own
from unpoison.core.reach import LINKS, LinkKind, Reach, links
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.rounds import ExposedSpans
from unpoison.core.spans import OPEN, Span
from unpoison.core.verdicts import Entry


class LineageQueries(Protocol):
    """Questions about the actions below given positions."""

    def entries(self, refs: Iterable[RecordRef], positions: Positions) -> list[Entry]: ...

    def children(self, ids: Collection[str], positions: Positions) -> Iterable[tuple[RecordRef, LinkKind, str]]:
        """The actions that name one of `ids`, with the kind of link and the id named."""

    def readers(
        self, seen: Mapping[KeyRef, Sequence[Span]], positions: Positions
    ) -> Iterable[tuple[RecordRef, str, Read]]:
        """At least the reads of these keys at these positions, with the reader and the partition read."""

    def resets(self, after: Sequence[tuple[KeyRef, int]], positions: Positions) -> list[Iterator[int]]:
        """For each key and offset, the later offsets that set or delete the key, in order."""

    def later(self, after: Mapping[str, int], positions: Positions) -> Iterable[tuple[RecordRef, str]]:
        """The actions of each partition past an offset."""


class Cause(Struct, frozen=True, gc=False):
    """The first reason found for an action to be in the set."""

    kind: LinkKind | Literal["named", "read", "partition"]
    source: RecordRef | None = None
    key_ref: KeyRef | None = None


NAMED = Cause("named")


class _Exposure:
    """When reads of one key saw members, and which member each span owes to."""

    __slots__ = ("sources", "spans")

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.sources: dict[int, RecordRef] = {}


class Closure:
    """Grows a set until nothing below `positions` depends on it. They must lie past every committed barrier."""

    def __init__(
        self,
        lineage: LineageQueries,
        recoveries: RecoveryIndex,
        layout: Layout,
        positions: Positions,
        reach: Reach,
        *,
        ignore: Collection[KeyRef] = (),
        began: Positions | None = None,
        known: Callable[[RecordRef], bool] = lambda ref: False,
    ) -> None:
        """To extend a recovery, give the barriers at which it `began`, and say which members are `known` already."""
        self.positions = positions
        self.members: dict[RecordRef, Entry] = {}
        self.causes: dict[RecordRef, Cause] = {}
        self._lineage, self._recoveries, self._layout = lineage, recoveries, layout
        self.reach, self._ignore, self._began, self._known = reach, frozenset(ignore), began, known
        self._ids: dict[str, RecordRef] = {}
        self._exposed: KeyTable[_Exposure] = KeyTable()
        self._changed: dict[KeyRef, _Exposure] = {}
        self._earliest: dict[str, RecordRef] = {}
        self._early_reads: list[tuple[RecordRef, str, Read]] = []

    def add(self, refs: Iterable[RecordRef]) -> list[Entry]:
        """Name actions. Returns the members that this adds."""
        return self._grow(dict.fromkeys(refs, NAMED))

    def advance(self, positions: Positions, gap: Sequence[Entry]) -> list[Entry]:
        """Move to later positions, given all the entries in between. Returns the members that this adds."""
        self.positions = positions
        for entry in gap:
            self._end_exposures(entry)
        found: dict[RecordRef, Cause] = {}
        reads, self._early_reads = self._early_reads, []
        for entry in gap:
            action = entry.action
            for kind, target in links(action):
                if target in self._ids and kind in LINKS[self.reach]:
                    found.setdefault(entry.ref, Cause(kind, self._ids[target]))
            reads += [(entry.ref, read.partition or action.partition, read) for read in action.reads]
        self._follow_reads(reads, found)
        if self._began is None:
            for entry in gap:
                earliest = self._earliest.get(entry.action.partition)
                if earliest and earliest[0] == entry.shard:
                    found.setdefault(entry.ref, Cause("partition", earliest))
        return self._grow(found)

    def take_exposed_spans(self) -> list[ExposedSpans]:
        """Those that have changed since the last call."""
        changed, self._changed = self._changed, {}
        return [ExposedSpans(*key_ref, exposure.spans[:]) for key_ref, exposure in changed.items()]

    def _grow(self, found: dict[RecordRef, Cause]) -> list[Entry]:
        added: list[Entry] = []
        unspread = 0
        while fresh := [ref for ref in found if self._is_new(ref)]:
            entries = self._lineage.entries(fresh, self.positions)
            for entry in entries:
                self.members[entry.ref] = entry
                self.causes[entry.ref] = found[entry.ref]
            added += entries
            found = self._children(entries)
            if self.reach != "only":
                self._follow_reads(self._lineage.readers(self._expose(entries), self.positions), found)
            # Recorded links go first, so that the partition is the cause only where there is no better one.
            if self.reach == "partition" and not any(map(self._is_new, found)):
                found = self._rest_of_partitions(added[unspread:])
                unspread = len(added)
        return added

    def _is_new(self, ref: RecordRef) -> bool:
        return ref not in self.members and ref[1] >= self._recoveries.horizon[ref[0]] and not self._known(ref)

    def _children(self, entries: list[Entry]) -> dict[RecordRef, Cause]:
        ids = {entry.action.id: entry.ref for entry in entries if entry.action.id not in self._ids}
        self._ids.update(ids)
        found: dict[RecordRef, Cause] = {}
        for ref, kind, target in self._lineage.children(ids, self.positions):
            if kind in LINKS[self.reach] and (ref not in found or found[ref].kind == "follows"):
                found[ref] = Cause(kind, ids[target])
        return found

    def _expose(self, entries: list[Entry]) -> dict[KeyRef, list[Span]]:
        """Record when each entry was a contributor of its keys. Returns the spans that are new."""
        writes = [
            (key_ref, entry)
            for entry in entries
            if not in_ledger(entry.action.partition)
            for key in entry.action.touched()
            if (key_ref := (entry.action.partition, key)) not in self._ignore
        ]
        resets = self._lineage.resets([(key_ref, entry.offset) for key_ref, entry in writes], self.positions)
        fresh: dict[KeyRef, list[Span]] = {}
        for (key_ref, entry), later in zip(writes, resets, strict=True):
            seen = self._recoveries.live_spans(entry.shard, entry.offset)
            for offset in later:
                seen = spans.subtract(seen, self._recoveries.live_spans(entry.shard, offset))
                if not seen or seen[-1][1] <= offset:
                    break
            exposure = self._exposed.setdefault(key_ref, _Exposure())
            for span in spans.subtract(seen, exposure.spans):
                insort(exposure.spans, span)
                exposure.sources[span[0]] = entry.ref
                fresh.setdefault(key_ref, []).append(span)
                self._changed[key_ref] = exposure
        return fresh

    def _end_exposures(self, entry: Entry) -> None:
        for op in entry.action.ops:
            if op.op == "set" or op.op == "delete":
                exposure = self._exposed.get((entry.action.partition, op.key))
                if exposure and exposure.spans and exposure.spans[-1][1] == OPEN:
                    exposure.spans[-1] = (exposure.spans[-1][0], entry.offset)
                    self._changed[entry.action.partition, op.key] = exposure

    def _follow_reads(self, reads: Iterable[tuple[RecordRef, str, Read]], found: dict[RecordRef, Cause]) -> None:
        for ref, partition, read in reads:
            if partition not in self._exposed.partitions or ref in self.members:
                continue
            position = position_of(read.at)
            if position > self.positions[self._layout.shard_of(partition)]:
                # The reader's shard is ahead of the one that it read: an overwrite may still lie in between.
                self._early_reads.append((ref, partition, read))
                continue
            for key, exposure in self._exposed.matching(partition, read):
                if span := spans.find(exposure.spans, position):
                    if ref not in found or found[ref].kind == "follows":
                        found[ref] = Cause("read", exposure.sources[span[0]], (partition, key))
                    break

    def _rest_of_partitions(self, entries: list[Entry]) -> dict[RecordRef, Cause]:
        after: dict[str, int] = {}
        for entry in entries:
            partition = entry.action.partition
            if (
                entry.accepted
                and not is_own(partition)
                and entry.ref < self._earliest.get(partition, (entry.shard, OPEN))
            ):
                self._earliest[partition] = entry.ref
                after[partition] = entry.offset
        later = self._lineage.later(after, self._began or self.positions)
        return {ref: Cause("partition", self._earliest[partition]) for ref, partition in later}
