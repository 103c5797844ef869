"""`unpoison history`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from unpoison.cli import orders
from unpoison.cli.connection import connected
from unpoison.cli.options import AsJson, Why, text
from unpoison.cli.render import output
from unpoison.cli.render.output import Line, count
from unpoison.cli.target_flags import ignore_flag
from unpoison.core.errors import Refused

if TYPE_CHECKING:
    from unpoison.core.plans import Report
    from unpoison.history.store import Store
    from unpoison.recovery.past import PastRecovery


def history(
    recovery: Annotated[str | None, typer.Argument(callback=text, help="Show this recovery with its report.")] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Record that the recovery left poison, which raises its reach's price.")
    ] = False,
    why: Why = "",
    as_json: AsJson = False,
) -> None:
    """List recoveries: who, when, why, and what changed."""
    import msgspec

    from unpoison.cli.render.plans import plan_lines, report_lines
    from unpoison.core.commands import MarkFailed
    from unpoison.recovery import operator

    if (failed and recovery is None) or (why and not failed):
        raise typer.BadParameter("to mark a recovery, give RECOVERY --failed --why TEXT.")
    with connected() as store:
        if failed:
            orders.send(store, MarkFailed, "history", recovery=recovery, why=why)
        if recovery is None:
            listed = operator.history(store)
            return output.document({"recoveries": listed}) if as_json else _list(listed)
        past, report = recalled(store, recovery)
    if as_json:
        return output.document(msgspec.structs.asdict(past) | {"report": report})
    output.show(_lines(past))
    if not failed:
        output.show([[], *plan_lines(report), [], *report_lines(report)] if report else [["It has no stored report."]])


def recalled(store: "Store", recovery: str) -> tuple["PastRecovery", "Report | None"]:
    import msgspec

    from unpoison.client import admin
    from unpoison.core.plans import Report
    from unpoison.history import sealed
    from unpoison.recovery import operator

    if (past := next((past for past in operator.history(store) if past.id == recovery), None)) is None:
        raise Refused(f"there is no recovery {recovery!r}. `unpoison history` lists them.")
    result = sealed.load(store.objects, admin.result_name(recovery), admin.Result)
    return past, msgspec.convert(result.fields, Report) if result and result.status == "done" else None


def _list(listed: list["PastRecovery"]) -> None:
    for past in listed:
        output.show(_lines(past))
    output.say(("`unpoison history RECOVERY` shows a report." if listed else "There has been no recovery.", "dim"))


def _lines(past: "PastRecovery") -> Iterator[Line]:
    from unpoison.recovery.selection import some

    yield [(past.id, "bold"), f"  {_signed(past.time, past.by, past.why)}"]
    later = f" ({past.extended:,} of them later, by the sweep)" if past.extended else ""
    changed = "" if past.changed is None else f", and changed {count(past.changed, 'key')}"
    yield [
        f"    named {some(past.named)} at reach {past.reach}; removed {count(past.removed, 'action')}{later}{changed}"
    ]
    if past.ignore:
        yield ["    with ", " ".join(ignore_flag(*key_ref) for key_ref in past.ignore)]
    if past.undone:
        yield ["    ", ("undone", "yellow"), f" {_signed(past.undone.time, past.undone.by, past.undone.why)}"]
    if past.failed:
        yield ["    ", ("failed", "red"), f": {past.failed}"]


def _signed(time: str, by: str, why: str) -> str:
    return time + (f" by {by}" if by else "") + (f": {why}" if why else "")
