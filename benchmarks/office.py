"""A scripted swarm on one shared memory, which can be run with a wrong exchange rate and with the right one.

Twelve agents each work in one long thread. The memory holds the rate, 39 figures and 160 notes. A step is a function of
its input, of what it reads and of its thread's history, except that one agent never words a note the same way twice.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from unpoison import EffectRecord, Step, Swarm, Work

AGENTS = 12
POISON = "fetch-rate"
RIGHT_RATE, WRONG_RATE = 110, 11_000
"""Cents for a euro."""

_FIGURES = [f"figure/{number}" for number in range(39)]
_NOTES = [f"note/{number}" for number in range(160)]
_READS = 2
_WRITER = 1
"""The agent whose wording varies. It works with the rate, so a heal must rehearse it."""
_TASKS = {"note": 955, "quote": 8, "copy figure": 6, "total": 3, "pay dollars": 26, "pay euros": 2}
"""How many of 1,000 steps are of each kind."""
_wordings = itertools.count()


@dataclass(frozen=True)
class Task:
    agent: int
    name: str
    input: dict[str, Any]


def script(seed: int, steps: int, accountants: int) -> Iterator[Task]:
    """Only the first `accountants` agents work with the rate and the figures. All of them read and write notes."""
    dice = Random(seed)
    for number in range(steps):
        (name,) = dice.choices(list(_TASKS), list(_TASKS.values()))
        agent = dice.randrange(AGENTS if name in ("note", "pay dollars") else accountants)
        given = {
            "id": f"s{number}",
            "reads": dice.sample(_NOTES + _FIGURES if agent < accountants else _NOTES, _READS),
            "source": dice.choice(_FIGURES),
            "target": dice.choice(_NOTES if name == "note" else _FIGURES),
            "units": dice.randrange(1, 100),
            "varies": agent == _WRITER,
        }
        yield Task(agent, name, given)


def meaning(value: Any) -> Any:
    """A value without its wording."""
    return {name: part for name, part in value.items() if name != "wording"} if isinstance(value, dict) else value


def same_meaning(before: Work, after: Work) -> bool:
    old, new = ([(op, key, meaning(value)) for op, key, value in work.writes] for work in (before, after))
    return (old, before.output) == (new, after.output)


class Office:
    """The agents' code, and the bank's books."""

    def __init__(self, swarm: Swarm) -> None:
        self.swarm = swarm
        self.results: dict[str, Any] = {}
        """What each step came to when it first ran."""
        self.rerun_results: dict[str, Any] = {}
        self.reruns: Counter[str] = Counter()
        self.payments: list[tuple[str, int]] = []
        self.reversals: list[tuple[str, int]] = []
        self._pay = swarm.effect(key=lambda invoice, cents: invoice, undo=self._reverse, name="pay")(self._transfer)
        self._threads = [swarm.thread(f"agent-{number}", partition="memory") for number in range(AGENTS)]
        for name in _TASKS:
            swarm.on_redo(name)(lambda step, name=name: self._run_again(name, step))

    def _transfer(self, invoice: str, cents: int) -> str:
        self.payments.append((invoice, cents))
        return f"paid {cents}"

    def _reverse(self, record: EffectRecord) -> None:
        self.reversals.append((record.input["invoice"], record.input["cents"]))

    def open(self, rate: int) -> None:
        """Fill the memory, and let the first agent fetch the rate."""
        with self.swarm.thread("librarian", partition="memory").step("fill") as step:
            for number, key in enumerate(_NOTES + _FIGURES):
                step.set(key, {"topic": number, "cents": 100})
        with self._threads[0].step("fetch", id=POISON) as step:
            step.set("rate", rate)

    def do(self, task: Task) -> None:
        partition = "receipts" if task.name.startswith("pay") else "memory"
        with self._threads[task.agent].step(
            task.name, partition=partition, input=task.input, id=task.input["id"]
        ) as step:
            self.results[step.id] = self._work(task.name, step)

    def _run_again(self, name: str, step: Step) -> None:
        self.reruns[step.input["id"]] += 1
        self.rerun_results[step.input["id"]] = self._work(name, step)

    def _work(self, name: str, step: Step) -> Any:
        given = step.input
        topic = sum(step.get(key, partition="memory")["topic"] for key in given["reads"]) % 1000
        value: dict[str, Any] = {"topic": topic}
        match name:
            case "note" if given["varies"]:
                value["wording"] = f"Topic {topic}, put in way number {next(_wordings)}."
            case "quote":
                step.output = value["cents"] = given["units"] * step.get("rate")
            case "copy figure":
                value["cents"] = step.get(given["source"])["cents"]
            case "total":
                value["cents"] = sum(earlier.output for earlier in step.history if earlier.name == "quote")
            case "pay dollars":
                value = {"receipt": self._pay(given["id"], given["units"] * 100)}
            case "pay euros":
                value = {"receipt": self._pay(given["id"], given["units"] * step.get("rate", partition="memory"))}
        step.set(given["id"] if "receipt" in value else given["target"], value)
        return meaning(value)
