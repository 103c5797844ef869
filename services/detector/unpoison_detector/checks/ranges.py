"""Robust summaries of a sample of numbers."""

import math
from collections.abc import Sequence
from statistics import median

_MIN_SPREAD = 0.1
"""As a share of the median. It gives a constant history some room."""
_LEAP, _LEAST_LEAP = 8, 3
_CROWDED_SAMPLES = 48
_MARGIN = 1.25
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
    __slots__ = ("_ceiling", "_linear", "_logarithmic", "_positive", "_whole", "high", "low", "median")

    def __init__(self, samples: Sequence[float]) -> None:
        ordered = sorted(samples)
        # The extremes are left out: one wrong value in the warm-up must not make its like look usual.
        self.low, self.median, self.high = ordered[1], ordered[len(ordered) // 2], ordered[-2]
        self._positive = ordered[0] > 0
        self._whole = all(value.is_integer() for value in ordered)
        self._linear = Spread(ordered, _MIN_SPREAD * max(abs(self.median), self.high - self.low) or 1)
        self._logarithmic, self._ceiling = None, math.inf
        # Prices, sizes and durations vary by factors, which makes them skewed on a linear scale. Some may be zero.
        if self.low >= 0 and ordered[len(ordered) // 4] > 0:
            self._logarithmic = Spread([math.log(value) for value in ordered if value > 0], _MIN_SPREAD)
            self._ceiling = max(_ceiling(samples), 2 * self.high)

    def distance(self, value: float) -> float:
        """How many deviations a value lies from the median; 0 in or near the usual range."""
        if self.low <= value <= self.high:
            return 0
        edge = self.high if value > self.high else self.low
        if self._logarithmic and value > 0:
            distance, known = (self._logarithmic.distance(math.log(one)) for one in (value, edge))
        else:
            distance, known = self._linear.distance(value), self._linear.distance(edge)
        # A rare group of values lies far from the median, and its next member may lie a little further.
        if distance <= _MARGIN * known:
            distance = 0
        # Where values vary widely, deviations alone would let a slipped decimal point or a lost sign through.
        if (value < 0 and self._positive) or value > self._ceiling:
            distance = max(distance, _LEAP)
        # A count that goes from 1 to 2 has doubled, and is no news.
        return min(distance, abs(value - self.median)) if self._whole else distance


def _ceiling(samples: Sequence[float]) -> float:
    """The value past which one is a leap, however widely the others vary."""
    if len(samples) < _CROWDED_SAMPLES:
        return _LEAP * sorted(samples)[-2]
    # The oldest may be extremes of long ago. Where the top eighth is crowded, the range has an end and no long tail.
    recent = sorted(samples[4:])
    tail = min(recent[-2] / recent[-len(recent) // 8], _LEAP)
    return recent[-2] * min(max(tail**3, _LEAST_LEAP), _LEAP)


def extremes(samples: Sequence[float], old: int) -> list[int]:
    """Which of the first `old` samples mark the ends of the range."""
    order = sorted(range(len(samples)), key=lambda index: (samples[index], index))
    return [index for index in {*order[:2], *order[-2:]} if index < old]
