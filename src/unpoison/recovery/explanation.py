"""What helps an operator choose a reach: the sets at the others, the keys that spread most, and the prices."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import fmean

from msgspec import structs

from unpoison.core import prices
from unpoison.core.commands import Target
from unpoison.core.conversations import starts_turn
from unpoison.core.dependence import Closure
from unpoison.core.layout import KeyRef, Positions, RecordRef
from unpoison.core.plans import Explanation, Spread
from unpoison.core.prices import Input, WhatIf
from unpoison.core.progress import Progress
from unpoison.core.reach import LINKS, REACHES, Reach
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.runs import number_of
from unpoison.core.verdicts import Entry
from unpoison.history.store import Store
from unpoison.recovery import past
from unpoison.recovery.heal.estimate import Estimate, Estimator
from unpoison.recovery.rulings import Ruler, Rulings
from unpoison.recovery.user_units import conversation_entries, cut_off, is_in_conversation

_Sets = dict[Reach, dict[RecordRef, Entry]]
_SPREADING_KEYS = 3
_MEASURED_RECOVERIES = 20
_MOST_COST = 1e200
"""Agents record costs, and no sum of them may overflow."""


@dataclass(frozen=True)
class Costs:
    """The settings behind the prices, in whatever unit the actions' `cost` has."""

    failure: float
    step: float
    second: float
    failure_is_set: bool = False
    """Whether the user has said what poison that is left would cost, and so may be advised to leave some."""


