"""`unpoison price`, and the price table of a plan."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from unpoison.cli.options import AsJson, text, usage
from unpoison.cli.render import output
from unpoison.cli.render.output import Line

if TYPE_CHECKING:
    from unpoison.core.prices import Pricing

Assume = Annotated[
    list[str] | None,
    typer.Option(
        metavar="REACH.INPUT=NUMBER",
        help="A what-if for steps, step_cost or risk. Several may follow one reach: data.steps=100,risk=0.2",
    ),
]
_INPUTS = {"N": "steps", "R": "step_cost", "P": "risk", "F": "failure_cost"}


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


def price_lines(pricing: "Pricing") -> Iterator[Line]:
    yield [("Expected cost", "bold"), " = N steps x R a step + P that poison is left x F if it is:"]
    rows = [["reach", *_INPUTS, "cost"]]
    for one in pricing.prices:
        rows.append(
            [one.reach, *(_figure(getattr(one, name).value) for name in _INPUTS.values()), _figure(one.expected)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for reach, *figures in rows:
        cells = [reach.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        yield ["  ", ("  ".join(cells), "green" if reach == pricing.choice else "")]
    for letter, name in _INPUTS.items():
        sources: dict[str, list[str]] = {}
        for one in pricing.prices:
            sources.setdefault(getattr(one, name).source, []).append(one.reach)
        for source, reaches in sources.items():
            where = f" at {', '.join(reaches)}" if len(sources) > 1 else ""
            yield [(f"  {letter}{where}: {source}", "dim")]
    yield [(f"The choice is {pricing.choice}", "bold"), f": {pricing.reason}."]


def _figure(number: float) -> str:
    return f"{number:,.0f}" if 1e4 <= number < 1e15 else f"{number:,.4g}"
