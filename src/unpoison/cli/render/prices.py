"""The price table of a plan, for people."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from unpoison.cli.render.output import Line

if TYPE_CHECKING:
    from unpoison.core.prices import Pricing

_INPUTS = {"N": "steps", "R": "step_cost", "P": "risk", "F": "failure_cost"}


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
