"""`unpoison plan` and `unpoison recover`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unpoison.cli import output
from unpoison.cli.connecting import connected
from unpoison.cli.options import AsJson, text
from unpoison.cli.progress import showing
from unpoison.core.errors import Refused

if TYPE_CHECKING:
    from unpoison.core.commands import Recover, Target
    from unpoison.core.plans import Plan, Report
    from unpoison.storage.store import Store


class Reach(StrEnum):
    ONLY = "only"
    DATA = "data"
    CONTEXT = "context"
    PARTITION = "partition"


class Strategy(StrEnum):
    REPLAY = "replay"
    ROLLBACK = "rollback"


Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="The ids of the poisoned actions.")]
HowFar = Annotated[Reach, typer.Option(help="How far to follow the poison. Each reach includes those before it.")]
Where = Annotated[str | None, typer.Option(callback=text, help="Where the ids are, if several partitions have them.")]


def plan(ids: Ids, reach: HowFar = Reach.CONTEXT, partition: Where = None, as_json: AsJson = False) -> None:
    """Show what a recovery would remove and change."""
    from unpoison.cli.plans import plan_lines

    target = _target(ids, reach, partition)
    with connected() as store:
        planned = _plan(store, target)
    if as_json:
        return output.document(planned)
    for line in plan_lines(planned):
        output.say(*line)


def recover(
    ids: Ids,
    reach: HowFar = Reach.CONTEXT,
    partition: Where = None,
    strategy: Annotated[Strategy | None, typer.Option(help="How to rebuild state. The result is the same.")] = None,
    max_removed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Change nothing if more actions than this would go.")
    ] = None,
    why: Annotated[str, typer.Option(metavar="TEXT", callback=text, help="A reason, kept with the recovery.")] = "",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not show the plan and ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take actions and their dependents out of state.

    Agents keep working meanwhile. Returns once the view shows the result.
    """
    from unpoison.cli.plans import plan_lines, report_lines

    target = _target(ids, reach, partition)
    if not yes and not (sys.stdin and sys.stdin.isatty()):
        raise Refused("there is no terminal to ask at; nothing was changed. Look at `unpoison plan`, then add --yes.")
    fields = {"strategy": strategy and strategy.value, "why": why}
    with connected() as store:
        if yes:
            report = _send(store, _command(store, target, max_removed, fields))
        else:
            report = _ask_and_send(store, target, max_removed, fields)
    if as_json:
        return output.document(report)
    for line in (*plan_lines(report), [], *report_lines(report)):
        output.say(*line)


def _target(ids: list[str], reach: Reach, partition: str | None) -> "Target":
    from unpoison.core.commands import Target, build

    return build(Target, actions=[text(one) for one in ids], reach=reach.value, partition=partition)


def _plan(store: "Store", target: "Target") -> "Plan":
    from unpoison.sdk import operating

    with showing("planning") as progress:
        return operating.plan(store, target, progress)


def _command(store: "Store", target: "Target", max_removed: int | None, fields: dict[str, Any]) -> "Recover":
    from unpoison.core.commands import Recover, build
    from unpoison.sdk import operating

    return build(Recover, **operating.envelope(store) | dict(target) | fields, max_removed=max_removed)


def _send(store: "Store", command: "Recover") -> "Report":
    import msgspec

    from unpoison.core.plans import Report
    from unpoison.sdk import operating

    try:
        with showing("waiting for the replayer") as progress:
            return msgspec.convert(operating.order(store, command, progress), Report)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"The recovery {command.id} may still take effect; `unpoison log` shows what it holds out.")
        raise


def _ask_and_send(store: "Store", target: "Target", most: int | None, fields: dict[str, Any]) -> "Report":
    from unpoison.cli.plans import plan_lines

    planned = _plan(store, target)
    while True:
        size = len(planned.removed)
        for line in plan_lines(planned):
            output.say(*line, stderr=True)
        if most is not None and size > most:
            raise Refused(f"the set has {size} actions, more than the {most} of --max-removed; nothing was changed.")
        if not _agreed(f"Remove {output.count(size, 'action')}?"):
            raise Refused("the plan was declined; nothing was changed.")
        # Agents work on while the operator reads, so a little growth is part of what was agreed.
        limit = size + max(2, size // 10)
        limit = limit if most is None else min(limit, most)
        try:
            return _send(store, _command(store, target, limit, fields))
        except Refused:
            planned = _plan(store, target)
            if len(planned.removed) <= limit:
                raise
            output.warn(f"the set has grown from {size:,} to {len(planned.removed):,} actions; nothing was changed.")


def _agreed(question: str) -> bool:
    print(f"\n{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
