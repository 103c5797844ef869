"""The decision on one exposed action. The first rule that applies decides."""

from collections.abc import Callable, Container
from dataclasses import dataclass

import msgspec

from unpoison.core.action import Action, Op
from unpoison.core.errors import Refused
from unpoison.core.layout import RecordRef
from unpoison.core.revisions import Amendment, Revision
from unpoison.core.values import from_plain
from unpoison.core.verdicts import Entry
from unpoison.history import sealed
from unpoison.recovery.heal.evidence import given_out, inputs_of, work_of
from unpoison.recovery.heal.rehearsals import Rehearsal, Savings
from unpoison.recovery.heal.request import HealRequest
from unpoison.recovery.heal.scene import Past
from unpoison.recovery.judges.evidence import ChangedInput, Evidence, Work
from unpoison.recovery.judges.trace import traces


@dataclass
class Decision:
    entry: Entry
    revision: Revision | None = None
    """None removes the action."""
    reason: str = ""
    rehearsal: Rehearsal | None = None
    judged: list[ChangedInput] | None = None
    """What had changed among its inputs when a judge decided."""


class Rules:
    def __init__(self, past: Past, request: HealRequest, savings: Savings, kept: Container[RecordRef]) -> None:
        self._past, self._request, self._savings, self._kept = past, request, savings, kept
        self._corrections = [from_plain(value) for value in request.correct.values()]
        self._edited: dict[RecordRef, Work] = {}

    def note(self, entry: Entry) -> None:
        """After a decision on an action has been made or taken back."""
        if entry.is_step and self._past.healed.is_edited(entry.ref):
            if self._request.judge and entry.ref not in self._edited:
                self._edited[entry.ref] = work_of(self._past.healed.before(entry))
        else:
            self._edited.pop(entry.ref, None)

    def outright(self, entry: Entry) -> Decision | None:
        """The decision, if it takes neither a rehearsal nor a judge."""
        past, action = self._past, entry.action
        if past.healed.is_named(entry.ref):
            if action.id not in self._request.correct:
                return Decision(entry, reason="it is poison, and was given no correction")
            return None if self.is_rehearsed(entry) else self._corrected(entry)
        if not entry.accepted or past.recoveries.is_held(entry.ref, past.recoveries.round):
            return Decision(entry, reason="another recovery holds it out already")
        if entry.ref in self._kept:
            return Decision(entry, Revision.of(entry, "operator"))
        if action.is_from_a_person:
            return Decision(entry, Revision.of(entry, "person"))
        return None

    def is_rehearsed(self, entry: Entry) -> bool:
        action = entry.action
        if not entry.is_step or action.is_tool_call or not self._request.performer.has_handler(action):
            return False
        if self._past.healed.is_named(entry.ref):
            return self._request.rerun or not takes_correction(action)
        return self._request.rerun and self._stale_parent(entry) is None

    def _corrected(self, entry: Entry) -> Decision:
        before, value = self._past.healed.before(entry), self._request.correct[entry.action.id]
        ops = [Op(op.op, op.key, value) for op in before.ops]
        output = None if ops and before.output is None else value
        return Decision(
            entry, Revision.of(entry, "operator", amendment=Amendment.of(entry.action, before, ops, output))
        )

    def _stale_parent(self, entry: Entry) -> str | None:
        """A rehearsal gets the recorded input. If that came from a parent that is repaired, it would repeat the poison."""
        past, action = self._past, entry.action
        if action.input is None:
            return None
        parents = (past.find(parent, entry) for parent in action.parents)
        changed = [one for one in parents if one and past.healed.is_edited(one.ref) and one.action.part_of != action.id]
        marks = traces([action.input]) if changed else frozenset()
        return next((one.action.id for one in changed if marks & self.withdrawn(one)), None)

    def withdrawn(self, entry: Entry) -> frozenset[str]:
        """The numbers, ids and phrases that an action gave out, and no longer does."""
        before, after = self._past.healed.before(entry), self._past.healed.after(entry)
        return traces(given_out(before)) - traces([before.input, *(given_out(after) if after else ())])

    def rehearsed(self, entry: Entry, rehearsal: Rehearsal) -> Decision:
        named, before = self._past.healed.is_named(entry.ref), self._past.healed.before(entry)
        if named and rehearsal.raised:
            raise Refused(
                f"the poison {before.id!r} was not corrected, since {rehearsal.obstacle}; nothing was changed."
            )
        if rehearsal.obstacle:
            return Decision(entry, None, rehearsal.obstacle, rehearsal)
        amendment: Amendment | None = Amendment.of(entry.action, before, rehearsal.ops, rehearsal.output)
        if amendment and not named and not self._drops_effects(entry, rehearsal):
            after = msgspec.structs.replace(before, ops=rehearsal.ops, output=rehearsal.output)
            same = self._request.same
            if not (amendment.changed_keys or amendment.changed_output) or (
                same and same(work_of(before), work_of(after))
            ):
                amendment = None
        revision = Revision.of(entry, "rerun", amendment=amendment, reads=rehearsal.reads, parents=rehearsal.parents)
        return Decision(entry, revision, rehearsal=rehearsal)

    def _drops_effects(self, entry: Entry, rehearsal: Rehearsal) -> bool:
        """Then the step differs, whatever it writes."""
        past, action = self._past, entry.action
        others = (past.find(parent, entry) for parent in action.parents if parent not in rehearsal.parts)
        return any(
            one
            and one.action.part_of == action.id
            and one.action.effect
            and not past.recoveries.holders(one.ref)
            and past.happened(one.action)
            for one in others
        )

    def judged(self, entry: Entry, exposed: Container[RecordRef], earlier: Decision | None) -> Decision:
        """For an action that is not rehearsed."""
        past, judge = self._past, self._request.judge
        if judge is None or not entry.is_step:
            return Decision(entry, reason=self._why_not_rehearsed(entry))
        changed, known = inputs_of(past, entry, exposed)
        if earlier and earlier.judged == changed:
            return earlier
        poison = [work for ref, work in self._edited.items() if past.healed.is_named(ref)]
        removed = [work for ref, work in self._edited.items() if ref != entry.ref and not past.healed.is_named(ref)]
        evidence = Evidence(work_of(past.healed.before(entry)), poison, removed, changed, known + self._corrections)
        keep = self._verdict(judge, evidence)
        return Decision(
            entry, Revision.of(entry, "judge") if keep else None, "the judge did not keep it", judged=changed
        )

    def _verdict(self, judge: Callable[[Evidence], bool], evidence: Evidence) -> bool:
        if self._request.judge_name is None:
            return bool(judge(evidence))
        name = sealed.digest(repr((self._request.judge_name, evidence.action.id, evidence.changed)).encode())
        if name not in self._savings.verdicts:
            self._savings.verdicts[name] = judge(evidence)
            self._savings.save(verdicts={name: self._savings.verdicts[name]})
        return self._savings.verdicts[name]

    def _why_not_rehearsed(self, entry: Entry) -> str:
        if not self._request.rerun:
            return "nothing is run again, and there is no judge"
        if self._request.performer.has_handler(entry.action) and (parent := self._stale_parent(entry)):
            return f"its recorded input holds content of {parent!r} that is repaired, so a rehearsal would repeat it"
        return "it has no handler, and there is no judge"


def takes_correction(action: Action) -> bool:
    """Whether there is one place for a correction, with no handler to ask."""
    return len(action.ops) <= 1 and all(op.op != "delete" for op in action.ops)
