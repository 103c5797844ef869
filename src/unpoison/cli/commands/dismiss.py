"""`unpoison dismiss`."""

from typing import TYPE_CHECKING, Annotated

import typer

from unpoison.cli import orders
from unpoison.cli.connection import connected
from unpoison.cli.options import AsJson, Why, text
from unpoison.cli.render import output

if TYPE_CHECKING:
    pass


def dismiss(
    finding: Annotated[str, typer.Argument(metavar="FINDING", callback=text, help="As in `unpoison findings`.")],
    why: Why = "",
    as_json: AsJson = False,
) -> None:
    """Say that a finding is wrong, and release what it holds."""
    from unpoison.core.commands import Dismiss

    with connected() as operator:
        state = orders.send(operator, Dismiss, "findings", finding=finding, why=why)["state"]
    if as_json:
        return output.document({"finding": finding, "state": state})
    hint = " A recovery still holds its action out: `unpoison findings --all` names it, for `unpoison undo`."
    output.say(f"Dismissed {finding}.{hint if state == 'recovered' else ''}")
