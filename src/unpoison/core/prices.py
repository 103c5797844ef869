"""The price of a recovery at each reach: N x R + P x F."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from unpoison.core.errors import Refused
from unpoison.core.reach import REACHES, Reach

FEW_STEPS = 10
# With no history the risk is taken to be high. `partition` starts level with `context`, so that it is chosen, and
# work with no recorded link is lost, only once this swarm's own recoveries show that `context` leaves poison.
ASSUMED_RISK: dict[Reach, float] = {"only": 0.9, "data": 0.5, "context": 0.3, "partition": 0.3}
_ASSUMPTION_WEIGHT = 2

_Amount = Annotated[float, Meta(ge=0, le=1e300)]


class Assumed(Struct, forbid_unknown_fields=True):
    """A what-if for one reach. What is left out is measured."""

    steps: Annotated[int, Meta(ge=0, le=10**15)] | None = None
    step_cost: _Amount | None = None
    risk: Annotated[float, Meta(ge=0, le=1)] | None = None


class Input(Struct, frozen=True):
    """A number that goes into a price."""

    value: float
    """The number."""
    source: str
    """Where it came from, in words."""


class Price(Struct, frozen=True):
    """What a recovery at one reach is expected to cost."""

    reach: Reach
    """How far that recovery follows the work that depends on the bad action."""
    steps: Input
    """N: the steps to take back or run again."""
    step_cost: Input
    """R: what each costs."""
    risk: Input
    """P: the chance that poison is left."""
    failure_cost: Input
    """F: what that would cost."""
    expected: float
    """The expected cost: N x R + P x F."""


class Pricing(Struct, frozen=True):
    """The prices of the reaches, and the reach to choose."""

    prices: list[Price]
    """One for each reach, the narrowest first."""
    choice: Reach
    """The reach to choose."""
    reason: str
    """Why, in words."""
    heal: Price | None = None
    """In a plan, the price of a heal at reach `context`. Its steps are those that it is estimated to run again."""


class WhatIf(Struct):
    reaches: dict[Reach, Assumed] = {}
    failure_cost: _Amount | None = None


def what_if(reaches: Mapping[str, Mapping[str, Any]] | None, failure_cost: float | None) -> WhatIf:
    try:
        return msgspec.convert({"reaches": reaches or {}, "failure_cost": failure_cost}, WhatIf)
    except msgspec.ValidationError as error:
        raise Refused(f"the what-if is wrong: {error}. Each reach takes steps, step_cost and risk.") from None


def risks(history: Sequence[tuple[Reach, bool]]) -> dict[Reach, Input]:
    """From past recoveries, each with whether it failed. The assumption counts as two of them."""
    found: dict[Reach, Input] = {}
    for reach in REACHES:
        results = [failed for past, failed in history if past == reach]
        risk = (sum(results) + _ASSUMPTION_WEIGHT * ASSUMED_RISK[reach]) / (len(results) + _ASSUMPTION_WEIGHT)
        source = f"{sum(results)} of {len(results)} past recoveries failed" if results else "assumed: no history"
        narrower = min(found, key=lambda other: found[other].value, default=None)
        if narrower and found[narrower].value < risk:
            risk, source = found[narrower].value, f"at most that of `{narrower}`, which removes less"
        found[reach] = Input(risk, source)
    return found


def priced(reach: Reach, measured: Sequence[Input], asked: WhatIf) -> Price:
    """`measured` has N, R, P and F."""
    assumed = asked.reaches.get(reach, Assumed())
    given = (assumed.steps, assumed.step_cost, assumed.risk, asked.failure_cost)
    n, r, p, f = (
        known if value is None else Input(value, "given") for known, value in zip(measured, given, strict=True)
    )
    return Price(reach, n, r, p, f, float(f"{n.value * r.value + p.value * f.value:.12g}"))


def choose(prices: Sequence[Price], *, in_conversation: bool, leaving: Collection[Reach] = ()) -> Pricing:
    """The cheapest, and of equals the narrowest, unless a preference asks for `context`. Never one of `leaving`."""
    prices = sorted(prices, key=lambda price: REACHES.index(price.reach))
    cheapest = min(prices, key=lambda price: price.expected)
    wider = next((price for price in prices if price.reach == "context"), prices[-1])
    if REACHES.index(wider.reach) > REACHES.index(cheapest.reach):
        if in_conversation:
            return Pricing(
                prices, wider.reach, "the poison is in a conversation's history, so the wider choice is preferred"
            )
        if wider.steps.value < FEW_STEPS:
            return Pricing(
                prices, wider.reach, f"fewer than {FEW_STEPS} steps are at stake, so the wider choice is preferred"
            )
    if cheapest.reach in leaving:
        safe = min((price for price in prices if price.reach not in leaving), key=lambda price: price.expected)
        reason = f"`{cheapest.reach}` costs less, but would leave known dependents, and no failure cost is set"
        return Pricing(prices, safe.reach, reason)
    return Pricing(prices, cheapest.reach, "it has the lowest expected cost")


def price(reaches: Mapping[str, Mapping[str, Any]], *, failure_cost: float, in_conversation: bool = False) -> Pricing:
    """Work out which reach is cheapest from numbers that you give. It needs no swarm.

    `reaches` maps each reach to its `steps` (how many it removes), `step_cost` (what each costs to run again) and
    `risk` (the chance that bad data is left). `failure_cost` is what bad data that is left would cost. With
    `in_conversation`, the bad data is in a conversation's history, and `context` is preferred to narrower reaches.
    """
    asked = what_if(reaches, failure_cost)
    given = [msgspec.structs.astuple(assumed) for assumed in asked.reaches.values()]
    if not given or asked.failure_cost is None or any(None in inputs for inputs in given):
        raise Refused("a what-if needs a failure cost and at least one reach, each with steps, step_cost and risk.")
    return choose(
        [priced(reach, [Input(0, "")] * 4, asked) for reach in asked.reaches], in_conversation=in_conversation
    )
