"""Plans and reports, for people."""

from collections.abc import Iterator

from unpoison.cli import diff
from unpoison.cli.diff import Line
from unpoison.cli.output import count, cut
from unpoison.core.plans import Plan, Removal, Report

_SHOWN_STEPS = 30
_SHOWN_KEYS = 20
_CAUSES = {
    "named": "named as poison",
    "parent": "used the content of {source}",
    "follows": "had {source} in its context",
    "part_of": "is part of {source}",
    "partition": "came after {source} in its partition",
    "read": "read {key} in {partition}, written by {source}",
}


def plan_lines(plan: Plan) -> Iterator[Line]:
    removes, changes = ("Removed", "Changed") if isinstance(plan, Report) else ("Would remove", "Would change")
    yield [(f"{removes} {count(len(plan.removed), 'action')}", "bold"), f", at reach {plan.reach}:"]
    steps = plan.steps[:_SHOWN_STEPS]
    doers = [cut(f"{step.agent}: {step.name}" if step.name else step.agent, 40) for step in steps]
    id_width, doer_width = min(max((len(step.id) for step in steps), default=0), 40), max(map(len, doers), default=0)
    for step, doer in zip(steps, doers, strict=True):
        yield ["  ", (step.id.ljust(id_width), "red"), f"  {doer.ljust(doer_width)}  ", (_why(step), "dim")]
    yield from _rest(len(plan.steps) - _SHOWN_STEPS, "action")
    yield []
    yield [(f"{changes} {count(len(plan.changes), 'key')}", "bold"), ":" if plan.changes else "."]
    for change in plan.changes[:_SHOWN_KEYS]:
        yield from diff.of_key(change.partition, change.key, change.before, change.after)
    yield from _rest(len(plan.changes) - _SHOWN_KEYS, "key")
    for warning in plan.warnings:
        yield [("warning: ", "yellow"), warning]


def report_lines(report: Report) -> Iterator[Line]:
    yield [
        (f"Recovery {report.recovery}", "bold green"),
        f" took {report.seconds:.2f} s by {report.strategy}. The view paused for {report.pause_seconds:.3f} s.",
    ]
    for one in report.replayed[:_SHOWN_KEYS]:
        base = f"restored {one.snapshot}" if one.snapshot else "had no clean snapshot"
        again = f"offsets {one.start:,} to {one.end - 1:,}" if one.end > one.start else "no offsets"
        yield [(f"  shard {one.shard} {base}, and consumed {again} again", "dim")]
    yield from _rest(len(report.replayed) - _SHOWN_KEYS, "shard")


def _why(step: Removal) -> str:
    partition, key = step.through or ("", "")
    return _CAUSES[step.cause].format(source=step.source, partition=partition, key=key)


def _rest(hidden: int, noun: str) -> Iterator[Line]:
    if hidden > 0:
        yield [(f"  ... and {count(hidden, f'more {noun}')}; --json lists them all.", "dim")]
