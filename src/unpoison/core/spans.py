"""Sets of positions, as sorted lists of disjoint spans with both ends included."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from operator import itemgetter

Span = tuple[int, int]
OPEN = 16**12 - 1
"""The end of a span that has not ended yet."""

_last = itemgetter(1)


def find(spans: Sequence[Span], position: int) -> Span | None:
    index = bisect_left(spans, position, key=_last)
    return spans[index] if index < len(spans) and spans[index][0] <= position else None


def union(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """With `gap`, also the positions between two spans that have at most so many between them."""
    merged: list[Span] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1 + gap:
            merged[-1] = (merged[-1][0], max(merged[-1][1], last))
        else:
            merged.append((first, last))
    return merged


def subtract(spans: Iterable[Span], holes: Sequence[Span]) -> list[Span]:
    left: list[Span] = []
    for first, last in spans:
        index = bisect_left(holes, first, key=_last)
        while index < len(holes) and holes[index][0] <= last:
            if holes[index][0] > first:
                left.append((first, holes[index][0] - 1))
            first = holes[index][1] + 1
            index += 1
        if first <= last:
            left.append((first, last))
    return left
