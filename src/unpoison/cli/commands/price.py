"""`unpoison price`."""

from typing import TYPE_CHECKING, Annotated

import typer

from unpoison.cli.options import AsJson, text, usage
from unpoison.cli.render import output
from unpoison.cli.render.prices import price_lines

if TYPE_CHECKING:
    pass

Assume = Annotated[
    list[str] | None,
    typer.Option(
        metavar="REACH.INPUT=NUMBER",
        help="A what-if for steps, step_cost or risk. Several may follow one reach: data.steps=100,risk=0.2",
    ),
]


def price(
    assume: Assume,
    failure_cost: Annotated[float, typer.Option(metavar="F", help="What poison that is left would cost.")],
    in_conversation: Annotated[
        bool, typer.Option("--in-conversation", help="The poison is in a conversation's history.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Price a what-if, with no swarm.

    Each reach to compare needs its steps, step_cost and risk.
    """
    from unpoison.core import prices

    with usage():
        pricing = prices.price(assumptions(assume), failure_cost=failure_cost, in_conversation=in_conversation)
    output.document(pricing) if as_json else output.show(price_lines(pricing))


def assumptions(flags: list[str] | None) -> dict[str, dict[str, float]]:
    reaches: dict[str, dict[str, float]] = {}
    for flag in flags or ():
        text(flag)
        reach, _, inputs = flag.partition(".")
        for name, _, number in (one.partition("=") for one in inputs.split(",")):
            try:
                reaches.setdefault(reach, {})[name] = int(number) if name == "steps" else float(number)
            except ValueError:
                raise typer.BadParameter(
                    f"{flag!r} is not like data.risk=0.2 or data.steps=100.", param_hint="--assume"
                ) from None
    return reaches