@dataclass
class Explainer:
    store: Store
    recoveries: RecoveryIndex
    positions: Positions
    rulings: Rulings
    target: Target
    progress: Progress
    _threads: dict[str, list[Entry]] = field(default_factory=dict, init=False)

    def _closure(self, reach: Reach, *ignore: KeyRef) -> Closure:
        closure = Closure(
            self.store.lineage,
            self.recoveries,
            self.store.layout,
            self.positions,
            reach,
            ignore=[*self.target.ignore, *ignore],
            decide=Ruler(self.rulings),
        )
        closure.add(self.rulings.named)
        return closure

    def explain(self, chosen: Closure | None, costs: Costs, asked: WhatIf) -> Explanation:
        """`chosen` is the set at the target's own reach. Without it there are only counts and prices."""
        sets: dict[Reach, dict[RecordRef, Entry]] = {}
        estimates: dict[Reach, Estimate] = {}
        estimator = Estimator(self.store.lineage.entries(self.rulings.named, self.positions))
        for number, reach in enumerate(REACHES):
            self.progress("counting each reach", number, len(REACHES))
            closure = chosen if chosen and chosen.reach == reach else self._closure(reach)
            sets[reach] = _accepted(closure)
            entries = [self.recoveries.revised(entry, self.recoveries.round) for entry in closure.members.values()]
            estimates[reach] = estimator.of(entries, with_context="follows" in LINKS[reach])
        lost = {reach: members | self._cut_off(members) for reach, members in sets.items()}
        kept = [entry.action.id for ref, entry in sets["context"].items() if ref not in lost[self.target.reach]]
        return Explanation(
            counts={reach: len(members) for reach, members in sets.items()},
            carriers={reach: estimate.carriers for reach, estimate in estimates.items()},
            reruns={reach: len(estimate.reruns) for reach, estimate in estimates.items()},
            turns_lost={reach: sum(map(_opens_turn, members.values())) for reach, members in lost.items()},
            exposed=kept,
            spread=self._spread(chosen) if chosen else [],
            pricing=self._pricing(sets, lost, estimates["context"].reruns, costs, asked),
        )

    def _cut_off(self, members: dict[RecordRef, Entry]) -> dict[RecordRef, Entry]:
        """The live actions that threads lose when they go back, whether or not they are removed."""
        found, recoveries = dict[RecordRef, Entry](), self.recoveries
        removed = {entry.action.id for entry in members.values()}
        for partition in {entry.action.partition for entry in members.values() if number_of(entry.action)}:
            if partition not in self._threads:
                self._threads[partition] = conversation_entries(
                    self.store, partition, recoveries.horizon, self.positions
                )
            lost = cut_off(self._threads[partition], removed)
            found |= {one.ref: one for one in self._threads[partition] if one.action.id in lost}
        return {ref: entry for ref, entry in found.items() if not recoveries.is_held(ref, recoveries.round)}

    def _spread(self, closure: Closure) -> list[Spread]:
        """The tree of first causes says which keys to try. Leaving each out gives the true count."""
        below: Counter[RecordRef] = Counter()
        through: Counter[KeyRef] = Counter()
        for ref, cause in reversed(closure.causes.items()):
            below[ref] += 1
            if cause.source:
                below[cause.source] += below[ref]
            if cause.key_ref:
                through[cause.key_ref] += below[ref]
        total, spread = len(_accepted(closure)), []
        for number, (key_ref, _) in enumerate(through.most_common(_SPREADING_KEYS)):
            self.progress("weighing keys", number, _SPREADING_KEYS)
            if spared := total - len(_accepted(self._closure(closure.reach, key_ref))):
                spread.append(Spread(*key_ref, spared))
        return sorted(spread, key=lambda key: -key.steps)

    def _pricing(self, sets: _Sets, lost: _Sets, reruns: list[Entry], costs: Costs, asked: WhatIf) -> prices.Pricing:
        objects, recoveries = self.store.objects, self.recoveries
        failed = past.failures(objects, recoveries)
        # One that was undone and never widened was a false alarm, which says nothing of its reach.
        counted = [found for found in past.ordered(recoveries) if found.undo is None or found.id in failed]
        risks = prices.risks([(found.first.reach, found.id in failed) for found in counted])
        timed = [one for one in past.history(objects, recoveries, _MEASURED_RECOVERIES) if one.seconds and one.removed]
        seconds = sum(one.seconds or 0 for one in timed) / sum(one.removed for one in timed) if timed else None
        failure = Input(costs.failure, "UNPOISON_FAILURE_COST")
        listed = [
            prices.priced(
                reach,
                [Input(len(members), "counted"), _step_cost(members.values(), seconds, costs), risks[reach], failure],
                asked,
            )
            for reach, members in lost.items()
        ]
        may_leave = costs.failure_is_set or asked.failure_cost is not None
        leaving = [] if may_leave else [reach for reach in REACHES if sets["context"].keys() - sets[reach].keys()]
        pricing = prices.choose(listed, in_conversation=self._in_conversation(sets["context"]), leaving=leaving)
        inputs = [Input(len(reruns), "estimated"), _step_cost(reruns, seconds, costs), risks["context"], failure]
        return structs.replace(pricing, heal=prices.priced("context", inputs, WhatIf(failure_cost=asked.failure_cost)))

    def _in_conversation(self, context: dict[RecordRef, Entry]) -> bool:
        """Whether a later step has the poison itself in its context, or it is stored among a chat's messages."""
        poison = [context[ref].action for ref in self.rulings.named if ref in context]
        followed = {entry.action.follows for entry in context.values()}
        return any(action.id in followed or "messages" in action.touched() for action in poison)


def _opens_turn(entry: Entry) -> bool:
    return starts_turn(entry.action) and is_in_conversation(entry.action)


def _accepted(closure: Closure) -> dict[RecordRef, Entry]:
    return {ref: entry for ref, entry in closure.members.items() if entry.is_step}


def _step_cost(entries: Collection[Entry], seconds: float | None, costs: Costs) -> Input:
    recorded = [min(max(cost, -_MOST_COST), _MOST_COST) for entry in entries if (cost := entry.action.cost) is not None]
    if recorded:
        each, source = max(fmean(recorded), 0), f"mean recorded cost of {len(recorded)} of {len(entries)} steps"
    else:
        each, source = costs.step, "UNPOISON_STEP_COST, as no step has a recorded cost"
    if seconds is None:
        return Input(each, source)
    return Input(
        each + seconds * costs.second, f"{source}, plus {seconds:.2g} s a step, as measured, at UNPOISON_SECOND_COST"
    )
