"""Takes back sagas that were aborted or whose lease has lapsed. State says where to look; lineage alone decides."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from unpoison.client import producer
from unpoison.client.admin import Result, result_name
from unpoison.client.reader import read_key, read_prefix
from unpoison.core import sagas
from unpoison.core.commands import Recover, Undo
from unpoison.core.errors import Refused, Unavailable, UnpoisonError
from unpoison.core.layout import Cut
from unpoison.core.own_partitions import in_ledger
from unpoison.core.progress import quiet
from unpoison.core.sagas import ASKED, SAGAS, Ending, Event, Standing, ending_name
from unpoison.history import sealed
from unpoison.history.lineage import ViewLineage
from unpoison.history.round_store import Rounds
from unpoison.history.store import Store
from unpoison.recovery.draft import Draft, current_cut
from unpoison_replayer.chores.compensations import Notices
from unpoison_replayer.recovery.runner import Recovering

_RECHECK_SECONDS = 0.5

logger = logging.getLogger(__name__)


class _NotDue(Exception):
    """A close or a renewal came in before the barrier."""


def _standing(store: Store, saga: str, cut: Cut) -> Standing | None:
    lineage, shard = ViewLineage(store), store.layout.shard_of(SAGAS)
    writes = lineage.writes("s", [((SAGAS, key), 0, cut[shard]) for key in (saga, saga + ASKED)], cut)
    return sagas.standing(saga, lineage.stream([(shard, at) for offsets in writes for at in offsets], cut))


@dataclass
class _TakingBack(Recovering):
    """An ordinary recovery, whose right to run is checked again at every cut, the barriers included."""

    def _limit(self, command: Recover | Undo, draft: Draft) -> Callable[[], None]:  # type: ignore[override]
        def check() -> None:
            standing = _standing(self.store, command.id, draft.cut)
            if standing is None or not standing.may_be_taken_back(self.store.clock.now()):
                raise _NotDue
            # A link matches every action with the id, so a borrowed id would pull in what hangs on its owner.
            members = {(member.shard, member.offset): member.id for member in draft.members}
            for identity, copies in ViewLineage(self.store).find(list(set(members.values())), draft.cut).items():
                if any(place not in members for _, place in copies):
                    raise Refused(f"the id {identity!r} is used both inside and outside it")

        return check


class Sagas:
    def __init__(self, store: Store, rounds: Rounds, notices: Notices) -> None:
        self._store, self._rounds, self._notices = store, rounds, notices
        self._posted: set[str] = set()
        self._resting: dict[str, float] = {}

    def step(self) -> bool:
        """Returns whether a round was committed."""
        store, round, now = self._store, self._rounds.ledger.round, self._store.clock.now()
        hints = {key: sagas.until_of(data) for key, data in read_prefix(store, SAGAS, "saga-")[1].items()}
        for saga in [saga for saga in self._posted if saga + ASKED not in hints]:
            store.view.post(ending_name(saga), None)
            self._posted.remove(saga)
        self._resting = {key: until for key, until in self._resting.items() if until > store.clock.ticks()}
        for key, until in hints.items():
            if not sagas.is_saga(saga := key.removesuffix(ASKED)) or key in self._resting:
                continue
            if key != saga:
                self._answer(saga)
                if until < now:
                    self._publish(saga, "withdraw")
            elif until < now and self._settle(saga) is None:
                self._resting[key] = store.clock.ticks() + _RECHECK_SECONDS
        return self._rounds.ledger.round != round

    def _answer(self, saga: str) -> None:
        """Also when the board has lost the answer."""
        view = self._store.view
        if saga in self._posted and view.posted(ending_name(saga)):
            return
        if ending := self._settle(saga):
            self._notices.step()  # Whoever reads the answer looks for the compensations next.
            view.post(ending_name(saga), msgspec.json.encode(ending))
            self._posted.add(saga)
        else:
            self._resting[saga + ASKED] = self._store.clock.ticks() + _RECHECK_SECONDS

    def _settle(self, saga: str) -> Ending | None:
        """None while the saga is rightly open."""
        try:
            ending = self._end(saga)
        except _NotDue:
            return None
        except Unavailable:
            raise
        except UnpoisonError as error:
            logger.error("the saga %s cannot be taken back, and needs an operator: %r", saga, str(error))
            ending = Ending(reason=f"{error}. An operator can run `unpoison recover {saga} --reach data`")
        if ending and read_key(self._store, (SAGAS, saga))[1] is not None:
            self._publish(saga, "clear")
        return ending

    def _end(self, saga: str) -> Ending | None:
        standing = _standing(self._store, saga, current_cut(self._store, self._rounds))
        ledger = self._rounds.ledger
        if standing is None:
            return Ending(reason="it was never opened")
        if not ledger.holders(standing.opening.place):
            if saga in ledger.recoveries:
                return Ending(reason="an operator has undone its recovery")
            if standing.revealed == "close":
                return Ending(reason="it was closed")
            if not standing.may_be_taken_back(self._store.clock.now()):
                return None
            self._take_back(saga, standing)
        holders = ledger.holders(standing.opening.place)
        recovery = ledger.recoveries[saga if saga in holders else holders[0]]
        intents = [(one.keys[0], one.id) for one in recovery.members() if one.keys and in_ledger(one.partition)]
        return Ending(recovery=recovery.id, reason=recovery.first.why, effects=intents)

    def _take_back(self, saga: str, standing: Standing) -> None:
        store, opening = self._store, standing.opening.action
        what = "failed" if standing.revealed else "outlived its lease"
        why = f"the saga {opening.name!r:.200} {what}"
        command = Recover(id=saga, actions=[saga], partition=SAGAS, reach="data", by=opening.agent, why=why)
        report = _TakingBack(store, self._rounds, quiet, self._notices).carry_out(command)
        sealed.decide(store.objects, result_name(saga), Result(status="done", fields=msgspec.to_builtins(report)))

    def _publish(self, saga: str, event: sagas.EventName) -> None:
        action = sagas.event_action(saga, self._store.clock.secret()[:20], "replayer", Event(v=1, event=event))
        producer.publish(self._store, action)
