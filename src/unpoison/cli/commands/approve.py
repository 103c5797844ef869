"""`unpoison approve`, and its opposite `unpoison reject`."""

from typing import Annotated

import typer

from unpoison.cli import orders
from unpoison.cli.connection import connected
from unpoison.cli.options import AsJson, Why, text
from unpoison.cli.render import output

RequestId = Annotated[str, typer.Argument(metavar="ID", callback=text, help="As in `unpoison approvals`.")]


def approve(request: RequestId, why: Why = "", as_json: AsJson = False) -> None:
    """Let a waiting step or effect go ahead."""
    _answer("approve", request, why, as_json)


def reject(request: RequestId, why: Why = "", as_json: AsJson = False) -> None:
    """Turn a waiting step or effect down. Its agent is told why."""
    _answer("reject", request, why, as_json)


def _answer(command: str, request: str, why: str, as_json: bool) -> None:
    from unpoison.core.commands import AnswerRequest

    with connected() as operator:
        orders.send(operator, AnswerRequest, "approvals", command=command, request=request, why=why)
    if as_json:
        return output.document({"request": request, "approved": command == "approve"})
    output.say(f"{'Approved' if command == 'approve' else 'Rejected'} {request}.")
