"""The values that keys take when the set of held-out actions changes, kept current as the log grows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from unpoison.core import fold
from unpoison.core.fold import State
from unpoison.core.layout import Cut, Slot
from unpoison.core.own_partitions import is_own
from unpoison.core.plans import Change, Replayed, Strategy
from unpoison.core.progress import Progress
from unpoison.core.recovery_index import Ledger
from unpoison.core.rounds import Held
from unpoison.core.verdicts import Entry
from unpoison.history.replay import replay
from unpoison.history.rollback import rollback
from unpoison.history.segments import Warn
from unpoison.history.store import Store

_KEYS_AT_ONCE = 10_000


class Repair:
    def __init__(self, store: Store, ledger: Ledger, held: list[Held], warn: Warn, progress: Progress) -> None:
        self.held = held
        self.values: State = {}
        self.unstaged: set[Slot] = set()
        self.replayed: list[Replayed] = []
        self._store, self._ledger, self._warn, self._progress = store, ledger, warn, progress
        self.held_before = ledger.held(ledger.round)

    def by_shard(self, slots: Iterable[Slot]) -> dict[int, list[Slot]]:
        grouped: dict[int, list[Slot]] = defaultdict(list)
        for slot in slots:
            grouped[self._store.layout.shard_of(slot[0])].append(slot)
        return dict(sorted(grouped.items()))

    def rebuild(self, slots: Collection[Slot], cut: Cut, strategy: Strategy) -> None:
        if strategy == "rollback":
            self.values.update(self._roll_back(slots, self.held, cut))
        else:
            for shard, wanted in self.by_shard(slots).items():
                progress = partial(self._progress, f"replaying shard {shard}")
                values, replayed = replay(
                    self._store, self._ledger, shard, wanted, self.held[shard], cut[shard], self._warn, progress
                )
                self.values.update(values)
                self.replayed.append(replayed)
        self.unstaged.update(slots)

    def _roll_back(self, slots: Collection[Slot], held: list[Held], cut: Cut) -> State:
        values: State = {}
        for shard, wanted in self.by_shard(slots).items():
            for first in range(0, len(wanted), _KEYS_AT_ONCE):
                self._progress("folding keys", len(values), len(slots))
                some = wanted[first : first + _KEYS_AT_ONCE]
                values.update(rollback(self._store, self._ledger, shard, some, held[shard], cut[shard], self._warn))
        return values

    def advance(self, gap: Sequence[Entry]) -> None:
        for entry in gap:
            for op in entry.action.ops:
                if (slot := (entry.action.partition, op.key)) in self.values:
                    # The journal has written this key since it was staged, so it is staged again in any case.
                    self.unstaged.add(slot)
                    if entry.offset not in self.held[entry.shard]:
                        fold.apply(self.values, slot, op)

    def changes(self, cut: Cut) -> list[Change]:
        slots = sorted(slot for slot in self.values if not is_own(slot[0]))
        before = self._roll_back(slots, self.held_before, cut)
        return [
            Change(*slot, before[slot], self.values[slot])
            for slot in slots
            if not fold.same(before[slot], self.values[slot])
        ]
