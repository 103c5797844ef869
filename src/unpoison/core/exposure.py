"""When a read of a key saw work that a recovery removes or amends."""

import heapq
from bisect import insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

from unpoison.core import spans
from unpoison.core.action import Read
from unpoison.core.keytable import KeyTable
from unpoison.core.layout import KeyRef, RecordRef, position_of
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.rounds import ExposedSpans
from unpoison.core.spans import OPEN, Span
from unpoison.core.verdicts import Entry

Write = tuple[KeyRef, Entry, bool]
"""A key, an action, and whether its ops on the key are being amended. If not, the action is being removed."""
Resets = Callable[[Sequence[tuple[KeyRef, int]]], list[Iterator[int]]]
"""For each key and offset, the later offsets whose records set or delete the key, in order."""


class _KeyExposure:
    __slots__ = ("sources", "spans")

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.sources: dict[int, RecordRef] = {}
        """The action that each span, by its start, owes to."""


class Exposure:
    """For the reads that agents made, which saw the view of their moment.

    With `as_of`, it is for the revised reads of that round instead, which saw all of history as the round left it.
    """

    def __init__(self, recoveries: RecoveryIndex, resets: Resets, as_of: int | None = None) -> None:
        self._recoveries, self._resets, self._as_of = recoveries, resets, as_of
        self._keys: KeyTable[_KeyExposure] = KeyTable()
        self._changed: dict[KeyRef, _KeyExposure] = {}

    def add(self, writes: Sequence[Write]) -> dict[KeyRef, list[Span]]:
        """Record when each action was a contributor of its key. Returns the spans that are new."""
        fresh: dict[KeyRef, list[Span]] = {}
        resets = self._resets([(key_ref, entry.offset) for key_ref, entry, _ in writes])
        for (key_ref, entry, amending), later in zip(writes, resets, strict=True):
            seen = self._until_overwritten(key_ref, entry, self._writing(key_ref[1], entry, amending), later)
            exposure = self._keys.setdefault(key_ref, _KeyExposure())
            for span in spans.subtract(seen, exposure.spans):
                insort(exposure.spans, span)
                exposure.sources[span[0]] = entry.ref
                fresh.setdefault(key_ref, []).append(span)
                self._changed[key_ref] = exposure
        return fresh

    def _writing(self, key: str, entry: Entry, amending: bool) -> list[Span]:
        """An amendment that adds a write changes what was read of the key, though the action never wrote it."""
        return spans.union(
            span
            for amendment, shown in self._recoveries.versions(entry.ref, self._as_of)
            if amending or any(op.key == key for op in (amendment or entry.action).ops)
            for span in shown
        )

    def _until_overwritten(self, key_ref: KeyRef, entry: Entry, seen: list[Span], later: Iterable[int]) -> list[Span]:
        resets: Iterable[tuple[int, bool]] = zip(later, repeat(True))
        if amended := self._recoveries.revisions.by_written_key.get(key_ref):
            others = sorted({(one.offset, False) for _, one in amended if one.offset > entry.offset})
            resets = heapq.merge(resets, others)
        for offset, recorded in resets:
            for amendment, shown in self._recoveries.versions((entry.shard, offset), self._as_of):
                if amendment.resets(key_ref[1]) if amendment else recorded:
                    seen = spans.subtract(seen, shown)
            if not seen or seen[-1][1] <= offset:
                break
        return seen

    def overwrite(self, entry: Entry) -> None:
        """For an action that is new in the log."""
        for op in entry.action.ops:
            if op.op == "set" or op.op == "delete":
                exposure = self._keys.get((entry.action.partition, op.key))
                if exposure and exposure.spans and exposure.spans[-1][1] == OPEN:
                    exposure.spans[-1] = (exposure.spans[-1][0], entry.offset)
                    self._changed[entry.action.partition, op.key] = exposure

    def touches(self, partition: str) -> bool:
        return partition in self._keys.partitions

    def sources(self, partition: str, read: Read) -> Iterator[tuple[RecordRef, KeyRef]]:
        """For each key in which a read saw such work, one action that it saw."""
        position = position_of(read.at)
        for key, exposure in self._keys.matching(partition, read):
            if span := spans.find(exposure.spans, position):
                yield exposure.sources[span[0]], (partition, key)

    def source_of(self, key_ref: KeyRef, start: int) -> RecordRef:
        """The action that a span which `add` returned owes to."""
        return self._keys.setdefault(key_ref, _KeyExposure()).sources[start]

    def take_changed(self) -> list[ExposedSpans]:
        """The keys whose spans have changed since the last call."""
        changed, self._changed = self._changed, {}
        return [ExposedSpans(*key_ref, exposure.spans[:]) for key_ref, exposure in changed.items()]
