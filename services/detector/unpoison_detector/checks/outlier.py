"""The numbers in a tool's output against that tool's history."""

import math
from itertools import islice
from typing import Any

from unpoison.core.action import Action
from unpoison_detector.checks import Suspicion, clip, content, tool_of
from unpoison_detector.checks.baselines import Baselines

THRESHOLD = 6
"""In robust standard deviations. A value this far out scores 0.5."""

_MAX_VALUES = 100_000
_FIELDS_LEARNED = 256
_VALUES_LEARNED = 4
_HUGE = 1e300


def check_outlier(baselines: Baselines, action: Action) -> Suspicion | None:
    """Names the number that lies furthest out."""
    if (tool := tool_of(action)) is None:
        return None
    tool, furthest, found = clip(tool), float(THRESHOLD), None
    for path, values in _numbers(action.output).items():
        fit = baselines.fit((tool, path))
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


def learn_numbers(baselines: Baselines, action: Action) -> None:
    """Call this only for an action that no check has flagged."""
    if (tool := tool_of(action)) is not None:
        tool = clip(tool)
        for path, values in islice(_numbers(action.output).items(), _FIELDS_LEARNED):
            # A few from across a list, so that one long result does not become the whole history.
            baselines.learn((tool, path), values[:: math.ceil(len(values) / _VALUES_LEARNED)])


def _numbers(output: Any) -> dict[str, list[float]]:
    """By path. The items of a list share one."""
    numbers: dict[str, list[float]] = {}
    pending = [("output", content(output))]
    for path, value in pending:
        kind = type(value)
        if kind is float or kind is int:
            # Integers may be too large for a float, and differences between huge floats overflow.
            if not -_HUGE <= value <= _HUGE and (kind is int or math.isfinite(value)):
                value = _HUGE if value > 0 else -_HUGE
            numbers.setdefault(path, []).append(float(value))
        elif kind is dict:
            items = islice(value.items(), _MAX_VALUES - len(pending))
            pending += [(clip(f"{path}.{name}"), item) for name, item in items if type(item) is not str]
        elif kind is list:
            inner = clip(path + "[]")
            pending += [(inner, item) for item in value[: _MAX_VALUES - len(pending)]]
    return numbers
