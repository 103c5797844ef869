"""Counters that pass their limit, or leap."""

import re
from collections.abc import Mapping, Set
from fnmatch import translate
from functools import lru_cache

from unpoison_detector.checks import Suspicion, clip, real
from unpoison_detector.checks.subject import Subject
from unpoison_detector.checks.windows import Windows

LIMITS = {"*retries": 25.0, "*retry_count": 25.0, "*attempts": 25.0}

_LEAP = 1000
_WINDOW = 32
_MAX_COUNTERS = 2048


class Counters:
    def __init__(self, limits: Mapping[str, float]) -> None:
        self.windows: Windows[float] = Windows(size=_WINDOW, fields=_MAX_COUNTERS)
        """The size of the increments of each key, in whatever partition."""
        self.values: dict[str, dict[int, tuple[bool, float]]] = {}
        """For each key with a limit, by origin: whether the action set it, and to or by how much."""
        patterns = [(re.compile(translate(pattern)), limit) for pattern, limit in limits.items()]
        patterns += [(re.compile(translate(pattern)), limit) for pattern, limit in LIMITS.items()]
        self._limit = lru_cache(4096)(lambda key: next((limit for one, limit in patterns if one.match(key)), None))

    def check(self, subject: Subject) -> Suspicion | None:
        found = None
        for op in subject.action.ops:
            amount = real(op.value) if type(op.value) in (int, float) else None
            if op.op == "incr" and amount and abs(amount) >= _LEAP:
                window = self.windows.warm.get((clip(op.key), ""))
                if window and abs(amount) >= _LEAP * (pace := max(1, *map(abs, window.samples))):
                    moved = f"moves by at most {pace:.10g}, and leapt by {amount:.10g}"
                    found = Suspicion(0.7, f"the counter {clip(op.key)} {moved}")
            if (limit := self._limit(op.key)) is not None and (op.op == "delete" or amount is not None):
                before, after = self._apply(subject, op.key, op.op != "incr", amount or 0)
                if before <= limit < after:
                    found = Suspicion(
                        0.8, f"the counter {clip(op.key)} reached {after:.10g}, past its limit of {limit:.10g}"
                    )
        return found

    def _apply(self, subject: Subject, key: str, sets: bool, amount: float) -> tuple[float, float]:
        """A flagged action counts too: it is in the state until it is removed."""
        key_ref = f"{subject.action.partition}\0{key}"
        changes = self.values[key_ref] = self.values.pop(key_ref, {})
        before = _total(changes)
        did_set, earlier = changes.get(subject.origin, (False, 0))
        changes[subject.origin] = (True, amount) if sets else (did_set, earlier + amount)
        if len(changes) > _WINDOW:
            oldest = dict(list(changes.items())[:-_WINDOW])
            changes = self.values[key_ref] = {-1: (True, _total(oldest)), **dict(list(changes.items())[-_WINDOW:])}
        while len(self.values) > _MAX_COUNTERS:
            del self.values[next(iter(self.values))]
        return before, _total(changes)

    def learn(self, subject: Subject) -> None:
        for op in subject.action.ops[:_WINDOW]:
            if op.op == "incr" and type(op.value) in (int, float):
                self.windows.learn((clip(op.key), ""), subject.origin, [real(op.value)])

    def vouch(self, subject: Subject) -> None:
        self.learn(subject)

    def forget(self, removed: Set[int]) -> None:
        for changes in self.values.values():
            for origin in [origin for origin in changes if origin in removed]:
                del changes[origin]


def _total(changes: Mapping[int, tuple[bool, float]]) -> float:
    total = 0.0
    for sets, amount in changes.values():
        total = amount if sets else total + amount
    return total
