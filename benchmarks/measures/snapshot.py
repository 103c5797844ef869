"""The bytes of a snapshot after one key in a hundred has changed."""

import random
import uuid
from collections.abc import Iterator

import unpoison
from benchmarks.bench import Bench
from benchmarks.figures import REPEATS, Figure, check
from unpoison.history.verify import verify
from unpoison.runtime.connection import open_swarm
from unpoison.runtime.settings import load_settings

_KEYS = 20_000


def _sizes(bench: Bench, seed: int) -> tuple[int, int]:
    """Objects are the same bytes in a folder as in S3, and easier to count there."""
    chance, folder, keys = random.Random(seed), bench.folder / uuid.uuid4().hex, max(bench.scaled(_KEYS), 5000)

    def write_and_snapshot(swarm: unpoison.Swarm, numbers: list[int]) -> int:
        swarm.publish(
            {
                "id": uuid.uuid4().hex,
                "partition": f"customer/{number % 1000}",
                "agent": "clerk",
                "ops": [{"op": "set", "key": f"item/{number}", "value": chance.randbytes(125).hex()}],
            }
            for number in numbers
        )
        swarm._operator.take_snapshots()
        files = (file for kind in ("chunks", "snapshots") for file in (folder / "objects" / kind).rglob("*"))
        return sum(file.stat().st_size for file in files if file.is_file())

    with open_swarm(load_settings(kafka=None, dir=folder, snapshot_actions=keys)) as swarm:
        first = write_and_snapshot(swarm, list(range(keys)))
        both = write_and_snapshot(swarm, chance.sample(range(keys), keys // 100))
        verified = verify(swarm._store)
        check("the snapshots", (verified.ok, verified.keys, verified.warnings), (True, keys, []))
    return first, both - first


def measure(bench: Bench) -> Iterator[Figure]:
    first, second = zip(*(_sizes(bench, seed) for seed in range(REPEATS)), strict=True)
    yield Figure("A snapshot after 1% of the keys changed, against the first", second, first, "B", at_most=0.05)
