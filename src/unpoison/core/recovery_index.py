"""All committed rounds, indexed to answer: what was held out when, and does this action depend on it?"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from unpoison.core import spans
from unpoison.core.action import Action
from unpoison.core.keytable import KeyTable
from unpoison.core.layout import Layout, Positions, RecordRef, position_of
from unpoison.core.reach import LINKS, links
from unpoison.core.redo_ids import redo_group
from unpoison.core.rounds import Held, Horizon, Member, Part, RoundOutcome
from unpoison.core.spans import OPEN, Span


@dataclass(eq=False)
class Recovery:
    """The round that began a recovery, those that extended it, and the one that undid it.

    An undo begins one too, which holds out the steps that were redone for the recovery that it ends.
    """

    first: RoundOutcome
    extensions: list[RoundOutcome] = field(default_factory=list)
    undo: RoundOutcome | None = None

    @property
    def id(self) -> str:
        return redo_group(self.first.recovery) if self.first.kind == "undo" else self.first.recovery

    def members(self) -> Iterator[Member]:
        for outcome in (self.first, *self.extensions):
            yield from outcome.members


@dataclass(eq=False)
class _Hold:
    """What one round added to a recovery."""

    recovery: Recovery
    outcome: RoundOutcome
    members: list[Member] = field(default_factory=list)
    parts: int = 0

    def stands_after(self, round: int) -> bool:
        undo = self.recovery.undo
        return self.outcome.round <= round and (undo is None or round < undo.round)


class RecoveryIndex:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.decided = 0
        """The last round with an outcome, aborted or not."""
        self.round = 0
        """The last committed round."""
        self.horizon: Positions = (0,) * layout.shards
        """No recovery or undo reaches the actions below it."""
        self.prunes: list[RoundOutcome] = []
        self.outcomes: dict[int, RoundOutcome] = {}
        self.by_id: dict[str, Recovery] = {}
        self._holds: list[_Hold] = []
        self._preloaded: dict[str, _Hold] = {}
        self._holds_by_id: dict[str, list[_Hold]] = defaultdict(list)
        self._holds_by_ref: dict[RecordRef, list[_Hold]] = defaultdict(list)
        self._exposed: KeyTable[dict[_Hold, list[Span]]] = KeyTable()

    def add(self, outcome: RoundOutcome) -> None:
        if outcome.round != self.decided + 1:
            raise ValueError(f"round {outcome.round} cannot follow round {self.decided}")
        if outcome.kind == "prune":
            self.prunes.append(outcome)
            self.horizon = tuple(horizon.position for horizon in outcome.horizons)
        elif outcome.kind == "extend":
            self.by_id[outcome.recovery].extensions.append(outcome)
            self._hold(self.by_id[outcome.recovery], outcome)
        elif outcome.kind in ("recover", "undo"):
            hold = self._hold(Recovery(outcome), outcome)
            self.by_id[hold.recovery.id] = hold.recovery
            if outcome.kind == "undo":
                self.by_id[outcome.recovery].undo = outcome
                self._holds_by_id[hold.recovery.id].append(hold)
        if outcome.kind != "aborted":
            self.outcomes[outcome.round] = outcome
            self.round = outcome.round
        self.decided = outcome.round

    def preloaded(self, staging: str) -> int:
        """How many of a stage's parts are indexed."""
        return self._preloaded[staging].parts if staging in self._preloaded else 0

    def preload(self, staging: str, part: Part) -> None:
        """Index a part ahead of its outcome. Until that comes, it belongs to a round that never does."""
        if staging not in self._preloaded:
            never = RoundOutcome(round=OPEN, kind="recover", barriers=(OPEN,) * self._layout.shards)
            self._preloaded[staging] = _Hold(Recovery(never), never)
        self._index(self._preloaded[staging], part)
        self._preloaded[staging].parts += 1

    def _hold(self, recovery: Recovery, outcome: RoundOutcome) -> _Hold:
        hold = (
            self._preloaded.pop(outcome.staged.name) if outcome.parts and outcome.staged else _Hold(recovery, outcome)
        )
        hold.recovery, hold.outcome = recovery, outcome
        self._index(hold, outcome)
        outcome.members = hold.members
        self._holds.append(hold)
        return hold

    def _index(self, hold: _Hold, part: Part | RoundOutcome) -> None:
        hold.members += part.members
        for member in part.members:
            self._holds_by_id[member.id].append(hold)
            self._holds_by_ref[member.shard, member.offset].append(hold)
        for window in part.windows:
            self._exposed.setdefault((window.partition, window.key), {})[hold] = window.spans

    def standing(self) -> list[Recovery]:
        return [recovery for recovery in self.by_id.values() if recovery.undo is None]

    def stands(self, recovery: str, round: int) -> bool:
        found = self.by_id[recovery]
        return _Hold(found, found.first).stands_after(round)

    def round_at(self, shard: int, position: int) -> int:
        """The last round whose barrier lies before `position`."""
        passed = (outcome.round for outcome in self.outcomes.values() if outcome.barriers[shard] < position)
        return max(passed, default=0)

    def base(self, shard: int, position: int) -> Horizon:
        """The last horizon up to a position. Before any pruning, that is the log's start."""
        horizons = (prune.horizons[shard] for prune in reversed(self.prunes))
        return next((horizon for horizon in horizons if horizon.position <= position), Horizon(0, 0))

    def holders(self, ref: RecordRef) -> list[str]:
        """The standing recoveries that have this action in their set."""
        return [hold.recovery.id for hold in self._holds_by_ref.get(ref, ()) if hold.stands_after(self.round)]

    def held(self, round: int, without: str | None = None) -> list[Held]:
        """For each shard, what was held out after `round`, leaving one recovery aside."""
        held: list[Held] = [{} for _ in range(self._layout.shards)]
        for hold in self._holds:
            if hold.stands_after(round) and hold.recovery.id != without:
                for member in hold.outcome.members:
                    if member.is_held:
                        held[member.shard][member.offset] = member
        return held

    def live_spans(self, shard: int, offset: int) -> list[Span]:
        """The positions at which an accepted action was live."""
        holds = self._holds_by_ref.get((shard, offset))
        if not holds:
            return [(offset + 1, OPEN)]
        held = [
            (hold.outcome.barriers[shard] + 1, undo.barriers[shard] if (undo := hold.recovery.undo) else OPEN)
            for hold in holds
        ]
        return spans.subtract([(offset + 1, OPEN)], spans.union(held))

    def taints(self, action: Action, round: int) -> dict[str, str]:
        """The recoveries standing after `round` on whose set the action depends directly, each with how."""
        found: dict[str, str] = {}
        for kind, target in links(action):
            for hold in self._holds_by_id.get(target, ()):
                if kind in LINKS[hold.recovery.first.reach] and hold.stands_after(round):
                    found.setdefault(hold.recovery.id, f"it depends on {target!r}")
        for read in action.reads:
            partition = read.partition or action.partition
            if partition not in self._exposed.partitions:
                continue
            shard, position = self._layout.shard_of(partition), position_of(read.at)
            for key, windows in self._exposed.matching(partition, read):
                for hold, seen in windows.items():
                    if (
                        position <= hold.outcome.barriers[shard]
                        and hold.stands_after(round)
                        and spans.find(seen, position)
                    ):
                        found.setdefault(hold.recovery.id, f"it read key {key!r} of {partition!r} before its repair")
        return found


class RefusedLinks:
    """Refused actions that depend on a recovery but are in no outcome yet. Dependence passes through them."""

    def __init__(self, recoveries: RecoveryIndex) -> None:
        self._recoveries = recoveries
        self._tainted_by: dict[str, dict[str, None]] = {}

    def add(self, action: str, recovery: str) -> None:
        self._tainted_by.setdefault(action, {})[recovery] = None

    def taints(self, action: Action, round: int) -> dict[str, str]:
        """As `RecoveryIndex.taints`, and through the refused actions too."""
        recoveries = self._recoveries
        found = recoveries.taints(action, round)
        if self._tainted_by:
            for kind, target in links(action):
                for recovery in self._tainted_by.get(target, ()):
                    if recoveries.stands(recovery, round) and kind in LINKS[recoveries.by_id[recovery].first.reach]:
                        found.setdefault(recovery, f"it depends on {target!r}")
        return found
