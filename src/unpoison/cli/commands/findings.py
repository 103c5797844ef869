"""`unpoison findings`, `unpoison flag` and `unpoison dismiss`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from unpoison.cli import orders
from unpoison.cli.connection import connected
from unpoison.cli.options import AsJson, Why, text
from unpoison.cli.render import output
from unpoison.cli.render.progress import showing

if TYPE_CHECKING:
    from unpoison.records.findings import Case

_STYLES = {"open": "red", "quarantined": "bold yellow", "dismissed": "dim", "recovered": "green"}


def findings(
    everything: Annotated[bool, typer.Option("--all", help="Also the dismissed and the recovered ones.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the flagged actions that wait for a decision."""
    from unpoison.records.findings import read_cases

    with connected() as store, showing("reading the findings"):
        cases = read_cases(store)
    listed = [case for case in cases if everything or case.state in ("open", "quarantined")]
    if as_json:
        return output.document({"findings": [_fields(case) for case in listed]})
    for case in listed:
        _show(case)
    hidden = len(cases) - len(listed)
    hint = f" `unpoison findings --all` also shows {hidden:,} dismissed or recovered." if hidden else ""
    output.say((f"{output.count(len(listed), 'finding')}.{hint}", "dim"))


def _fields(case: "Case") -> dict[str, Any]:
    from unpoison.recovery.past import moment

    fields = case.fields()
    if case.decision:
        fields["decided"]["time"] = moment(case.decision.time)
    return fields


def _show(case: "Case") -> None:
    finding, decision = case.finding, case.decision
    output.say(
        (finding.action, "bold"),
        f" in {finding.partition} by {finding.agent}: {finding.check}, score {finding.score:.2f}, ",
        (case.state, _STYLES[case.state]),
        f", held out by {', '.join(case.held_by)}" if case.held_by else "",
    )
    output.say("    ", finding.reason)
    if decision and decision.why not in ("", finding.reason):
        output.say(f"    {decision.by or 'an operator'}: {decision.why}")
    if case.state in ("open", "quarantined"):
        named = f"--partition {output.word(finding.partition)} {'-- ' * finding.action.startswith('-')}"
        output.say((f"    if it is poison: unpoison recover {named}{output.word(finding.action)}", "dim"))
        output.say((f"    if it is not:    unpoison dismiss {output.word(finding.id)}", "dim"))


def flag(
    action: Annotated[str, typer.Argument(metavar="ID", callback=text, help="The action that may be poison.")],
    partition: Annotated[
        str | None, typer.Option("--partition", metavar="P", callback=text, help="Where the id is, if in several.")
    ] = None,
    quarantine: Annotated[bool, typer.Option("--quarantine", help="Hold the effects that depend on it.")] = False,
    why: Why = "",
    as_json: AsJson = False,
) -> None:
    """Make a finding of your own. It changes no state."""
    from unpoison.core.commands import Flag

    with connected() as store:
        done = orders.send(store, Flag, "findings", action=action, partition=partition, quarantine=quarantine, why=why)
    if as_json:
        return output.document({"finding": done["finding"], "state": done["state"]})
    output.say(f"Flagged {action}. The finding {done['finding']} is {done['state']}.")


def dismiss(
    finding: Annotated[str, typer.Argument(metavar="FINDING", callback=text, help="As in `unpoison findings`.")],
    why: Why = "",
    as_json: AsJson = False,
) -> None:
    """Say that a finding is wrong, and release what it holds."""
    from unpoison.core.commands import Dismiss

    with connected() as store:
        state = orders.send(store, Dismiss, "findings", finding=finding, why=why)["state"]
    if as_json:
        return output.document({"finding": finding, "state": state})
    hint = " A recovery still holds its action out: `unpoison findings --all` names it, for `unpoison undo`."
    output.say(f"Dismissed {finding}.{hint if state == 'recovered' else ''}")
