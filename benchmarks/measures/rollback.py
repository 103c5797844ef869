"""Rolling back the same 100 actions, in one log and in another of ten times its length."""

from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.bench import Bench, Deployment, say
from benchmarks.figures import Figure, check, interleave
from benchmarks.incident import Incident
from benchmarks.workload import Workload

_ACTIONS = 100_000
_BEFORE_POISON = 1000
_MIN_ACTIONS = 2000
_CASES = {"shared counter": True, "no counter": False}


def _load(deployment: Deployment, actions: int) -> dict[str, Incident]:
    say(f"Loading {actions:,} actions")
    store = deployment.store
    workload = Workload(store)
    workload.fill(_BEFORE_POISON)
    incidents = {
        case: Incident(deployment, workload, f"price{number}", counting=counting)
        for number, (case, counting) in enumerate(_CASES.items())
    }
    workload.fill(actions)
    deployment.operator.take_snapshots()
    # A snapshot taken while one repeat's recovery stands would be a clean base for the next, and spare it the work.
    deployment.stop("snapshotter")
    check("the loaded state", deployment.swarm.state(), workload.expected)
    say(f"Loaded, at {workload.bytes / workload.count:.0f} bytes an action")
    return incidents


def measure(bench: Bench) -> Iterator[Figure]:
    few = max(bench.scaled(_ACTIONS), _MIN_ACTIONS)
    many = 10 * few
    with ExitStack() as stack:
        short, long = (_load(stack.enter_context(bench.deploy()), actions) for actions in (few, many))
        for case in _CASES:
            say(f"Rolling back: {case}")
            base, grown = interleave(short[case].recover, long[case].recover)
            sizes = f"{case}: {many:,} against {few:,}"
            yield Figure(
                f"Rollback, {sizes}",
                [report.seconds for report in grown],
                [report.seconds for report in base],
                at_most=1.5,
            )
            pauses = ([report.pause_seconds for report in side] for side in (grown, base))
            yield Figure(f"Pause, {sizes}", next(pauses), next(pauses), at_most=1.5)
        for actions, incidents in ((few, short), (many, long)):
            bench.profile(f"preparing the rollback among {actions:,}", incidents["shared counter"].prepare)
