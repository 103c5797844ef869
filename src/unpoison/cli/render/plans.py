"""Plans and reports, for people."""

from collections.abc import Iterator

from unpoison.cli.render import diff
from unpoison.cli.render.effects import effect_lines
from unpoison.cli.render.output import Line, count, cut
from unpoison.cli.render.prices import price_lines
from unpoison.cli.target_flags import ignore_flag
from unpoison.core.effects import EffectRecord
from unpoison.core.plans import Explanation, Plan, Removal, Report
from unpoison.core.redo_ids import REDO_GROUP

_SHOWN_STEPS = 30
_SHOWN_KEYS = 20
_IDS_A_LINE = 5
_CAUSES = {
    "named": "named as poison",
    "parent": "used the content of {source}",
    "follows": "had {source} in its context",
    "part_of": "is part of {source}",
    "partition": "came after {source} in its partition",
    "read": "read {key} in {partition}, written by {source}",
}


def plan_lines(plan: Plan) -> Iterator[Line]:
    yield from _effects(plan.effects)
    removes = "Removed" if isinstance(plan, Report) else "Would remove"
    yield [(f"{removes} {count(len(plan.removed), 'action')}", "bold"), f", at reach {plan.reach}:"]
    yield from _steps(plan.steps)
    yield from _changes(plan)
    if plan.explanation:
        yield from _explanation(plan.explanation)


def undo_lines(plan: Plan) -> Iterator[Line]:
    restores, holds = ("Restored", "Held out") if isinstance(plan, Report) else ("Would restore", "Would hold out")
    yield from _effects([record for record in plan.effects if record.status != "compensated"])
    compensated = [record for record in plan.effects if record.status == "compensated"]
    yield from _effect_group(compensated, "effect", "already compensated, which an undo does not run again")
    yield [(f"{restores} {count(len(plan.restored), 'action')}", "bold"), ":" if plan.restored else "."]
    yield from _ids(plan.restored, "green")
    if not plan.restored:
        yield ["  What another recovery also holds stays out. `unpoison history` lists those that stand."]
    if plan.steps:
        yield []
        yield [(f"{holds} {count(len(plan.steps), 'action')}", "bold"), ", redone or resting on redone work:"]
        yield from _steps(plan.steps)
    yield from _changes(plan)


def _effects(records: list[EffectRecord]) -> Iterator[Line]:
    irreversible = [record for record in records if not record.reversible]
    yield from _effect_group(irreversible, "irreversible effect", "which no recovery can take back")
    yield from _effect_group([record for record in records if record.reversible], "effect", "with an undo")


def _effect_group(records: list[EffectRecord], noun: str, remark: str) -> Iterator[Line]:
    if records:
        yield [(count(len(records), noun), "bold"), f", {remark}:"]
        for record in records[:_SHOWN_STEPS]:
            yield from effect_lines(record)
        yield from _rest(len(records) - _SHOWN_STEPS, "effect")
        yield []


def _steps(steps: list[Removal]) -> Iterator[Line]:
    shown = steps[:_SHOWN_STEPS]
    doers = [cut(f"{step.agent}: {step.name}" if step.name else step.agent, 40) for step in shown]
    id_width, doer_width = min(max((len(step.id) for step in shown), default=0), 40), max(map(len, doers), default=0)
    for step, doer in zip(shown, doers, strict=True):
        yield ["  ", (step.id.ljust(id_width), "red"), f"  {doer.ljust(doer_width)}  ", (_why(step), "dim")]
    yield from _rest(len(steps) - _SHOWN_STEPS, "action")


def _ids(ids: list[str], style: str) -> Iterator[Line]:
    for start in range(0, min(len(ids), _SHOWN_STEPS), _IDS_A_LINE):
        yield ["  ", ("  ".join(ids[start : start + _IDS_A_LINE]), style)]
    yield from _rest(len(ids) - _SHOWN_STEPS, "action")


def _changes(plan: Plan) -> Iterator[Line]:
    changes = "Changed" if isinstance(plan, Report) else "Would change"
    yield []
    yield [(f"{changes} {count(len(plan.changes), 'key')}", "bold"), ":" if plan.changes else "."]
    for change in plan.changes[:_SHOWN_KEYS]:
        yield from diff.of_key(change.partition, change.key, change.before, change.after)
    yield from _rest(len(plan.changes) - _SHOWN_KEYS, "key")
    for warning in plan.warnings:
        yield [("warning: ", "yellow"), warning]


def _explanation(explanation: Explanation) -> Iterator[Line]:
    yield []
    counts = ", ".join(f"{reach} {number:,}" for reach, number in explanation.counts.items())
    yield [("Actions at each reach", "bold"), f": {counts}."]
    if explanation.exposed:
        yield []
        kept = count(len(explanation.exposed), "action")
        yield [(f"Would keep {kept}", "bold"), " that had poison in context, or rest on one that had:"]
        yield from _ids(explanation.exposed, "yellow")
    if explanation.spread:
        yield []
        yield [("Spread most through", "bold"), ":"]
        for spread in explanation.spread:
            flag, kept = ignore_flag(spread.partition, spread.key), count(spread.steps, "action")
            yield ["  ", (spread.key, "cyan"), f" in {spread.partition}: ", (flag, "bold"), f" would keep {kept}"]
    yield []
    yield from price_lines(explanation.pricing)


def report_lines(report: Report, title: str = "Recovery") -> Iterator[Line]:
    yield [
        (f"{title} {report.recovery}", "bold green"),
        f" took {report.seconds:.2f} s by {report.strategy}. The view paused for {report.pause_seconds:.3f} s.",
    ]
    for one in report.replayed[:_SHOWN_KEYS]:
        base = f"restored {one.snapshot}" if one.snapshot else "had no clean snapshot"
        again = f"offsets {one.start:,} to {one.end - 1:,}" if one.end > one.start else "no offsets"
        yield [(f"  shard {one.shard} {base}, and consumed {again} again", "dim")]
    yield from _rest(len(report.replayed) - _SHOWN_KEYS, "shard")


def _why(step: Removal) -> str:
    if step.cause == "part_of" and step.source and step.source.startswith(REDO_GROUP):
        return "was redone for the recovery"
    partition, key = step.through or ("", "")
    return _CAUSES[step.cause].format(source=step.source, partition=partition, key=key)


def _rest(hidden: int, noun: str) -> Iterator[Line]:
    if hidden > 0:
        yield [(f"  ... and {count(hidden, f'more {noun}')}; --json lists them all.", "dim")]
