"""The flags that choose the poison and how far to follow it."""

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, unquote

import typer

from unpoison.cli.options import text, usage
from unpoison.cli.render import output

if TYPE_CHECKING:
    from unpoison.core.commands import Target


class Reach(StrEnum):
    ONLY = "only"
    DATA = "data"
    CONTEXT = "context"
    PARTITION = "partition"


Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="The ids of the poisoned actions.")]
HowFar = Annotated[
    Reach | None,
    typer.Option(help="How far to follow the poison. Each reach includes those before it. By default, context."),
]
Where = Annotated[str | None, typer.Option(metavar="NAME", callback=text, help="Look for the poison only here.")]
Agent = Annotated[str | None, typer.Option(metavar="NAME", callback=text, help="Choose this agent's actions.")]
Tool = Annotated[str | None, typer.Option(metavar="NAME", callback=text, help="Choose actions of this name.")]
Text = Annotated[
    str | None,
    typer.Option("--text", metavar="TEXT", callback=text, help="Choose actions whose content has this text."),
]
Since = Annotated[str | None, typer.Option(metavar="TIME", callback=text, help="Choose from this ISO 8601 time on.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", callback=text, help="Choose up to this ISO 8601 time.")]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="PARTITION:KEY", help="Do not follow reads of this key. Write : as %3A, and % as %25."),
]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="ID", help="Keep this action as it is, with its effects, although it saw the poison."),
]


def target_of(
    ids: list[str] | None,
    reach: Reach | None,
    partition: str | None,
    ignore: list[str] | None,
    keep: list[str] | None,
    **select: str | None,
) -> "Target":
    from unpoison.core.commands import Target, build

    selector = {
        name: _moment(name, value) if name in ("since", "until") else value
        for name, value in select.items()
        if value is not None
    }
    if not ids and not selector:
        raise typer.BadParameter("name the poison by its ids, or with --agent, --tool, --text, --since or --until.")
    with usage():
        return build(
            Target,
            actions=[text(one) for one in ids or ()],
            select=selector or None,
            reach=(reach or Reach.CONTEXT).value,
            partition=partition,
            ignore=[_key_ref(one) for one in ignore or ()],
            keep=[text(one) for one in keep or ()],
        )


def _moment(name: str, flag: str) -> datetime:
    try:
        return datetime.fromisoformat(flag)
    except ValueError:
        raise typer.BadParameter(
            f"{flag!r} is not an ISO 8601 time, such as 2026-03-01T12:00Z.", param_hint=f"--{name}"
        ) from None


def _key_ref(flag: str) -> tuple[str, str]:
    text(flag)
    partition, colon, key = flag.partition(":")
    if not (partition and colon):
        raise typer.BadParameter(f"{flag!r} is not PARTITION:KEY.", param_hint="--ignore")
    return unquote(partition), unquote(key)


def ignore_flag(partition: str, key: str) -> str:
    return "--ignore " + output.word(f"{quote(partition)}:{quote(key, safe='/:')}")
