"""What the numbers in each tool's results have looked like, in bounded memory."""

import math
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from statistics import median

WARM_UP = 20
"""Results that a field must have been in before it is judged."""
WINDOW = 128
MAX_FIELDS = 2048
"""Of warm fields, and again of those that are warming up."""

_REFIT_EVERY = 8
_MIN_SPREAD = 0.1
"""As a share of the median. It gives a constant history some room."""
_MAD_TO_SIGMA, _DECILE_TO_SIGMA = 1.4826, 1 / 1.2816

Field = tuple[str, str]
"""A tool, and a path in its output."""
Stored = tuple[str, str, int, list[float]]


class _Spread:
    """A median, with a robust standard deviation for each side of it."""

    __slots__ = ("above", "below", "middle")

    def __init__(self, ordered: Sequence[float], floor: float) -> None:
        self.middle = middle = ordered[len(ordered) // 2]
        floor = max(floor, _MAD_TO_SIGMA * median([abs(value - middle) for value in ordered]))
        tenth = len(ordered) // 10
        self.below = max(floor, _DECILE_TO_SIGMA * (middle - ordered[tenth]))
        self.above = max(floor, _DECILE_TO_SIGMA * (ordered[-1 - tenth] - middle))

    def distance(self, value: float) -> float:
        return abs(value - self.middle) / (self.above if value > self.middle else self.below)


class Fit:
    __slots__ = ("_linear", "_logarithmic", "_whole", "high", "low", "median")

    def __init__(self, samples: Iterable[float]) -> None:
        ordered = sorted(samples)
        # The extremes are left out: one wrong value in the warm-up must not make its like look usual.
        self.low, self.median, self.high = ordered[1], ordered[len(ordered) // 2], ordered[-2]
        self._whole = all(value.is_integer() for value in ordered)
        self._linear = _Spread(ordered, _MIN_SPREAD * max(abs(self.median), self.high - self.low) or 1)
        # Prices, sizes and durations vary by factors, which makes them skewed on a linear scale.
        self._logarithmic = _Spread([math.log(value) for value in ordered], _MIN_SPREAD) if ordered[0] > 0 else None

    def distance(self, value: float) -> float:
        """How many deviations a value lies from the median; 0 inside the usual range."""
        if self.low <= value <= self.high:
            return 0
        if self._logarithmic and value > 0:
            distance = self._logarithmic.distance(math.log(value))
        else:
            distance = self._linear.distance(value)
        # A count that goes from 1 to 2 has doubled, and is no news.
        return min(distance, abs(value - self.median)) if self._whole else distance


class _History:
    __slots__ = ("fit", "results", "samples")

    def __init__(self, results: int = 0, samples: Iterable[float] = ()) -> None:
        self.results, self.samples = results, array("d", samples)
        self.fit: Fit | None = None


class Baselines:
    """Warm fields are kept apart, so that a flood of one-off names cannot push them out."""

    def __init__(self) -> None:
        self._warm: OrderedDict[Field, _History] = OrderedDict()
        self._warming: OrderedDict[Field, _History] = OrderedDict()

    def fit(self, field: Field) -> Fit | None:
        if (history := self._warm.get(field)) is None:
            return None
        history.fit = history.fit or Fit(history.samples)
        return history.fit

    def learn(self, field: Field, values: Sequence[float]) -> None:
        """Take in what one result held in this field."""
        history = self._warm.pop(field, None) or self._warming.pop(field, None) or _History()
        history.results += 1
        history.samples.extend(values)
        del history.samples[:-WINDOW]
        if history.results % (_REFIT_EVERY if history.results < WINDOW else 4 * _REFIT_EVERY) == 0:
            history.fit = None
        self._keep(field, history)

    def _keep(self, field: Field, history: _History) -> None:
        table = self._warm if history.results >= WARM_UP else self._warming
        table[field] = history
        if len(table) > MAX_FIELDS:
            table.popitem(last=False)

    def dump(self) -> list[Stored]:
        histories = (*self._warm.items(), *self._warming.items())
        return [(*field, history.results, history.samples.tolist()) for field, history in histories]

    def adopt(self, stored: Iterable[Stored]) -> None:
        """Take over each stored history that rests on more results than the one held here."""
        for tool, path, results, samples in stored:
            own = self._warm.get((tool, path)) or self._warming.get((tool, path))
            if own is None or own.results < results:
                self._warming.pop((tool, path), None)
                self._keep((tool, path), _History(results, samples))
