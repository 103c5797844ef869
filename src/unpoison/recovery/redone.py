"""Finding the steps that were redone."""

from collections.abc import Collection

from unpoison.core.layout import Cut, Place
from unpoison.core.recovery_index import Ledger
from unpoison.core.redo_ids import redo_group, redo_id
from unpoison.core.verdicts import Entry
from unpoison.history.lineage import ViewLineage


def redos_of(lineage: ViewLineage, ledger: Ledger, originals: Collection[Entry], cut: Cut) -> dict[Place, Entry]:
    """For each original that has one, its redo under any standing recovery."""
    ids = {
        redo_id(recovery, entry.action.partition, entry.action.id): entry.place
        for entry in originals
        for recovery in ledger.holders(entry.place)
    }
    places = {place: ids[identity] for identity, copies in lineage.find(list(ids), cut).items() for _, place in copies}
    return {places[entry.place]: entry for entry in lineage.entries(places, cut)}


def redone_for(lineage: ViewLineage, ledger: Ledger, recovery: str, cut: Cut) -> list[Place]:
    """What would count twice if a recovery were undone: its redone steps, and whatever was redone of those."""
    entries = lineage.entries([place for place, _, _ in lineage.children([redo_group(recovery)], cut)], cut)
    places: list[Place] = []
    while entries:
        places += [entry.place for entry in entries]
        entries = list(redos_of(lineage, ledger, entries, cut).values())
    return places
