"""The sweep: finds what slipped past a standing recovery, because its shard could not know."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from operator import ge

from unpoison.core.layout import Cut, Place
from unpoison.core.progress import quiet
from unpoison.core.recovery_index import Carriers, Ledger
from unpoison.core.rounds import Carrier
from unpoison.core.verdicts import Entry
from unpoison.history.lineage import ViewLineage
from unpoison.history.round_store import Rounds
from unpoison.history.store import Store
from unpoison.recovery.draft import current_cut, strides
from unpoison_replayer.chores.compensations import Notices
from unpoison_replayer.recovery.round import Overtaken
from unpoison_replayer.recovery.runner import Recovering

logger = logging.getLogger(__name__)


class Sweep:
    """Keeps nothing that must survive: after a restart, it follows the links of every refused action again."""

    def __init__(self, store: Store, rounds: Rounds, notices: Notices) -> None:
        self._store, self._rounds, self._notices = store, rounds, notices
        self._lineage = ViewLineage(store)
        self._carriers = Carriers(rounds.ledger)
        self._swept: Cut | None = None

    def step(self) -> bool:
        """Check all that is new in the view. Returns whether a recovery was extended."""
        heads = self._store.view.heads()
        if not all(heads) or tuple(head.position for head in heads if head) == self._swept:
            return False
        if not any(head.round for head in heads if head):
            return False
        cut = current_cut(self._store, self._rounds, whole_log=False)
        ledger = self._rounds.ledger
        suspects: dict[str, list[Place]] = defaultdict(list)
        for entry in self._unchecked(cut):
            for recovery in self._carriers.taints(entry.action, ledger.round):
                if recovery not in ledger.holders(entry.place):
                    suspects[recovery].append(entry.place)
        extended = False
        for recovery, places in suspects.items():
            at = current_cut(self._store, self._rounds, whole_log=False) if extended else cut
            if ledger.recoveries[recovery].undo:
                continue
            try:
                draft = Recovering(self._store, self._rounds, quiet, self._notices).extend(recovery, places, at)
            except Overtaken:
                return True
            for member in draft.members:
                self._carriers.add(member.id, recovery)
            if draft.needs_round:
                logger.warning("extended the recovery %r over %d late actions", recovery, draft.removed)
                extended = True
        self._swept = cut
        return extended

    def _unchecked(self, cut: Cut) -> Iterator[Entry]:
        if not (standing := self._rounds.ledger.standing()):
            return
        first = tuple(map(max, standing[0].first.barriers, self._rounds.ledger.horizon))
        if self._swept is not None and all(map(ge, self._swept, self._rounds.ledger.horizon)):
            for start, end in strides(tuple(map(max, first, self._swept)), cut):
                yield from self._lineage.between(start, end)
            return
        # A journal refuses whatever depends on a set directly, so all that slipped through hangs on a refused action.
        pruned = _pruned_carriers(self._rounds.ledger)
        for _, carrier in pruned:
            self._carriers.add(carrier.id, carrier.recovery)
        children = self._lineage.children({carrier.id for _, carrier in pruned}, cut)
        yield from self._lineage.stream([place for place, _, _ in children if place[1] >= first[place[0]]], cut)
        yield from self._lineage.refused(first, cut)


def _pruned_carriers(ledger: Ledger) -> list[tuple[int, Carrier]]:
    """Each with its shard."""
    horizons = ledger.prunes[-1].horizons if ledger.prunes else []
    found = ((shard, carrier) for shard, horizon in enumerate(horizons) for carrier in horizon.swept)
    return [(shard, carrier) for shard, carrier in found if ledger.stands(carrier.recovery, ledger.round)]


def carriers_below(store: Store, ledger: Ledger, horizon: Cut, cut: Cut) -> list[list[Carrier]] | None:
    """For each shard, what a sweep must remember of what is to be pruned. None if a sweep has yet to take some of it."""
    if not ledger.standing():
        return [[] for _ in cut]
    lineage, carriers, found = ViewLineage(store), Carriers(ledger), set[tuple[int, Carrier]]()
    refused, fresh = list(lineage.refused(ledger.horizon, cut)), set(_pruned_carriers(ledger))
    while True:
        found |= fresh
        for _, carrier in fresh:
            carriers.add(carrier.id, carrier.recovery)
        fresh = {
            (entry.shard, Carrier(entry.action.id, recovery, entry.offset))
            for entry in refused
            for recovery in carriers.taints(entry.action, ledger.round)
        } - found
        if not fresh:
            break
    for (shard, offset), _, _ in lineage.children({carrier.id for _, carrier in found}, horizon):
        for entry in lineage.entries([(shard, offset)], cut) if offset >= ledger.horizon[shard] else ():
            if entry.accepted and carriers.taints(entry.action, ledger.round).keys() - ledger.holders(entry.place):
                return None
    ordered = sorted(found, key=lambda pair: (pair[1].offset, pair[1].recovery))
    return [[one for home, one in ordered if home == shard and one.offset < end] for shard, end in enumerate(horizon)]
