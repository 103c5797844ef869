"""`unpoison why`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from unpoison.cli.connection import connected
from unpoison.cli.options import AsJson, text
from unpoison.cli.render import output
from unpoison.cli.render.output import Line
from unpoison.cli.render.progress import showing

if TYPE_CHECKING:
    from unpoison.history.provenance import Source

_INDENTED_LEVELS = 16
_LINKS = {
    "asked": "",
    "wrote": "wrote {key}",
    "read": "wrote {key} in {partition}, which {target} read",
    "parent": "{target} used its content",
    "follows": "was in the context of {target}",
    "part_of": "{target} is part of it",
}


def why(
    action: Annotated[str | None, typer.Argument(metavar="[ID]", callback=text, help="An action's id.")] = None,
    partition: Annotated[
        str | None, typer.Option(metavar="NAME", callback=text, help="Where the key, or the action, is.")
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", callback=text, help="Start from this key's value.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="List only the nearest N actions.")] = 200,
    as_json: AsJson = False,
) -> None:
    """Trace an action, or a key's value, back to its sources."""

    if (action is None) == (key is None) or (key is not None and partition is None):
        raise typer.BadParameter("give either an action's id, or --partition and --key.")
    with connected() as operator, showing("tracing"):
        chain = operator.why(action, partition, key, limit)
    if as_json:
        return output.document(chain)
    output.show(_tree(chain.sources))
    if not chain.sources:
        output.say(f"No live action has written {key!r} in {partition!r}, as far back as history is kept.")
    if not chain.complete:
        output.say((f"These are the nearest {limit:,}; a higher --limit shows more.", "dim"))


def _tree(sources: list["Source"]) -> Iterator[Line]:
    below: dict[tuple[int, str | None], list[Source]] = {}
    for source in sources:
        below.setdefault((source.depth, source.target), []).append(source)
    stack = below.pop((0, None), [])[::-1]
    while stack:
        source = stack.pop()
        stack += reversed(below.pop((source.depth + 1, source.id), []))
        partition, key = source.through or ("", "")
        link = _LINKS[source.link].format(target=source.target, partition=partition, key=key)
        yield [
            ("  " * min(source.depth, _INDENTED_LEVELS) + "<- " * bool(source.depth), "dim"),
            (source.id, "bold"),
            f" in {source.partition} by {source.agent}" + (f" ({source.name})" if source.name else ""),
            (f": {link}" if link else "", "dim"),
            (", refused" if source.refused else "", "red"),
            (f", held out by {', '.join(source.held_by)}" if source.held_by else "", "yellow"),
            (f", amended by {', '.join(source.amended_by)}" if source.amended_by else "", "cyan"),
        ]
