"""The price table of a plan, for people."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from unpoison.cli.render.output import Line, aligned

if TYPE_CHECKING:
    from unpoison.core.prices import Price, Pricing

_INPUTS = {"N": "steps", "R": "step_cost", "P": "risk", "F": "failure_cost"}


def price_lines(pricing: "Pricing") -> Iterator[Line]:
    yield [("Expected cost", "bold"), " = N steps x R a step + P that poison is left x F if it is:"]
    prices: dict[str, Price] = {one.reach: one for one in pricing.prices}
    prices |= {"heal": pricing.heal} if pricing.heal else {}
    rows = [["reach", *_INPUTS, "cost"]]
    for label, one in prices.items():
        rows.append([label, *(_figure(getattr(one, name).value) for name in _INPUTS.values()), _figure(one.expected)])
    for row, line in zip(rows, aligned(rows), strict=True):
        yield ["  ", (line, "green" if row[0] == pricing.choice else "")]
    for letter, name in _INPUTS.items():
        sources: dict[str, list[str]] = {}
        for label, one in prices.items():
            sources.setdefault(getattr(one, name).source, []).append(label)
        for source, reaches in sources.items():
            where = f" at {', '.join(reaches)}" if len(sources) > 1 else ""
            yield [(f"  {letter}{where}: {source}", "dim")]
    yield [(f"The choice is {pricing.choice}", "bold"), f": {pricing.reason}."]
    if pricing.heal and pricing.heal.expected < prices[pricing.choice].expected:
        yield ["A heal costs less, if the steps have handlers. `unpoison heal --dry-run` shows what it would do."]


def _figure(number: float) -> str:
    return f"{number:,.0f}" if 1e4 <= number < 1e15 else f"{number:,.4g}"
