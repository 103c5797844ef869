"""How poison spread, as a drawing that stays small however many actions it stands for."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from unpoison.core.plans import Removal

_COLUMNS = 5
_ROWS = 5
_PAIRS = 16
"""With more pairs of an agent and a partition than this, a box has all of one agent's partitions."""
_LEADERS = 5

_Group = tuple[bool, str, str | None]


class Spread:
    """A box's column is the number of boxes that the poison passed before it first got there."""

    def __init__(self, steps: Sequence[Removal]) -> None:
        self._steps = steps
        self._numbers = {step.id: number for number, step in reversed(list(enumerate(steps)))}
        split = len({(step.agent, step.partition) for step in steps}) <= _PAIRS
        groups = [(step.cause == "named", step.agent, step.partition if split else None) for step in steps]
        depths: dict[_Group, int] = {}
        for step, group in zip(steps, groups, strict=True):
            source = self._source(step)
            depths.setdefault(group, 0 if group[0] else 1 if source is None else depths.get(groups[source], 0) + 1)
        places = _arrange(depths, Counter(groups))
        self.boxes = [places[group] for group in groups]
        """The box of each step."""

    def _source(self, step: Removal) -> int | None:
        return None if step.source is None else self._numbers.get(step.source)

    def drawing(self) -> dict[str, Any]:
        members: defaultdict[int, list[Removal]] = defaultdict(list)
        links: Counter[tuple[int, int]] = Counter()
        for step, box in zip(self._steps, self.boxes, strict=True):
            members[box].append(step)
            if (source := self._source(step)) is not None and self.boxes[source] // _ROWS + 1 == box // _ROWS:
                links[self.boxes[source], box] += 1
        return {
            "boxes": [{"id": box, "column": box // _ROWS, **_tally(members[box], 1)} for box in sorted(members)],
            "links": [{"from": source, "to": target, "actions": size} for (source, target), size in links.items()],
            **_tally(self._steps, _LEADERS),
        }


def _arrange(depths: dict[_Group, int], sizes: Counter[_Group]) -> dict[_Group, int]:
    """The largest groups of a column have a box each. Its last box takes the rest, and the very last all that is deeper."""
    places, filled = {}, [0] * _COLUMNS
    for group, _ in sizes.most_common():
        if (column := depths[group]) >= _COLUMNS:
            places[group] = _COLUMNS * _ROWS - 1
        else:
            places[group] = column * _ROWS + min(filled[column], _ROWS - 1)
            filled[column] += 1
    return places


def _tally(steps: Sequence[Removal], leaders: int) -> dict[str, Any]:
    agents, partitions = Counter(step.agent for step in steps), Counter(step.partition for step in steps)
    return {
        "actions": len(steps),
        "agents": {"count": len(agents), "top": agents.most_common(leaders)},
        "partitions": {"count": len(partitions), "top": partitions.most_common(leaders)},
    }
