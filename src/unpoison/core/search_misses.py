"""Whether a search would have returned an item, but for a write that a recovery removes or amends."""

from typing import Any

from unpoison.core.layout import KeyRef, Positions, RecordRef
from unpoison.core.lineage_queries import LineageQueries
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.revisions import Revision
from unpoison.core.store_items import could_find, is_item
from unpoison.core.verdicts import Entry

_MOST_VERSIONS = 32
"""Of an item that was written more often, any search is taken to have missed an earlier version."""


class SearchMisses:
    def __init__(self, lineage: LineageQueries, recoveries: RecoveryIndex) -> None:
        self._lineage, self._recoveries = lineage, recoveries
        self._known: dict[tuple[RecordRef, KeyRef], list[Any]] = {}

    def could_find(
        self, search: str, key_ref: KeyRef, write: Entry, revision: Revision | None, positions: Positions
    ) -> bool:
        if (write.ref, key_ref) not in self._known:
            self._known[write.ref, key_ref] = self._values_in_place_of(key_ref, write, revision, positions)
        return any(could_find(search, value) for value in self._known[write.ref, key_ref])

    def _values_in_place_of(
        self, key_ref: KeyRef, write: Entry, revision: Revision | None, positions: Positions
    ) -> list[Any]:
        """All that a key may hold without a write as it was. None stands for a value that is not known."""
        key, recoveries = key_ref[1], self._recoveries
        versions = [revision.ops] if revision else []
        values: list[Any] = []
        if not (revision and revision.amendment and revision.amendment.resets(key)):
            horizon = recoveries.horizon[write.shard]
            (offsets,) = self._lineage.writes("s", [(key_ref, horizon, write.offset)], positions, _MOST_VERSIONS)
            earlier = self._lineage.entries([(write.shard, offset) for offset in offsets], positions)
            oldest = min([*earlier, write], key=lambda entry: entry.offset)
            first: Any = next((op.value for op in oldest.action.ops if op.key == key), None)
            is_whole = not horizon or (is_item(first) and first["created"] == first["updated"])
            values += [] if is_whole and len(offsets) < _MOST_VERSIONS else [None]
            versions += [entry.action.ops for entry in earlier]
            versions += [one.ops for _, one in recoveries.revisions.by_written_key.get(key_ref, ())]
        return values + [op.value for ops in versions for op in ops if op.key == key and op.op != "delete"]
