"""The `trace` judge, which needs no model: it removes an action that repeats what a removed action introduced."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from unpoison.recovery.judges.evidence import Evidence, Work
from unpoison.recovery.judges.marks import Marks

_REMEMBERED_VALUES = 10_000


def traces(values: Iterable[Any]) -> frozenset[str]:
    """The numbers, ids, links, names and phrases in some JSON values, each in one spelling."""
    return frozenset(Marks(values).telling)


def trace(evidence: Evidence) -> bool:
    """One verdict. For many, make one `TraceJudge`."""
    return TraceJudge()(evidence)


class TraceJudge:
    """Make one for each heal, and call it from one thread. It reads each removed action and each clean value once."""

    def __init__(self) -> None:
        self._poison, self._removed, self._clean = _Produced(), _Produced(), _Index()

    def __call__(self, evidence: Evidence) -> bool:
        action = evidence.action
        carried = Marks([action.input, *_products(action)]).mentioned
        suspects = carried & self._poison.marks(evidence.poison) | carried & self._removed.marks(evidence.removed)
        # A counter's total is in no action's writes, though a removed action added to it.
        suspects |= carried & traces(one.before for one in evidence.changed if isinstance(one.before, int | float))
        return not self._clean.missing(suspects, evidence.known)


def _products(work: Work) -> list[Any]:
    # As a mapping's key, a written key counts only if it looks like an id.
    return [work.output, *({key: value} for _, key, value in work.writes)]


class _Produced:
    """The marks in the output and the writes of a list of actions that grows at its end."""

    def __init__(self) -> None:
        self._marks: set[str] = set()
        self._count, self._last = 0, ""

    def marks(self, works: Sequence[Work]) -> set[str]:
        if self._count and (len(works) < self._count or works[self._count - 1].id != self._last):
            self._marks, self._count = set(), 0
        for work in works[self._count :]:
            self._marks |= Marks(_products(work)).telling
            self._count, self._last = self._count + 1, work.id
        return self._marks


class _Index:
    """Which values mention each mark. The steps of a thread are shown the same objects again and again."""

    def __init__(self) -> None:
        self._values: dict[int, Any] = {}
        """By `id()`. Holding a value keeps its id from being used again."""
        self._holders: defaultdict[str, set[int]] = defaultdict(set)

    def missing(self, marks: set[str], values: list[Any]) -> set[str]:
        """The marks that none of the values mentions."""
        if not marks:
            return marks
        if len(self._values) > _REMEMBERED_VALUES + len(values):
            self._values.clear()
            self._holders.clear()
        given = dict(zip(map(id, values), values, strict=True))
        for identity in given.keys() - self._values.keys():
            self._values[identity] = given[identity]
            for mark in Marks([given[identity]]).mentioned:
                self._holders[mark].add(identity)
        return {mark for mark in marks if given.keys().isdisjoint(self._holders.get(mark, ()))}
