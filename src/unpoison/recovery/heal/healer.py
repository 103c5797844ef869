"""Visits the exposed actions, causes first, and follows each only as far as its result changes."""

from collections import Counter, defaultdict
from functools import partial

from unpoison.core.conversations import MESSAGES
from unpoison.core.dependence import Cause, Closure
from unpoison.core.layout import RecordRef
from unpoison.core.progress import Progress
from unpoison.core.rounds import Member
from unpoison.core.verdicts import Entry
from unpoison.history.positions import strides
from unpoison.recovery.heal.agenda import Agenda
from unpoison.recovery.heal.awaiting import AwaitingRedo
from unpoison.recovery.heal.cautions import cautions, tools_needed
from unpoison.recovery.heal.conversations import Conversations
from unpoison.recovery.heal.evidence import inputs_of
from unpoison.recovery.heal.parts import Parts, is_part
from unpoison.recovery.heal.past import Past
from unpoison.recovery.heal.rehearsals import Job, Rehearsals, StepJob
from unpoison.recovery.heal.request import HealRequest
from unpoison.recovery.heal.rules import Decision, Rules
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
        conversations: Conversations,
        named: list[RecordRef],
        progress: Progress,
    ) -> None:
        self._past, self._request, self._rules, self._rehearsals = past, request, rules, rehearsals
        self._named, self._progress = named, progress
        self._decisions: dict[RecordRef, Decision] = {}
        self._unsettled: set[RecordRef] = set()
        self._changes: Counter[RecordRef] = Counter()
        self._conversations, self._parts = conversations, Parts(past, request, rules, self._decisions)
        self._drawn_in: dict[RecordRef, Cause] = {}
        self._awaiting = AwaitingRedo(past)

    def run(self) -> Rulings:
        while True:
            changes, closure = self._changes.total(), self._visit_all()
            self._rehearsals.finish()
            for ref in [ref for ref in self._decisions if ref not in closure.exposed]:
                self._forget(self._decisions.pop(ref))
            self._conversations.begin_pass(closure)
            stale = next((one for one in list(self._decisions.values()) if not self._still_holds(one, closure)), None)
            if stale is None:
                return self._rulings(closure)
            # The next pass may come to the same decision again, and must not do so for ever.
            self._changes[stale.entry.ref] += self._changes.total() == changes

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
        self._conversations.begin_pass(closure)
        self._drawn_in = {}
        named = closure.add(self._named)
        agenda.add(named)
        # A rehearsal may come to a call or a write of its own that is poison, before that has had its turn.
        for entry in named:
            if entry.ref not in self._decisions and (decision := self._rules.outright(entry)):
                self._adopt(decision)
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
            elif (step := self._parts.step_of(entry := agenda.take())) and not _is_resolved(closure, step.ref):
                parts[step.ref].append(entry)
                continue
            else:
                entries = [entry, *parts.pop(entry.ref, ())]
            for entry in entries:
                decision = self._decide(entry, closure, agenda)
                self._adopt(decision)
                agenda.add(closure.resolve(entry, decision.revision))
                self._draw_in(self._drawn_in_by(decision), closure, agenda)
            if not agenda and not parts:
                self._draw_in(self._conversations.readers(), closure, agenda)

    def _draw_in(self, causes: dict[RecordRef, Cause], closure: Closure, agenda: Agenda) -> None:
        new = {ref: cause for ref, cause in causes.items() if ref not in closure.exposed}
        self._drawn_in |= new
        agenda.add(closure.draw_in(new))

    def _drawn_in_by(self, decision: Decision) -> dict[RecordRef, Cause]:
        entry, action = decision.entry, decision.entry.action
        if conversation := self._conversations.of(entry):
            return self._conversations.drawn_in(entry, conversation)
        if decision.revision or action.kind != "tool_result" or MESSAGES not in action.touched():
            return {}
        calls = filter(None, (self._past.find(parent, entry) for parent in action.parents))
        return {call.ref: Cause("turn", entry.ref) for call in calls if call.action.kind == "tool_call"}

    def _decide(self, entry: Entry, closure: Closure, agenda: Agenda) -> Decision:
        rules, earlier = self._rules, self._decisions.get(entry.ref)
        if self._changes[entry.ref] >= _MOST_CHANGES:
            self._unsettled.add(entry.ref)
            return Decision(entry, reason="it does not settle: its result keeps changing what it reads")
        look_ahead = partial(self._look_ahead, entry, agenda)
        if not is_part(entry) and (conversation := self._conversations.of(entry)):
            conversation.reopen(entry)
            return self._conversations.decide(entry, conversation, earlier, look_ahead)
        if (decision := rules.outright(entry)) and not self._parts.may_be_rewritten(entry):
            return earlier if earlier and earlier.revision == decision.revision else decision
        if is_part(entry):
            return self._parts.decide(entry, closure.exposed)
        if not rules.is_rehearsed(entry):
            return rules.judged(entry, closure.exposed, earlier)
        rehearsal = self._rehearsals.result(StepJob(entry, self._past, self._request), look_ahead)
        lacks = self._awaiting.lacked_by(entry, rehearsal)
        is_known = earlier and earlier.rehearsal is rehearsal and earlier.lacks == lacks
        return earlier if earlier and is_known else rules.rehearsed(entry, rehearsal, lacks)

    def _look_ahead(self, current: Entry, agenda: Agenda) -> None:
        rehearsals, rules = self._rehearsals, self._rules
        for entry in agenda.upcoming(_LOOK_AHEAD * self._request.workers, current) if rehearsals.has_room() else ():
            job: Job | None = self._conversations.job_ahead(entry, current, agenda)
            if (
                not rehearsals.is_started(entry)
                and rules.outright(entry) is None
                and rules.is_rehearsed(entry)
                and agenda.is_independent(entry, current)
            ):
                job = StepJob(entry, self._past, self._request)
            if job and rehearsals.saved(job) is None:
                rehearsals.start(job)
                if not rehearsals.has_room():
                    return

    def _adopt(self, decision: Decision) -> None:
        entry, revision = decision.entry, decision.revision
        earlier = self._decisions.get(entry.ref)
        self._awaiting.note(entry, awaits=decision.awaits_redo)
        if earlier and (earlier.revision, earlier.rehearsal, earlier.judged) == (
            revision,
            decision.rehearsal,
            decision.judged,
        ):
            self._decisions[entry.ref] = decision
            return
        self._changes[entry.ref] += 1
        self._decisions[entry.ref] = decision
        self._parts.note(decision, earlier)
        member = Member.of(entry)
        self._past.healed.edit(
            entry, (revision if revision.amendment else None) if revision else member if entry.accepted else None
        )
        self._rules.note(entry)

    def _forget(self, decision: Decision) -> None:
        """The action is no longer exposed."""
        entry = decision.entry
        self._parts.forget(decision)
        self._awaiting.note(entry, awaits=False)
        self._past.healed.edit(entry, None)
        self._rules.note(entry)

    def _still_holds(self, decision: Decision, closure: Closure) -> bool:
        entry, rules = decision.entry, self._rules
        if entry.ref in self._unsettled:
            return True
        if not is_part(entry) and (conversation := self._conversations.of(entry)):
            now = self._conversations.decide(entry, conversation, decision, lambda: None)
            return now.revision == decision.revision and now.rehearsal == decision.rehearsal
        if rules.outright(entry) and not self._parts.may_be_rewritten(entry):
            return True
        if is_part(entry):
            return self._parts.decide(entry, closure.exposed).revision == decision.revision
        if rules.is_rehearsed(entry):
            return (
                decision.rehearsal is not None
                and self._past.still_holds(entry, dict(decision.rehearsal.asked))
                and self._awaiting.lacked_by(entry, decision.rehearsal) == decision.lacks
            )
        if decision.revision and rules.goes_with_another(entry):
            return False
        if decision.judged is not None:
            return inputs_of(self._past, entry, closure.exposed)[0] == decision.judged
        return decision.rehearsal is None

    def _rulings(self, closure: Closure) -> Rulings:
        decisions = self._decisions.values()
        return Rulings(
            named=self._named,
            revisions=list(closure.revisions.values()),
            round=self._past.recoveries.round,
            drawn_in=list(self._drawn_in.items()),
            rehearsed=len({id(one.rehearsal) for one in decisions if one.rehearsal}),
            tools_needed=tools_needed(decisions),
            reasons={one.entry.action.id: one.reason for one in decisions if one.entry.is_step and not one.revision},
            warnings=[*cautions(self._past, self._rules, decisions), *self._conversations.cautions()],
        )


def _is_resolved(closure: Closure, ref: RecordRef) -> bool:
    return ref in closure.members or ref in closure.revisions
