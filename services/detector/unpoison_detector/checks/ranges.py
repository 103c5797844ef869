"""Robust summaries of a sample of numbers."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

_MIN_SPREAD = 0.1
"""As a share of the median. It gives a constant history some room."""
_LEAP = 8
_MAD_TO_SIGMA, _DECILE_TO_SIGMA = 1.4826, 1 / 1.2816


class Spread:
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
        self._linear = Spread(ordered, _MIN_SPREAD * max(abs(self.median), self.high - self.low) or 1)
        # Prices, sizes and durations vary by factors, which makes them skewed on a linear scale.
        self._logarithmic = Spread([math.log(value) for value in ordered], _MIN_SPREAD) if ordered[0] > 0 else None

    def distance(self, value: float) -> float:
        """How many deviations a value lies from the median; 0 inside the usual range."""
        if self.low <= value <= self.high:
            return 0
        if self._logarithmic and value > 0:
            distance = self._logarithmic.distance(math.log(value))
        else:
            distance = self._linear.distance(value)
        # Where values vary widely, deviations alone would let a slipped decimal point or a lost sign through.
        if self._logarithmic and (value < 0 or value > _LEAP * self.high):
            distance = max(distance, _LEAP)
        # A count that goes from 1 to 2 has doubled, and is no news.
        return min(distance, abs(value - self.median)) if self._whole else distance
