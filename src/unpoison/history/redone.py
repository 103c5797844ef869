"""Finding the steps that were redone."""

from collections.abc import Collection

from unpoison.core.layout import Positions, RecordRef
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.redo_ids import redo_group, redo_id
from unpoison.core.verdicts import Entry
from unpoison.history.lineage import Lineage


def redos_of(
    lineage: Lineage, recoveries: RecoveryIndex, originals: Collection[Entry], positions: Positions
) -> dict[RecordRef, Entry]:
    """For each original that has one, its redo under any standing recovery."""
    ids = {
        redo_id(recovery, entry.action.partition, entry.action.id): entry.ref
        for entry in originals
        for recovery in recoveries.holders(entry.ref)
    }
    if not ids:
        return {}
    refs = {ref: ids[identity] for identity, copies in lineage.find(list(ids), positions).items() for _, ref in copies}
    return {refs[entry.ref]: entry for entry in lineage.entries(refs, positions)}


def with_redos(lineage: Lineage, recoveries: RecoveryIndex, entries: list[Entry], positions: Positions) -> list[Entry]:
    """The same actions, with each one that was removed and redone replaced by its latest redo."""
    while redos := {ref: one for ref, one in redos_of(lineage, recoveries, entries, positions).items() if one.accepted}:
        entries = [redos.get(entry.ref, entry) for entry in entries]
    return entries


def redone_for(lineage: Lineage, recoveries: RecoveryIndex, recovery: str, positions: Positions) -> list[RecordRef]:
    """What would count twice if a recovery were undone: its redone steps, and whatever was redone of those."""
    entries = lineage.entries([ref for ref, _, _ in lineage.children([redo_group(recovery)], positions)], positions)
    refs: list[RecordRef] = []
    while entries:
        refs += [entry.ref for entry in entries]
        entries = list(redos_of(lineage, recoveries, entries, positions).values())
    return refs
