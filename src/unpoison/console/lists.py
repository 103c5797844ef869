"""Lists for the page, a few rows at a time. Values go as text, since a browser rounds large integers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from unpoison.core.effects import EffectRecord
from unpoison.core.plans import Change, ConversationChange, Plan
from unpoison.history.round_store import RoundStore
from unpoison.records import approvals
from unpoison.recovery.operator import Operator

T = TypeVar("T")
Fields = dict[str, Any]

_ROWS = 20
_STATES = ("quarantined", "open", "recovered", "dismissed")


@dataclass(frozen=True)
class Wording:
    """The command line's way to show values, which the page shares."""

    value: Callable[[Any], str]
    diff: Callable[[Change, bool], list[str]]
    """The lines of a change. They are cut short unless the flag asks for all."""
    argument: Callable[[str], str]
    """Text as one argument of a command that is to be pasted into a shell."""
    grounds: Callable[[Plan, bool], dict[str, list[str]]]
    """The kept actions, or with the flag the amended ones, under the words for what vouches for them."""
    turns: Callable[[ConversationChange], str]


class Query(Struct, forbid_unknown_fields=True):
    text: str = ""
    page: int = 0
    box: int | None = None

    def of(self, items: Sequence[T], words: Callable[[T], Sequence[str | None]], row: Callable[[T], Any]) -> Fields:
        if text := self.text.casefold():
            items = [item for item in items if any(text in word.casefold() for word in words(item) if word)]
        start = max(min(self.page, (len(items) - 1) // _ROWS), 0) * _ROWS
        rows = [row(item) for item in items[start : start + _ROWS]]
        return {"rows": rows, "start": start, "size": _ROWS, "total": len(items)}


@dataclass(frozen=True)
class Lists:
    operator: Operator
    wording: Wording

    def findings(self, query: Query) -> Fields:
        """Those that wait come first, and of them the surest, then the newest."""
        cases = self.operator.findings()[::-1]
        cases.sort(key=lambda case: (_STATES.index(case.state), -case.finding.score))
        recoveries = RoundStore(self.operator.store).refresh()
        return {"waiting": sum(case.state in _STATES[:2] for case in cases)} | query.of(
            [case.fields() for case in cases],
            lambda case: [case[name] for name in ("id", "action", "partition", "agent", "check", "reason", "state")],
            lambda case: case | {"amended_by": recoveries.revisers((case["shard"], case["offset"]), amending=True)},
        )

    def requests(self, query: Query) -> Fields:
        return query.of(self.operator.requests(), lambda one: (one.id, one.agent, one.name), self._request)

    def _request(self, request: approvals.Request) -> Fields:
        return asdict(request) | {
            "input": None if request.input is None else self.wording.value(request.input),
            "changes": [self.change(change, whole=True) for change in request.changes],
            "findings": self.operator.held_by(request),
        }

    def recoveries(self, query: Query) -> Fields:
        return query.of(
            self.operator.history()[::-1],
            lambda past: (past.id, past.by, past.why, *past.named),
            lambda past: asdict(past) | {"named": past.named[:3]},
        )

    def of_plan(self, name: str, plan: Plan, boxes: Sequence[int], query: Query) -> Fields:
        if name == "steps":
            steps = [step for step, box in zip(plan.steps, boxes, strict=True) if query.box in (None, box)]
            return query.of(
                steps,
                lambda step: (step.id, step.agent, step.partition, step.name),
                lambda step: asdict(step) | {"reason": plan.reasons.get(step.id)},
            )
        if name in ("amended", "kept") and plan.grounds:
            groups = self.wording.grounds(plan, name == "amended")
            return query.of([(one, words) for words, ids in groups.items() for one in ids], tuple, list)
        if name == "changes":
            return query.of(
                range(len(plan.changes)),
                lambda number: (plan.changes[number].partition, plan.changes[number].key),
                lambda number: self.change(plan.changes[number]) | {"number": number},
            )
        if name == "conversations":
            return query.of(
                sorted(plan.conversations, key=lambda change: -change.turns_lost),
                lambda change: (change.thread, *change.said_lost),
                lambda change: [change.thread, self.wording.turns(change), change.said_lost[:_ROWS]],
            )
        if name == "answers":
            return query.of(
                [(change.thread, answer) for change in plan.conversations for answer in change.answers],
                lambda told: (told[0], told[1].question, told[1].before, told[1].after),
                lambda told: asdict(told[1]) | {"thread": told[0]},
            )
        if name == "items":
            changes = [Change(".".join(one.namespace), one.key, one.before, one.after) for one in plan.items]
            return query.of(changes, lambda change: (change.partition, change.key), self.change)
        if name == "effects":
            return query.of(plan.effects, lambda record: (record.key, record.name, record.agent), self._effect)
        return query.of(getattr(plan, name), lambda identity: (identity,), str)

    def change(self, change: Change, whole: bool = False) -> Fields:
        return {"partition": change.partition, "key": change.key, "lines": self.wording.diff(change, whole)}

    def _effect(self, planned: EffectRecord) -> Fields:
        """As it stands now, so that the page follows its compensation."""
        record = self.operator.effect_now(planned)
        return asdict(record) | {"input": self.wording.value(record.input), "output": None}
