"""What the page can ask for. Only `_order` changes anything, and it does so through the admin topic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from unpoison.console.jobs import Jobs
from unpoison.console.lists import Fields, Lists, Query, Wording
from unpoison.console.spread import Spread
from unpoison.core.commands import AnswerRequest, Dismiss, Recover, Target, Undo, build, decode_command
from unpoison.core.errors import Refused
from unpoison.core.plans import Plan, Report
from unpoison.core.progress import Progress
from unpoison.core.reach import Reach
from unpoison.recovery.operator import Operator

T = TypeVar("T")

_POLL_SECONDS = 0.25
_WARNINGS = 20
_LISTS = ("steps", "restored", "amended", "kept", "left", "conversations", "items", "changes", "effects")
"""Those of a plan that the page can leaf through."""


class _Poison(Struct, forbid_unknown_fields=True):
    action: str
    partition: str | None = None
    reach: Reach | None = None
    """By default, the recommended one."""
    priced: bool = False
    """The page has the prices already, and only changes the reach."""


class _Past(Struct, forbid_unknown_fields=True):
    recovery: str


@dataclass
class _Result:
    summary: Fields
    plan: Plan | None = None
    boxes: tuple[int, ...] = ()


def _shown(plan: Plan, **more: Any) -> _Result:
    spread = Spread(plan.steps)
    summary = {
        "reach": plan.reach,
        "removed": len(plan.removed),
        **{name: len(getattr(plan, name)) for name in _LISTS},
        "rehearsed": plan.rehearsed,
        "answers": sum(len(change.answers) for change in plan.conversations),
        "turns_lost": sum(change.turns_lost for change in plan.conversations),
        "irreversible": sum(not record.reversible for record in plan.effects),
        "warnings": plan.warnings[:_WARNINGS],
        "spread": spread.drawing(),
    }
    if isinstance(plan, Report):
        summary |= {name: getattr(plan, name) for name in ("recovery", "strategy", "seconds", "pause_seconds")}
    return _Result(summary | more, plan, tuple(spread.boxes))


def _parsed(fields: Fields, kind: type[T]) -> T:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refused(f"the request is malformed: {error}.") from None


class Api:
    def __init__(self, operator: Operator, wording: Wording, name: str) -> None:
        self._operator, self._name = operator, name
        self._lists, self._jobs = Lists(operator, wording), Jobs[_Result]()

    def answer(self, method: str, path: list[str], fields: Fields) -> Fields | None:
        """None if there is no such thing to ask."""
        with self._jobs.visit():
            return self._get(path, _parsed(fields, Query)) if method == "GET" else self._post(path, fields)

    def close(self) -> None:
        self._jobs.close()

    def _get(self, path: list[str], query: Query) -> Fields | None:
        match path:
            case ["swarm"]:
                return {"name": self._name}
            case ["findings"]:
                return self._lists.findings(query)
            case ["requests"]:
                return self._lists.requests(query)
            case ["recoveries"]:
                return self._lists.recoveries(query)
            case ["jobs", identity]:
                job = self._jobs.get(identity, _POLL_SECONDS)
                if not job.ended:
                    return {"progress": job.progress}
                return {"result": job.result.summary} if job.result else {"error": job.error}
            case ["jobs", identity, name] if name in (*_LISTS, "answers"):
                if (result := self._jobs.get(identity).result) and result.plan:
                    return self._lists.of_plan(name, result.plan, result.boxes, query)
            case ["jobs", identity, "changes", number] if number.isdecimal() and len(number) < 10:
                if (
                    (result := self._jobs.get(identity).result)
                    and result.plan
                    and int(number) < len(result.plan.changes)
                ):
                    return self._lists.change(result.plan.changes[int(number)], whole=True)
        return None

    def _post(self, path: list[str], fields: Fields) -> Fields | None:
        match path:
            case ["plan"]:
                poison = _parsed(fields, _Poison)
                return self._start(lambda progress: self._plan(poison, progress))
            case ["plan-undo"]:
                recovery = _parsed(fields, _Past).recovery
                return self._start(lambda progress: _shown(self._operator.plan_undo(recovery, progress)))
            case ["report"]:
                recovery = _parsed(fields, _Past).recovery
                return self._start(lambda _: self._report(recovery))
            case ["command"]:
                return self._order(fields)
        return None

    def _start(self, work: Callable[[Progress], _Result]) -> Fields:
        return {"job": self._jobs.start(work)}

    def _plan(self, poison: _Poison, progress: Progress) -> _Result:
        target = build(Target, actions=[poison.action], partition=poison.partition)
        reach, choices = poison.reach, None
        if reach is None or not poison.priced:
            weighed = self._operator.weigh(target, progress)
            reach = reach or weighed.pricing.choice
            choices = {
                name: getattr(weighed, name) for name in ("pricing", "counts", "carriers", "reruns", "turns_lost")
            }
            choices["heal_command"] = self._heal_command(poison)
        return _shown(self._operator.plan(target.model_copy(update={"reach": reach}), progress), choices=choices)

    def _heal_command(self, poison: _Poison) -> str:
        """The console has none of the agents' code, so it cannot heal."""
        argument = self._lists.wording.argument
        where = f" --partition={argument(poison.partition)}" if poison.partition else ""
        return f"unpoison heal --app MODULE:SWARM --dry-run{where} -- {argument(poison.action)}"

    def _report(self, recovery: str) -> _Result:
        if (report := self._operator.stored_report(recovery)) is None:
            raise Refused(f"no report of {recovery!r} is stored yet.")
        return _shown(report)

    def _order(self, fields: Fields) -> Fields:
        sender = self._operator.signature()
        signature = {"id": sender["id"], "by": f"{sender['by']} at the console".strip()}
        command = decode_command(msgspec.json.encode(fields | signature))
        if not isinstance(command, Recover | Undo | AnswerRequest | Dismiss):
            raise Refused("the console sends only recover, undo, approve, reject and dismiss.")
        if isinstance(command, Recover) and None in (command.max_removed, command.max_effects):
            raise Refused("a recovery from the console needs the `max_removed` and `max_effects` of its plan.")

        def send(progress: Progress) -> _Result:
            if isinstance(command, Recover | Undo):
                return _shown(self._operator.carry_out(command, progress))
            self._operator.send(command, progress)
            return _Result({})

        return self._start(send)
