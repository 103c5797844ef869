"""Replaying a whole log, from the command to the repaired view."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks.agents import Agent
from benchmarks.bench import Bench, Deployment, say
from benchmarks.figures import REPEATS, Figure, check, interleave
from benchmarks.incident import Incident
from benchmarks.peers import eventsourcing_rates, floor_rate
from benchmarks.workload import Workload

_PEER_EVENTS = 20_000


def _replays(bench: Bench, deployment: Deployment, incident: Incident, title: str) -> Iterator[Figure]:
    positions = deployment.store.log.ends("actions")

    def replay() -> float:
        report = incident.recover("replay")
        consumed = sum(one.end - one.start for one in report.replayed)
        check("whether the whole log was replayed", consumed >= sum(positions), True)
        return consumed / report.seconds

    ours, floor = interleave(replay, lambda: floor_rate(deployment.topic, positions))
    peer = [eventsourcing_rates(bench.folder, max(bench.scaled(_PEER_EVENTS), 1000))[1] for _ in range(REPEATS)]
    yield Figure(f"Replay, {title}, against the floor", ours, floor, "/s", at_least=0.4)
    yield Figure(f"Replay, {title}, against eventsourcing", ours, peer, "/s", at_least=5)


def measure(bench: Bench) -> Iterator[Figure]:
    count = max(bench.scaled(1_000_000), 2000)
    with bench.deploy() as deployment:
        say(f"Loading {count:,} actions")
        workload = Workload(deployment.store)
        incident = Incident(deployment, workload, "price", counting=True)
        workload.fill(count)
        deployment.operator.take_snapshots()
        deployment.stop("snapshotter")
        yield from _replays(bench, deployment, incident, f"{count:,} from the archive")
        slow, fast = interleave(lambda: incident.recover("replay").seconds, lambda: incident.recover().seconds)
        yield Figure(f"Replay's time against rollback's, 100 of {count:,}", slow, fast, at_least=20)

        agent = Agent(deployment.swarm)

        def rate(*, replaying: bool) -> float:
            with agent.working():
                steps, began = len(agent.seconds), time.perf_counter()
                if replaying:
                    recovery = deployment.swarm.recover(["price"], strategy="replay").recovery
                else:
                    time.sleep(min(median(slow), 1))
                rate = (len(agent.seconds) - steps) / (time.perf_counter() - began)
            if replaying:
                deployment.swarm.undo(recovery)
            return rate

        during, usual = interleave(lambda: rate(replaying=True), lambda: rate(replaying=False))
        yield Figure("Steps during that replay against their usual rate", during, usual, "/s", at_least=0.8)

    count = max(bench.scaled(300_000), 2000)
    with bench.deploy(["journal", "replayer"]) as deployment:
        say(f"Loading {count:,} actions into one partition")
        workload = Workload(deployment.store, busy_share=1)
        incident = Incident(deployment, workload, "price", counting=True)
        workload.fill(count)
        yield from _replays(bench, deployment, incident, f"{count:,} on one partition, from Kafka")
