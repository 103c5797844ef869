"""Whether a recovery has removed any of the work in a run's state.

Agents cannot read recoveries, so state tells them. Each action of a run appends its number to the run's key, and a
recovery takes that out with the action. A need says which numbers must be there.
"""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from unpoison.client.reader import read_prefix
from unpoison.core.action import Op
from unpoison.history.store import Store

Need = tuple[str, str, int]
"""A partition, a run in it, and how many of the run's first actions must be live."""
_Runs = dict[str, dict[int, list[Need]]]

_PREFIX = "run/"


class _Joining(Struct):
    """In place of a bare number, for an action with which the run takes up earlier runs."""

    number: int
    after: list[Need]
    v: int = 1


def numbered(run: str, number: int, after: Iterable[Need]) -> Op:
    """The op that appends an action's number to its run's key. `after` is what the run has just taken up."""
    needs = list(after)
    return Op("append", _PREFIX + run, _Joining(number, needs) if needs else number)


def round_of(store: Store, partition: str) -> int | None:
    """The last round that the partition has seen, unless its view is being rebuilt."""
    head = store.view.heads()[store.layout.shard_of(partition)]
    return head.round if head and head.position >= head.ready_at else None


class NeedChecker:
    """Answers from one look at the view, so make one for each question."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._partitions: dict[str, _Runs | None] = {}
        self._caught_up: set[str] = set()
        self._known: dict[tuple[str, str], int] = {}

    def are_met(self, needs: Sequence[Need]) -> bool:
        """Whether every action that is needed is live."""
        while (partition := self._lacking(needs)) is not None:
            if partition in self._caught_up:
                return False
            # The action was in the log before the need was saved, but the journal may be behind.
            shard = self._store.layout.shard_of(partition)
            self._store.wait_for(shard, self._store.log.ends("actions")[shard])
            self._caught_up.add(partition)
            del self._partitions[partition]
        return True

    def _lacking(self, needs: Iterable[Need]) -> str | None:
        """A partition in which something needed is not live."""
        waiting, found = list(needs), dict[tuple[str, str], int]()
        while waiting:
            partition, run, count = waiting.pop()
            if (runs := self._runs(partition)) is None:
                continue
            live, name = runs.get(run, {}), (partition, run)
            for number in range(found.get(name) or self._known.get(name, 0), count):
                if number not in live:
                    return partition
                waiting += live[number]
                found[name] = number + 1
        self._known |= found
        return None

    def _runs(self, partition: str) -> _Runs | None:
        """None while there has been no recovery at all."""
        if partition not in self._partitions:
            self._partitions[partition] = None if round_of(self._store, partition) == 0 else self._read(partition)
        return self._partitions[partition]

    def _read(self, partition: str) -> _Runs:
        runs: _Runs = {}
        for key, data in read_prefix(self._store, partition, _PREFIX)[1].items():
            try:
                entries = msgspec.json.decode(data, type=list[int | _Joining])
            except msgspec.ValidationError:
                continue  # Somebody else's key vouches for nothing.
            runs[key.removeprefix(_PREFIX)] = dict(
                (entry, []) if isinstance(entry, int) else (entry.number, entry.after) for entry in entries
            )
        return runs
