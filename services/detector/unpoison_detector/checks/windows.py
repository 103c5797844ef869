"""What the checks have learned: a window of recent samples for each field, in bounded memory."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, Generic, TypeVar

T = TypeVar("T")

WARM_UP = 20
"""Actions that a field must have been in before it is judged."""

Field = tuple[str, str]
Stored = tuple[str, str, int, list[int], list[T]]


class SampleWindow(Generic[T]):
    __slots__ = ("count", "fit", "origins", "samples")

    def __init__(self, count: int, origins: list[int], samples: list[T]) -> None:
        self.count, self.origins, self.samples = count, origins, samples
        self.fit: Any = None
        """A check's summary of the samples. It is dropped when it gets old."""


class Windows(Generic[T]):
    """Warm fields are kept apart, so that a flood of one-off names cannot push them out.

    When a window is full, `rare` gets its samples and the number of old ones that are to go, and gives the indexes of
    those that must stay. Otherwise what is rare would slip out, be flagged when it next comes, and never be learned again.
    """

    def __init__(
        self,
        *,
        size: int,
        fields: int,
        warm_up: int = WARM_UP,
        refit_every: int = 1,
        rare: Callable[[list[T], int], list[int]] | None = None,
    ) -> None:
        self._size, self._fields, self._warm_up, self._refit_every = size, fields, warm_up, refit_every
        self._rare = rare
        self.warm: OrderedDict[Field, SampleWindow[T]] = OrderedDict()
        self._warming: OrderedDict[Field, SampleWindow[T]] = OrderedDict()

    def get(self, field: Field) -> SampleWindow[T] | None:
        """Warm or not."""
        return self.warm.get(field) or self._warming.get(field)

    def learn(self, field: Field, origin: int, samples: Sequence[T]) -> None:
        """Take in what one action held in this field."""
        if window := self.warm.get(field):
            self.warm.move_to_end(field)
            window.count += 1
        else:
            window = self._warming.pop(field, None) or SampleWindow(0, [], [])
            window.count += 1
            self._keep(field, window)
        window.samples += samples
        window.origins += [origin] * len(samples)
        if len(window.samples) > self._size:
            self._trim(window)
        if window.count % (self._refit_every * (1 if window.count < self._size else 4)) == 0:
            window.fit = None

    def vouch(self, field: Field, origin: int, samples: Sequence[T]) -> None:
        """Take in what an operator has found sound, with effect at once."""
        self.learn(field, origin, samples)
        if window := self.get(field):
            window.fit = None

    def _trim(self, window: SampleWindow[T]) -> None:
        # A quarter at a time, so that looking for the rare ones costs little.
        old = len(window.samples) - (self._size * 3 // 4 if self._rare else self._size)
        stay = sorted(self._rare(window.samples, old)[: self._size // 8]) if self._rare else []
        window.samples[:old] = [window.samples[index] for index in stay]
        window.origins[:old] = [window.origins[index] for index in stay]

    def _keep(self, field: Field, window: SampleWindow[T]) -> None:
        table = self.warm if window.count >= self._warm_up else self._warming
        table[field] = window
        if len(table) > self._fields:
            table.popitem(last=False)

    def drop(self, field: Field) -> None:
        self.warm.pop(field, None)
        self._warming.pop(field, None)

    def _without(self, window: SampleWindow[T], removed: Set[int]) -> SampleWindow[T]:
        if removed.isdisjoint(window.origins):
            return window
        kept = [index for index, origin in enumerate(window.origins) if origin not in removed]
        origins = [window.origins[index] for index in kept]
        left = len(set(origins))
        count = left if left < self._warm_up else window.count - len(set(window.origins)) + left
        return SampleWindow(count, origins, [window.samples[index] for index in kept])

    def forget(self, removed: Set[int]) -> None:
        """Unlearn these origins. A field with too little left warms up again."""
        for field, window in [*self.warm.items(), *self._warming.items()]:
            if (left := self._without(window, removed)) is not window:
                self.drop(field)
                self._keep(field, left)

    def dump(self) -> list[Stored[T]]:
        windows = (*self.warm.items(), *self._warming.items())
        return [(*field, window.count, window.origins[:], window.samples[:]) for field, window in windows]

    def adopt(self, stored: Iterable[Stored[T]], removed: Set[int]) -> None:
        """Take over each stored window that rests on more actions than the one held here."""
        for first, second, count, origins, samples in stored:
            field, window = (first, second), self._without(SampleWindow(count, origins, samples), removed)
            own = self.get(field)
            if own is None or own.count < window.count:
                self.drop(field)
                self._keep(field, window)
