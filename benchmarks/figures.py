"""Repeats trials, checks their results, and prints ratios."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from rich.console import Console
from rich.table import Table

T = TypeVar("T")

REPEATS = 5


class WrongResult(Exception):
    """A run gave the wrong answer, so its time means nothing."""


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongResult(f"{what}: expected {expected!r:.300}, found {found!r:.300}")


def interleave(first: Callable[[], T], second: Callable[[], T]) -> tuple[list[T], list[T]]:
    """Run two trials in pairs, taking turns to lead, so that other load on the machine falls on both alike."""
    results: tuple[list[T], list[T]] = ([], [])
    for repeat in range(REPEATS):
        for side in (repeat % 2, 1 - repeat % 2):
            results[side].append((first, second)[side]())
    return results


@dataclass(frozen=True)
class Figure:
    """The median of `measured` over the median of `baseline`."""

    name: str
    measured: Sequence[float]
    baseline: Sequence[float]
    unit: str = "s"
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return median(self.measured) / median(self.baseline)

    @property
    def verdict(self) -> str:
        if self.at_most is not None:
            return f"at most {self.at_most:g}: {'met' if self.ratio <= self.at_most else 'MISSED'}"
        if self.at_least is not None:
            return f"at least {self.at_least:g}: {'met' if self.ratio >= self.at_least else 'MISSED'}"
        return ""


def _summary(samples: Sequence[float], unit: str) -> str:
    low, middle, high = (f"{float(f'{value:.3g}'):,.10g}" for value in (min(samples), median(samples), max(samples)))
    spread = f"{low} to {high}" if len(samples) > 1 else "once"
    return f"{middle} {unit} ({spread})"


def show(figures: Sequence[Figure], caption: str) -> None:
    table = Table("Measure", "Median (range)", "Against", "Ratio", "Target", caption=caption)
    for figure in figures:
        sides = (_summary(samples, figure.unit) for samples in (figure.measured, figure.baseline))
        table.add_row(figure.name, *sides, f"{figure.ratio:.3g}", figure.verdict)
    console = Console(markup=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)
