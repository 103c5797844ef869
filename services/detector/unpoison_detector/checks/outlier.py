"""The numbers in a tool's output against that tool's history."""

import math
from itertools import islice

from unpoison_detector.checks import Suspicion, clip
from unpoison_detector.checks.ranges import Fit, extremes
from unpoison_detector.checks.subject import Subject
from unpoison_detector.checks.windows import Windows

THRESHOLD = 6
"""In robust standard deviations. A value this far out scores 0.5."""
WINDOW = 128
MAX_FIELDS = 2048

_FIELDS_LEARNED = 256
_VALUES_LEARNED = 4
_EARLY_RESULTS = 5
_EARLY_LEAP = 30


class Outliers:
    def __init__(self) -> None:
        self.windows: Windows[float] = Windows(size=WINDOW, fields=MAX_FIELDS, refit_every=8, rare=extremes)

    def check(self, subject: Subject) -> Suspicion | None:
        """Names the number that lies furthest out."""
        if (tool := subject.tool) is None:
            return None
        furthest, found = float(THRESHOLD), None
        for path, values in subject.numbers.items():
            fit, early = None, None
            if window := self.windows.warm.get((tool, path)):
                fit = window.fit = window.fit or Fit(window.samples)
            elif (window := self.windows.get((tool, path))) and window.count >= _EARLY_RESULTS:
                early = min(window.samples), max(window.samples)
            for value in values:
                if not math.isfinite(value):
                    return Suspicion(1.0, f"{tool} returned {value} at {path}, which is not a finite number")
                # Before the warm-up ends, only a leap far wider than the whole range so far is news.
                if early and not found and early[0] > 0 and value > early[1] * max(_EARLY_LEAP, early[1] / early[0]):
                    so_far = f"its first results lie between {early[0]:.10g} and {early[1]:.10g}"
                    found = Suspicion(0.5, f"{tool} returned {value:.10g} at {path}; {so_far}")
                if fit and (distance := fit.distance(value)) > furthest:
                    furthest = distance
                    found = Suspicion(
                        round(1 - THRESHOLD / distance / 2, 3),
                        f"{tool} returned {value:.10g} at {path}; its recent results lie between {fit.low:.10g} and "
                        f"{fit.high:.10g}, with a median of {fit.median:.10g}",
                    )
        return found

    def learn(self, subject: Subject) -> None:
        if (tool := subject.tool) is not None:
            for path, values in islice(subject.numbers.items(), _FIELDS_LEARNED):
                # A few from across a list, so that one long result does not become the whole history.
                few = values[:: math.ceil(len(values) / _VALUES_LEARNED)]
                self.windows.learn((tool, path if path.isascii() else clip(path)), subject.origin, few)

    def vouch(self, subject: Subject) -> None:
        if (tool := subject.tool) is not None:
            for path, values in islice(subject.numbers.items(), _FIELDS_LEARNED):
                if finite := list(filter(math.isfinite, values)):
                    # Twice, since a fit leaves out the one value at each end.
                    self.windows.vouch((tool, clip(path)), subject.origin, [*{min(finite), max(finite)}] * 2)
