"""Runs every check on one action, with no I/O."""

from collections.abc import Mapping
from functools import partial

from unpoison.core.action import Action
from unpoison_detector.checks import Check, Suspicion, clip
from unpoison_detector.checks.baselines import Baselines
from unpoison_detector.checks.outlier import check_outlier, learn_numbers

FAILED = ".failed"
"""Follows the name of a check that raised."""


class Examiner:
    def __init__(self, checks: Mapping[str, Check]) -> None:
        self.baselines = Baselines()
        self._checks: dict[str, Check] = {**checks, "outlier": partial(check_outlier, self.baselines)}

    def examine(self, action: Action) -> dict[str, Suspicion]:
        """Suspicions by check. Only an action that raises none is learned from."""
        found = {}
        for name, check in self._checks.items():
            try:
                if suspicion := check(action):
                    found[name] = suspicion
            except Exception as error:
                cause = clip(f"{type(error).__name__}: {error}")
                found[name + FAILED] = Suspicion(0.0, f"the check {name} could not judge this action ({cause})")
        if not found:
            learn_numbers(self.baselines, action)
        return found
