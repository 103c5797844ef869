"""Rules on gate requests: an effect that depends on a quarantined action waits, and any other may run."""

from collections.abc import Mapping

from unpoison.core.dependence import Closure
from unpoison.core.layout import Positions, RecordRef
from unpoison.core.own_partitions import APPROVALS
from unpoison.core.verdicts import Entry
from unpoison.history.positions import current_positions
from unpoison.history.round_store import RoundStore
from unpoison.history.store import Store
from unpoison.records import approvals, quarantine

Suspects = Mapping[str, RecordRef | None]
"""The quarantined findings, each with its action's record if that is known."""

_GAP_RECORDS = 5000
"""Past this many new records, finding the set again is taken to be faster than reading them."""


class Gate:
    """Keeps nothing that must survive: the requests are in state, and each ruling is derived again."""

    def __init__(self, store: Store, rounds: RoundStore) -> None:
        self._store, self._rounds, self._lineage = store, rounds, store.lineage
        self._asked: dict[str, Positions] = {}
        """For each request, the log's end when it was first seen. What it names lies below that."""
        self._closure: Closure | None = None
        self._round = -1
        self._named: set[RecordRef] = set()
        self._dependent: dict[str, RecordRef] = {}
        """The requests in the closure."""

    def _requests(self) -> set[str]:
        return {request.id for request in approvals.requests(self._store) if request.gate}

    def waiting(self) -> list[str]:
        """The requests that are not let through yet. Clears away the rulings that nobody waits for."""
        store, requests = self._store, self._requests()
        for gone in self._asked.keys() - requests:
            quarantine.post_ruling(store, gone, None)
            del self._asked[gone]
        if new := requests - self._asked.keys():
            self._asked |= dict.fromkeys(new, store.log.ends("actions"))
        return [request for request in sorted(requests) if quarantine.ruling_on(store, request) != []]

    def rule(self, waiting: list[str], suspects: Suspects) -> None:
        store, round = self._store, self._rounds.recoveries.round
        positions = current_positions(store, self._rounds, whole_log=False)
        refs = {ref: finding for finding, ref in suspects.items() if ref}
        if self._rounds.recoveries.round != round or any(offset >= positions[shard] for shard, offset in refs):
            return
        causes = self._follow(set(refs), positions).causes
        unplaced = [finding for finding, ref in suspects.items() if ref is None]
        # Read again: the view may have applied a recovery since, which took a request with it.
        for request in sorted(self._requests().intersection(waiting)):
            holders = unplaced
            if ref := self._dependent.get(request):
                while source := causes[ref].source:
                    ref = source
                holders = [finding for finding, suspect in suspects.items() if suspect == ref]
            elif suspects and any(here < there for here, there in zip(positions, self._asked[request], strict=True)):
                continue
            if quarantine.ruling_on(store, request) != holders:
                quarantine.post_ruling(store, request, holders)

    def _follow(self, named: set[RecordRef], positions: Positions) -> Closure:
        """One closure serves all suspects, and moves with the log."""
        recoveries, closure = self._rounds.recoveries, self._closure
        self._closure = None  # An outage below leaves it half grown.
        gaps = [
            there - here for here, there in zip(closure.positions if closure else positions, positions, strict=True)
        ]
        stale = self._round != recoveries.round or not self._named or self._named - named
        if closure is None or stale or min(gaps) < 0 or sum(gaps) > _GAP_RECORDS:
            closure = Closure(self._lineage, recoveries, self._store.layout, positions, "context")
            self._named, self._dependent, self._round = set(), {}, recoveries.round
        elif any(gaps):
            self._note(closure.advance(positions, self._lineage.between(closure.positions, positions)))
        fresh = self._lineage.stream(named - self._named, positions, missing_ok=True)
        self._note(closure.add(entry.ref for entry in fresh))
        self._closure, self._named = closure, named
        return closure

    def _note(self, members: list[Entry]) -> None:
        for entry in members:
            if entry.action.partition == APPROVALS:
                self._dependent.update(dict.fromkeys(entry.action.touched(), entry.ref))
