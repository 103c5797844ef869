"""The values that keys take when actions are held out, amended or restored, kept current as the log grows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from unpoison.core import fold
from unpoison.core.edits import Edits
from unpoison.core.fold import State
from unpoison.core.layout import KeyRef, Positions
from unpoison.core.own_partitions import is_own
from unpoison.core.plans import Change, Replayed, Strategy
from unpoison.core.progress import Progress
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.verdicts import Entry
from unpoison.history.replay import replay
from unpoison.history.rollback import rollback
from unpoison.history.segments import Warn
from unpoison.history.store import Store

_KEYS_AT_ONCE = 10_000


class Repair:
    def __init__(
        self, store: Store, recoveries: RecoveryIndex, edits: list[Edits], warn: Warn, progress: Progress
    ) -> None:
        self.edits = edits
        self.values: State = {}
        self.unstaged: set[KeyRef] = set()
        self.replayed: list[Replayed] = []
        self._store, self._recoveries, self._warn, self._progress = store, recoveries, warn, progress
        self.edits_before = recoveries.edits(recoveries.round)

    def by_shard(self, key_refs: Iterable[KeyRef]) -> dict[int, list[KeyRef]]:
        grouped: dict[int, list[KeyRef]] = defaultdict(list)
        for key_ref in key_refs:
            grouped[self._store.layout.shard_of(key_ref[0])].append(key_ref)
        return dict(sorted(grouped.items()))

    def rebuild(self, key_refs: Collection[KeyRef], positions: Positions, strategy: Strategy) -> None:
        if strategy == "rollback":
            self.values.update(self._roll_back(key_refs, self.edits, positions))
        else:
            for shard, wanted in self.by_shard(key_refs).items():
                progress = partial(self._progress, f"replaying shard {shard}")
                values, replayed = replay(
                    self._store,
                    self._recoveries,
                    shard,
                    wanted,
                    self.edits[shard],
                    positions[shard],
                    self._warn,
                    progress,
                )
                self.values.update(values)
                self.replayed.append(replayed)
        self.unstaged.update(key_refs)

    def _roll_back(self, key_refs: Collection[KeyRef], edits: list[Edits], positions: Positions) -> State:
        values: State = {}
        for shard, wanted in self.by_shard(key_refs).items():
            for first in range(0, len(wanted), _KEYS_AT_ONCE):
                self._progress("folding keys", len(values), len(key_refs))
                some = wanted[first : first + _KEYS_AT_ONCE]
                values.update(
                    rollback(self._store, self._recoveries, shard, some, edits[shard], positions[shard], self._warn)
                )
        return values

    def advance(self, gap: Sequence[Entry]) -> None:
        for entry in gap:
            for op in entry.action.ops:
                if (key_ref := (entry.action.partition, op.key)) in self.values:
                    # The journal has written this key since it was staged, so it is staged again in any case.
                    self.unstaged.add(key_ref)
                    if entry.offset not in self.edits[entry.shard]:
                        fold.apply(self.values, key_ref, op)

    def changes(self, positions: Positions) -> list[Change]:
        key_refs = sorted(key_ref for key_ref in self.values if not is_own(key_ref[0]))
        before = self._roll_back(key_refs, self.edits_before, positions)
        return [
            Change(*key_ref, before[key_ref], self.values[key_ref])
            for key_ref in key_refs
            if not fold.same(before[key_ref], self.values[key_ref])
        ]
