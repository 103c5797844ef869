"""Which snapshots a fold may start from. One is clean for a key if the same writes to it were removed or amended then."""

from collections.abc import Iterable

from msgspec import Struct

from unpoison.core.edits import Edits, first_differences
from unpoison.core.layout import KeyRef
from unpoison.core.recovery_index import RecoveryIndex


class Snapshot(Struct, frozen=True, order=True):
    """One shard's state below `position`, as the recoveries that stood after `round` left it."""

    shard: int
    position: int
    round: int

    @property
    def name(self) -> str:
        return f"snapshots/{self.shard}/{self.position:015d}-{self.round:010d}"


class CleanSnapshots:
    """For a fold of one shard up to the position `end`, with `edits`."""

    def __init__(self, recoveries: RecoveryIndex, shard: int, edits: Edits, end: int) -> None:
        horizon = recoveries.base(shard, end)
        self.oldest = Snapshot(shard, horizon.position, horizon.round)
        self._recoveries, self._edits, self._end = recoveries, edits, end
        self._differences: dict[int, dict[KeyRef, int]] = {}

    def clean_keys(self, snapshot: Snapshot, key_refs: Iterable[KeyRef]) -> list[KeyRef]:
        if not self.oldest.position <= snapshot.position <= self._end or snapshot.round > self._recoveries.decided:
            return []
        # Below the horizon, what its snapshot holds out is held out for good, even for a view that folds old rounds again.
        if snapshot == self.oldest:
            return list(key_refs)
        if (differences := self._differences.get(snapshot.round)) is None:
            then = self._recoveries.edits(snapshot.round)[snapshot.shard]
            differences = self._differences[snapshot.round] = first_differences(then, self._edits)
        return [key_ref for key_ref in key_refs if snapshot.position <= differences.get(key_ref, self._end)]
