"""A thread's line of checkpoints, grouped into turns, each with the actions that it holds."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from unpoison.core.conversations import starts_turn
from unpoison.core.runs import Need, Numbered, number_of
from unpoison.core.verdicts import Entry
from unpoison.langgraph.detours import Checked
from unpoison.langgraph.marks import MARK, Mark


@dataclass
class Point:
    """One checkpoint, without its values."""

    id: str
    source: str
    is_foreign: bool
    """No run has made it: it is from before attaching, or from a process that is not attached."""
    mark: Mark
    entries: list[Entry] = field(default_factory=list)
    """The live actions that it holds, and its parent does not."""

    @classmethod
    def of(cls, checked: Checked, *, is_last: bool) -> "Point":
        metadata, mark = checked.saved.metadata, checked.whole_mark() if is_last else checked.mark
        return cls(checked.id, metadata.get("source", "loop"), MARK not in metadata, mark)


@dataclass
class Turn:
    points: list[Point] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    has_input: bool = False
    """Whether it begins with an input that is still live."""


def turns_of(points: Iterable[Point], entries: Sequence[Entry], live: Collection[str]) -> list[Turn]:
    """`points` is oldest first."""
    turns: list[Turn] = []
    turn_of_run: dict[str, Turn] = {}
    holdings = _Holdings(entries)
    for point in points:
        new = sorted(holdings.more(point.mark.needs), key=lambda one: one[0].offset)
        opener = next((entry for entry, _ in new if starts_turn(entry.action)), None)
        stands_alone = point.is_foreign or (point.source == "update" and not new)
        if not turns or opener or (stands_alone and turns[-1].entries) or (new and not turns[-1].entries):
            turns.append(Turn(has_input=bool(opener and opener.action.id in live)))
        turns[-1].points.append(point)
        for entry, numbered in new:
            turn = turn_of_run.setdefault(numbered.run, turns[-1])
            if entry.action.id in live:
                turn.entries.append(entry)
                point.entries += [entry] if turn is turns[-1] else []
    for turn in turns:
        turn.entries.sort(key=lambda entry: entry.offset)
    return turns


class _Holdings:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._runs: dict[str, dict[int, tuple[Entry, Numbered]]] = defaultdict(dict)
        self._held: dict[str, int] = defaultdict(int)
        for entry in entries:
            if numbered := number_of(entry.action):
                self._runs[numbered.run][numbered.number.number] = entry, numbered

    def more(self, needs: Iterable[Need]) -> Iterator[tuple[Entry, Numbered]]:
        """The actions that some needs take in, beside those of all needs before."""
        waiting = list(needs)
        while waiting:
            _, run, count = waiting.pop()
            first, self._held[run] = self._held[run], max(self._held[run], count)
            for found in filter(None, map(self._runs[run].get, range(first, count))):
                waiting += found[1].number.after
                yield found
