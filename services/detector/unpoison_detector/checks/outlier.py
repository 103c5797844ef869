"""The numbers in a tool's output against that tool's history."""

import math
from itertools import islice

from unpoison_detector.checks import Suspicion, clip
from unpoison_detector.checks.ranges import Fit
from unpoison_detector.checks.subject import Subject
from unpoison_detector.checks.windows import Windows

THRESHOLD = 6
"""In robust standard deviations. A value this far out scores 0.5."""
WINDOW = 128
MAX_FIELDS = 2048

_FIELDS_LEARNED = 256
_VALUES_LEARNED = 4


class Outliers:
    def __init__(self) -> None:
        self.windows: Windows[float] = Windows(size=WINDOW, fields=MAX_FIELDS, refit_every=8)

    def check(self, subject: Subject) -> Suspicion | None:
        """Names the number that lies furthest out."""
        if (tool := subject.tool) is None:
            return None
        furthest, found = float(THRESHOLD), None
        for path, values in subject.numbers.items():
            fit = None
            if window := self.windows.warm.get((tool, path)):
                fit = window.fit = window.fit or Fit(window.samples)
            for value in values:
                if not math.isfinite(value):
                    return Suspicion(1.0, f"{tool} returned {value} at {path}, which is not a finite number")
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
