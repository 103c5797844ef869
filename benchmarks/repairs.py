"""Ways to repair the office after a wrong rate, each scored against the same run with the right rate."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.figures import check
from benchmarks.office import POISON, RIGHT_RATE, Office, Task, meaning, same_meaning
from unpoison import Report, Swarm, Work

_CORRECTION = {POISON: RIGHT_RATE}


@dataclass(frozen=True)
class Repair:
    """The ids of the steps that are taken out, and of those that now have the result of their second run."""

    removed: Collection[str]
    replaced: Collection[str] = ()


def play(swarm: Swarm, tasks: Sequence[Task], rate: int) -> Office:
    office = Office(swarm)
    office.open(rate)
    for task in tasks:
        office.do(task)
    return office


def rewind(office: Office) -> Repair:
    """Go back to just before the poison, as restoring a backup would, and take back every payment since."""
    return Repair(office.swarm.recover([POISON, *office.results]).removed)


def recover_and_redo(office: Office) -> Repair:
    return redo_after(office, office.swarm.recover([POISON]), _CORRECTION)


def heal_only(office: Office, same: Callable[[Work, Work], bool] | None = same_meaning) -> Report:
    return office.swarm.heal([POISON], correct=_CORRECTION, same=same)


def heal(office: Office) -> Repair:
    """A heal makes no new payment, so it leaves the steps that paid a wrong amount to `redo`."""
    return redo_after(office, heal_only(office))


def heal_word_for_word(office: Office) -> Repair:
    """Without `same`, new wording counts as a change, and is followed to its readers."""
    return redo_after(office, heal_only(office, same=None))


def redo_after(office: Office, report: Report, correct: dict[str, int] | None = None) -> Repair:
    redone = office.swarm.redo(report.recovery, correct=correct)
    check("steps that could not be redone", (redone.failed, redone.waiting, redone.unhandled), ({}, [], []))
    return Repair(report.removed, [*report.amended, *redone.redone])


REPAIRS: dict[str, Callable[[Office], Repair]] = {
    "no repair": lambda office: Repair(removed=()),
    "rewind": rewind,
    "recover and redo": recover_and_redo,
    "heal": heal,
    "heal without same": heal_word_for_word,
}


@dataclass(frozen=True)
class Truth:
    """What the run with the right rate came to."""

    results: dict[str, Any]
    payments: list[tuple[str, int]]
    state: dict[tuple[str, str], Any]

    @classmethod
    def of(cls, office: Office) -> "Truth":
        return cls(office.results, office.payments, _state(office.swarm))


def _state(swarm: Swarm) -> dict[tuple[str, str], Any]:
    return {(name, key): meaning(value) for name in ("memory", "receipts") for key, value in swarm.state(name).items()}


@dataclass(frozen=True)
class Score:
    wrong_steps: int
    """Before the repair, those whose result is not the true one. The others are good."""
    good_steps: int
    good_effects: int
    removed: int
    good_steps_lost: int
    """Gone, or standing with another result."""
    steps_run_again: int
    good_effects_reversed: int
    poison_left: int
    """Wrong steps that stand with their wrong result, and wrong payments that stand."""
    keys_that_differ: int


def score(office: Office, repair: Repair, truth: Truth) -> Score:
    first, true = office.results, truth.results
    removed, state = first.keys() & repair.removed, _state(office.swarm)
    standing = {step: result for step, result in first.items() if step not in removed}
    standing |= {step: office.rerun_results[step] for step in first.keys() & repair.replaced}
    wrong = {step for step in first if first[step] != true[step]}
    unreversed = Counter(office.payments) - Counter(office.reversals)
    return Score(
        wrong_steps=len(wrong),
        good_steps=len(first) - len(wrong),
        good_effects=sum(step not in wrong for step, _ in truth.payments),
        removed=len(removed),
        good_steps_lost=sum(standing.get(step) != true[step] for step in first.keys() - wrong),
        steps_run_again=office.reruns.total(),
        good_effects_reversed=sum(payment in truth.payments for payment in office.reversals),
        poison_left=sum(standing.get(step) == first[step] for step in wrong)
        + (unreversed - Counter(truth.payments)).total(),
        keys_that_differ=sum(state.get(key) != truth.state.get(key) for key in state.keys() | truth.state.keys()),
    )
