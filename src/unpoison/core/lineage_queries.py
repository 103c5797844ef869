"""What the core needs to know of the history. `history.Lineage` answers it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from unpoison.core.action import Read
from unpoison.core.layout import KeyRef, Positions, RecordRef
from unpoison.core.reach import LinkKind
from unpoison.core.spans import Span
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

    def writes(
        self, letter: str, asked: Sequence[tuple[KeyRef, int, int]], positions: Positions, count: int | None = None
    ) -> list[list[int]]:
        """With the letter `s`, the offsets between two positions that set or delete each key."""

    def resets(self, after: Sequence[tuple[KeyRef, int]], positions: Positions) -> list[Iterator[int]]:
        """For each key and offset, the later offsets that set or delete the key, in order."""

    def later(self, after: Mapping[str, int], positions: Positions) -> Iterable[tuple[RecordRef, str]]:
        """The actions of each partition past an offset."""
