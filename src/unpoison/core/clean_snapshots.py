"""Which snapshots a fold may start from. One is clean for a key if it left out the same writes as the fold is to."""

from collections.abc import Iterable

from msgspec import Struct

from unpoison.core.layout import KeyRef
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.rounds import Held, first_differences


class Snapshot(Struct, frozen=True, order=True):
    """One shard's state below `position`, without what was held out after `round`."""

    shard: int
    position: int
    round: int

    @property
    def name(self) -> str:
        return f"snapshots/{self.shard}/{self.position:015d}-{self.round:010d}"


class CleanSnapshots:
    """For a fold of one shard up to the position `end`, without `held`."""

    def __init__(self, recoveries: RecoveryIndex, shard: int, held: Held, end: int) -> None:
        horizon = recoveries.base(shard, end)
        self.oldest = Snapshot(shard, horizon.position, horizon.round)
        self._recoveries, self._held, self._end = recoveries, held, end
        self._differences: dict[int, dict[KeyRef, int]] = {}

    def clean_keys(self, snapshot: Snapshot, key_refs: Iterable[KeyRef]) -> list[KeyRef]:
        if not self.oldest.position <= snapshot.position <= self._end or snapshot.round > self._recoveries.decided:
            return []
        # Below the horizon, what its snapshot holds out is held out for good, even for a view that folds old rounds again.
        if snapshot == self.oldest:
            return list(key_refs)
        if (differences := self._differences.get(snapshot.round)) is None:
            then = self._recoveries.held(snapshot.round)[snapshot.shard]
            differences = self._differences[snapshot.round] = first_differences(then, self._held)
        return [key_ref for key_ref in key_refs if snapshot.position <= differences.get(key_ref, self._end)]
