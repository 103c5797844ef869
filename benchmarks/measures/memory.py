"""Each service's peak memory, on one log and on another of ten times its length with the same keys."""

from collections.abc import Iterator

from benchmarks.bench import Bench, say
from benchmarks.figures import Figure, check
from benchmarks.incident import Incident
from benchmarks.workload import Workload

_SERVICES = ("journal", "snapshotter", "replayer")


def _peaks(bench: Bench, actions: int) -> dict[str, float]:
    """Loading, snapshots, a replay of the whole log, and a rebuild of the view."""
    say(f"Loading {actions:,} actions")
    with bench.deploy(_SERVICES) as deployment:
        store, workload = deployment.store, Workload(deployment.store, partitions=100)
        incident = Incident(deployment, workload, "price", counting=True)
        workload.fill(actions)
        deployment.operator.take_snapshots()
        incident.recover("replay")
        for shard in range(store.layout.shards):
            store.view.clear(shard)
        store.catch_up()
        check("the rebuilt state", deployment.swarm.state(), workload.expected)
        # The model would take many times as long as all the rest, and its fixed size would flatter the ratio.
        (config := bench.folder / "words.toml").write_text("[detector]\nmodel = false\n")
        deployment.start("detector", UNPOISON_CONFIG=str(config))
        deployment.wait_for_detector()
        return {service: deployment.peak_megabytes(service) for service in (*_SERVICES, "detector")}


def measure(bench: Bench) -> Iterator[Figure]:
    few = max(bench.scaled(50_000), 2000)
    short, long = _peaks(bench, few), _peaks(bench, 10 * few)
    for service in short:
        yield Figure(
            f"Peak memory of the {service}, {10 * few:,} against {few:,}",
            [long[service]],
            [short[service]],
            "MB",
            at_most=1.5,
        )
