"""Visits the exposed actions, causes first, and follows each only as far as its result changes."""

from collections import Counter, defaultdict
from functools import partial
from typing import Any

from unpoison.core import fold
from unpoison.core.dependence import Closure
from unpoison.core.layout import RecordRef
from unpoison.core.progress import Progress
from unpoison.core.revisions import Amendment, Revision
from unpoison.core.rounds import Member
from unpoison.core.verdicts import Entry
from unpoison.history.positions import strides
from unpoison.recovery.heal.agenda import Agenda
from unpoison.recovery.heal.cautions import cautions
from unpoison.recovery.heal.evidence import inputs_of
from unpoison.recovery.heal.rehearsals import Rehearsals
from unpoison.recovery.heal.request import HealRequest
from unpoison.recovery.heal.rules import Decision, Rules
from unpoison.recovery.heal.scene import Past
from unpoison.recovery.rulings import Rulings

_MOST_CHANGES = 6
"""A step whose decision has changed this often does not settle."""
_CATCH_UPS = 5
_LOOK_AHEAD = 4
"""For each worker."""


class Healer:
    """One pass is enough, unless a decision changes what an earlier one rested on. Then all are checked again."""

    def __init__(
        self,
        past: Past,
        request: HealRequest,
        rules: Rules,
        rehearsals: Rehearsals,
        named: list[RecordRef],
        progress: Progress,
    ) -> None:
        self._past, self._request, self._rules, self._rehearsals = past, request, rules, rehearsals
        self._named, self._progress = named, progress
        self._decisions: dict[RecordRef, Decision] = {}
        self._unsettled: set[RecordRef] = set()
        self._changes: Counter[RecordRef] = Counter()
        self._users: dict[str, dict[RecordRef, list[Any]]] = defaultdict(dict)
        """For each tool call and effect, the steps whose rehearsals made it again."""

    def run(self) -> Rulings:
        while True:
            closure = self._visit_all()
            self._rehearsals.finish()
            for ref in [ref for ref in self._decisions if ref not in closure.exposed]:
                self._forget(self._decisions.pop(ref))
            if all(self._still_holds(decision, closure) for decision in list(self._decisions.values())):
                return self._rulings(closure)

    def _visit_all(self) -> Closure:
        past, target = self._past, self._request.target
        store, pages = past.store, past.pages
        closure = Closure(
            store.lineage,
            past.recoveries,
            store.layout,
            pages.positions,
            target.reach,
            ignore=target.ignore,
            decide=None,
        )
        agenda = Agenda(past)
        self._progress("finding what is exposed", 0, 0)
        agenda.add(closure.add(self._named))
        # Agents work on. Whatever they add after the last look has nobody to vouch for it, and is removed.
        for _ in range(_CATCH_UPS):
            self._visit(closure, agenda)
            for start, end in strides(pages.positions, tuple(map(max, pages.positions, store.catch_up()))):
                gap, pages.positions = store.lineage.between(start, end), end
                past.healed.advance(gap)
                past.unhealed.advance(gap)
                agenda.add(closure.advance(end, gap))
            if not agenda:
                break
        self._visit(closure, agenda)
        return closure

    def _visit(self, closure: Closure, agenda: Agenda) -> None:
        parts: dict[RecordRef, list[Entry]] = defaultdict(list)
        while agenda or parts:
            self._progress("healing", len(closure.members) + len(closure.revisions), len(closure.exposed))
            if not agenda:
                entries = parts.popitem()[1]  # Their step is not exposed itself.
            elif (step := self._step_of(entry := agenda.take())) and not _is_resolved(closure, step.ref):
                parts[step.ref].append(entry)
                continue
            else:
                entries = [entry, *parts.pop(entry.ref, ())]
            for entry in entries:
                decision = self._decide(entry, closure, agenda)
                self._adopt(decision)
                agenda.add(closure.resolve(entry, decision.revision))

    def _step_of(self, entry: Entry) -> Entry | None:
        """The step that a tool call, an effect or a request for approval goes with, if that was published."""
        if not _is_part(entry) or self._rules.outright(entry):
            return None
        step = self._past.find(entry.action.part_of or "", entry)
        return step if step and step.is_step else None

    def _decide(self, entry: Entry, closure: Closure, agenda: Agenda) -> Decision:
        rules, earlier = self._rules, self._decisions.get(entry.ref)
        if self._changes[entry.ref] >= _MOST_CHANGES:
            self._unsettled.add(entry.ref)
            return Decision(entry, reason="it does not settle: its result keeps changing what it reads")
        if decision := rules.outright(entry):
            return earlier if earlier and earlier.revision == decision.revision else decision
        if _is_part(entry):
            return self._decide_part(entry)
        if not rules.is_rehearsed(entry):
            return rules.judged(entry, closure.exposed, earlier)
        rehearsal = self._rehearsals.result(self._past, entry, partial(self._look_ahead, entry, agenda))
        return earlier if earlier and earlier.rehearsal is rehearsal else rules.rehearsed(entry, rehearsal)

    def _decide_part(self, entry: Entry) -> Decision:
        action, step = entry.action, self._step_of(entry)
        decided = self._decisions.get(step.ref) if step else None
        revision = decided.revision if decided else None
        if made := self._users.get(action.id):
            before, results = self._past.healed.before(entry), [one for result in made.values() for one in result]
            if results and revision and revision.amendment and not fold.same(before.output, results[0]):
                return Decision(
                    entry, Revision.of(entry, "rerun", amendment=Amendment.of(action, before, (), results[0]))
                )
            if revision or action.effect:
                return Decision(entry, Revision.of(entry, "rerun"))
        if step and self._past.healed.after(step):
            # An amended step has only the calls and the effects that it made again.
            dropped = decided and decided.rehearsal and (action.effect or action.is_tool_call)
            if not (dropped and revision and revision.amendment):
                return Decision(entry, Revision.of(entry, revision.grounds if revision else "rerun"))
            return Decision(entry, reason="its step no longer makes this call")
        return Decision(entry, reason="its step is removed, or never ended")

    def _look_ahead(self, current: Entry, agenda: Agenda) -> None:
        past, rehearsals = self._past, self._rehearsals
        for entry in agenda.upcoming(_LOOK_AHEAD * self._request.workers) if rehearsals.has_room() else ():
            if (
                not rehearsals.is_started(entry)
                and self._rules.outright(entry) is None
                and self._rules.is_rehearsed(entry)
                and self._own_calls_are_decided(entry)
                and agenda.is_independent(entry, current)
                and rehearsals.saved(past, entry) is None
            ):
                rehearsals.start(past, entry)
                if not rehearsals.has_room():
                    return

    def _own_calls_are_decided(self, entry: Entry) -> bool:
        """A step's other parts wait for it, but it must wait for the correction of one that is poison."""
        parts = (self._past.find(one, entry) for one in entry.action.parents if one.startswith(f"{entry.action.id}/"))
        return all(part.ref in self._decisions for part in parts if part and self._past.healed.is_named(part.ref))

    def _adopt(self, decision: Decision) -> None:
        entry, revision = decision.entry, decision.revision
        earlier = self._decisions.get(entry.ref)
        if earlier and (earlier.revision, earlier.rehearsal, earlier.judged) == (
            revision,
            decision.rehearsal,
            decision.judged,
        ):
            self._decisions[entry.ref] = decision
            return
        self._changes[entry.ref] += 1
        self._decisions[entry.ref] = decision
        for part in earlier.rehearsal.parts if earlier and earlier.rehearsal else ():
            self._users[part].pop(entry.ref, None)
        for part, result in decision.rehearsal.parts.items() if decision.rehearsal else ():
            self._users[part][entry.ref] = result
        member = Member.of(entry)
        self._past.healed.edit(
            entry, (revision if revision.amendment else None) if revision else member if entry.accepted else None
        )
        self._rules.note(entry)

    def _forget(self, decision: Decision) -> None:
        """The action is no longer exposed. An effect that it had used from the start is still in use."""
        entry = decision.entry
        for part in decision.rehearsal.parts if decision.rehearsal else ():
            if part not in entry.action.parents:
                self._users[part].pop(entry.ref, None)
        self._past.healed.edit(entry, None)
        self._rules.note(entry)

    def _still_holds(self, decision: Decision, closure: Closure) -> bool:
        entry, rules = decision.entry, self._rules
        if entry.ref in self._unsettled or rules.outright(entry):
            return True
        if _is_part(entry):
            return self._decide_part(entry).revision == decision.revision
        if rules.is_rehearsed(entry):
            return decision.rehearsal is not None and self._past.still_holds(entry, dict(decision.rehearsal.asked))
        if decision.judged is not None:
            return inputs_of(self._past, entry, closure.exposed)[0] == decision.judged
        return decision.rehearsal is None

    def _rulings(self, closure: Closure) -> Rulings:
        decisions = self._decisions.values()
        return Rulings(
            named=self._named,
            revisions=list(closure.revisions.values()),
            round=self._past.recoveries.round,
            rehearsed=sum(one.rehearsal is not None for one in decisions),
            reasons={one.entry.action.id: one.reason for one in decisions if one.entry.is_step and not one.revision},
            warnings=list(cautions(self._past, self._rules, decisions)),
        )


def _is_part(entry: Entry) -> bool:
    return entry.action.is_tool_call or (entry.action.part_of is not None and not entry.is_step)


def _is_resolved(closure: Closure, ref: RecordRef) -> bool:
    return ref in closure.members or ref in closure.revisions
