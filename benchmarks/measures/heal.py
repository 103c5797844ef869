"""A wrong rate in a shared memory: what each way to repair it loses, and what a rehearsal costs against a live step."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import unpoison
from benchmarks.bench import Bench, say
from benchmarks.figures import REPEATS, Figure, check
from benchmarks.office import AGENTS, RIGHT_RATE, WRONG_RATE, Task, script
from benchmarks.repairs import REPAIRS, Score, Truth, heal_only, play, redo_after, score

_STEPS = 900
_FEW_ACCOUNTANTS = 3


def _embedded(bench: Bench) -> AbstractContextManager[unpoison.Swarm]:
    return unpoison.connect(dir=bench.folder / uuid.uuid4().hex)


def _case(bench: Bench, seed: int, accountants: int) -> tuple[list[Task], Truth]:
    """The scale sets the number of seeds, and not of steps: in a shorter run the poison may reach nobody."""
    tasks = list(script(seed, _STEPS, accountants))
    with _embedded(bench) as swarm:
        return tasks, Truth.of(play(swarm, tasks, RIGHT_RATE))


def _check_healed(found: Score) -> None:
    lost = (found.good_steps_lost, found.good_effects_reversed, found.poison_left, found.keys_that_differ)
    check("after a heal, the good steps lost, good effects reversed, poison left and keys that differ", lost, (0,) * 4)


def _losses(bench: Bench, accountants: int) -> Iterator[Figure]:
    """Counts, which do not depend on the machine. Each repair gets a swarm of its own."""
    scores: dict[str, list[Score]] = {name: [] for name in REPAIRS}
    for seed in range(bench.scaled(REPEATS)):
        tasks, truth = _case(bench, seed, accountants)
        for name, repair in REPAIRS.items():
            with _embedded(bench) as swarm:
                office = play(swarm, tasks, WRONG_RATE)
                scores[name].append(score(office, repair(office), truth))
            say(f"{accountants} accountants, seed {seed}, {name}: {scores[name][-1]}")
        _check_healed(scores["heal"][-1])

    def column(name: str, field: str) -> list[int]:
        return [getattr(one, field) for one in scores[name]]

    for name in [name for name in REPAIRS if name != "no repair"]:
        title = f"{accountants} of {AGENTS} agents use the rate, {name}"
        for label, field, against in (
            ("good steps lost, of all", "good_steps_lost", "good_steps"),
            ("good effects reversed, of all", "good_effects_reversed", "good_effects"),
            ("poison left, against no repair", "poison_left", "poison_left"),
        ):
            yield Figure(f"{title}: {label}", column(name, field), column("no repair", against), "")
        yield Figure(
            f"{title}: steps run again, against those that recover removes",
            column(name, "steps_run_again"),
            column("recover and redo", "removed"),
            "",
            at_most=0.5 if name == "heal" else None,
        )


def _milliseconds(swarm: unpoison.Swarm, tasks: Sequence[Task], truth: Truth) -> tuple[float, float]:
    """For a rehearsal and for a live step. The handlers do next to nothing but call Unpoison.

    A rehearsal is charged its share of the whole heal, from the quarantine to the repaired view.
    """
    began = time.perf_counter()
    office = play(swarm, tasks, WRONG_RATE)
    played = time.perf_counter()
    report = heal_only(office)
    rehearsal = 1000 * (time.perf_counter() - played) / office.reruns.total()
    _check_healed(score(office, redo_after(office, report), truth))
    return rehearsal, 1000 * (played - began) / len(tasks)


def _costs(bench: Bench) -> Iterator[Figure]:
    embedded, servers = [], []
    for seed in range(bench.scaled(REPEATS)):
        case = _case(bench, seed, _FEW_ACCOUNTANTS)
        with _embedded(bench) as swarm:
            embedded.append(_milliseconds(swarm, *case))
        with bench.deploy() as deployment:
            servers.append(_milliseconds(deployment.swarm, *case))
    for where, pairs in (("embedded", embedded), ("on servers", servers)):
        rehearsals, steps = zip(*pairs, strict=True)
        yield Figure(f"A rehearsal against a live step, {where}", rehearsals, steps, "ms", at_most=2)


def measure(bench: Bench) -> Iterator[Figure]:
    for accountants in (_FEW_ACCOUNTANTS, AGENTS):
        yield from _losses(bench, accountants)
    yield from _costs(bench)
