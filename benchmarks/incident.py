"""A poison and its dependents, planted in a workload, and a checked recovery from them."""

from benchmarks.bench import Deployment
from benchmarks.figures import check
from benchmarks.workload import BUSY_PARTITION, COUNTER, Fields, Workload, fold
from unpoison.core.commands import Target
from unpoison.core.plans import Report, Strategy
from unpoison.core.progress import quiet
from unpoison.history.positions import current_positions
from unpoison.history.round_store import RoundStore
from unpoison.recovery.draft import Draft
from unpoison.recovery.selection import named_refs

_DEPENDENTS = 99
_THREAD_STEPS = 3


class Incident:
    """One wrong price, and 33 threads of three steps that began by reading it. Each step sets a key of its own.

    With `counting`, every tenth step also increments the busy partition's counter.
    """

    def __init__(self, deployment: Deployment, workload: Workload, poison: str, *, counting: bool) -> None:
        self._deployment, self._workload, self._poison = deployment, workload, poison
        self._rounds = RoundStore(deployment.store)
        self._actions: list[Fields] = [
            {"id": poison, "partition": "prices", "ops": [{"op": "set", "key": poison, "value": 9.99}]}
        ]
        workload.append(self._actions)
        deployment.store.catch_up()
        read = workload.read("prices", poison, workload.tokens())
        for number in range(_DEPENDENTS):
            step: Fields = {
                "id": f"{poison}-{number}",
                "partition": f"customer/{number}",
                "thread": f"{poison}-run-{number // _THREAD_STEPS}",
                "ops": [{"op": "set", "key": f"{poison}/{number}", "value": number}],
            }
            step |= {"follows": f"{poison}-{number - 1}"} if number % _THREAD_STEPS else {"reads": [read]}
            if counting and number % 10 == 0:
                step["partition"] = BUSY_PARTITION
                step["ops"].append({"op": "incr", "key": COUNTER, "value": 1})
            self._actions.append(step)
        workload.append(self._actions[1:])

    def recover(self, strategy: Strategy = "rollback") -> Report:
        """Recover and then undo, checking the set and the touched partitions after each."""
        swarm, expected = self._deployment.swarm, self._workload.expected
        ids = sorted(action["id"] for action in self._actions)
        poisoned = {action["partition"]: expected[action["partition"]] for action in self._actions}
        clean = {partition: dict(keys) for partition, keys in poisoned.items()}
        fold(clean, self._actions, -1)

        report = swarm.recover([self._poison], strategy=strategy)
        check("the strategy", report.strategy, strategy)
        check("the removed actions", sorted(report.removed), ids)
        for partition, keys in clean.items():
            check(f"{partition} after the recovery", swarm.state(partition), keys)

        check("the restored actions", sorted(swarm.undo(report.recovery).restored), ids)
        for partition, keys in poisoned.items():
            check(f"{partition} after the undo", swarm.state(partition), keys)
        return report

    def prepare(self) -> None:
        """What the replayer does for a rollback before its round, in this process, for a profiler to see."""
        store, target = self._deployment.store, Target(actions=[self._poison])
        positions = current_positions(store, self._rounds)
        draft = Draft(store, self._rounds.recoveries, positions, quiet)
        draft.name(named_refs(store, target, positions, quiet), target)
        draft.rebuild("rollback")
