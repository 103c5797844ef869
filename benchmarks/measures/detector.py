"""The detector on Kafka against a Faust agent that does nothing, in records per CPU-second of the consuming process."""

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from typing import Any

import msgspec

from benchmarks.bench import Bench, Deployment, say
from benchmarks.figures import Figure, WrongResult, check, interleave
from unpoison.formats.config import DetectorOptions
from unpoison.records.findings import read_findings
from unpoison.runtime.access import kafka_access
from unpoison.runtime.settings import load_settings
from unpoison_detector.app import make_app
from unpoison_detector.config import Config
from unpoison_detector.kafka_detector import StreamingDetector

_ACTIONS = 20_000
_MODEL_ACTIONS = 2000
_PATIENCE_SECONDS = 600
_THINGS = ("lamp", "chair", "kettle", "router", "monitor", "jacket", "heater", "camera")
_STATES = ("left the depot", "is waiting at customs", "was packed this morning", "arrived with a dented box")
_numbers = count()


def _conversation(rng: random.Random) -> Iterator[dict[str, Any]]:
    """A request, then five calls and their results. Each result has numbers, and a sentence that no other has."""
    name = f"t{next(_numbers)}"
    common = {"partition": f"customer/{name}", "thread": name, "agent": "clerk"}
    yield common | {"id": name, "kind": "request", "input": f"Where is the {rng.choice(_THINGS)} that I ordered?"}
    for step in range(5):
        order, call = f"{name}-{step}", f"{name}/call{step}"
        yield common | {"id": call, "kind": "tool_call", "name": "track", "input": {"order": order}}
        note = f"The {rng.choice(_THINGS)} of order {order} {rng.choice(_STATES)}."
        items = [{"sku": f"S{rng.randrange(9999)}", "price": rng.randrange(2000, 9000) / 100} for _ in range(2)]
        output = {"order": order, "days": rng.randint(1, 9), "items": items, "note": note}
        ops = [{"op": "incr", "key": "lookups", "value": 1}]
        yield common | {
            "id": order,
            "kind": "tool_result",
            "name": "track",
            "parents": [call],
            "output": output,
            "ops": ops,
        }


def _load(deployment: Deployment, actions: int) -> tuple[int, str]:
    """Appends about so many, and one fault. Returns their number and its id, once the journal has passed them."""
    store, rng = deployment.store, random.Random(0)
    batch = [action for _ in range(actions // 11 + 5) for action in _conversation(rng)]
    batch[-1]["output"]["days"] = 9999
    store.log.append("actions", [(store.layout.shard_of(a["partition"]), None, msgspec.json.encode(a)) for a in batch])
    store.catch_up()
    return len(batch), batch[-1]["id"]


def _empty(deployment: Deployment, actions: int) -> float:
    starts = deployment.store.log.ends("actions")
    left, times = _load(deployment, actions)[0], []
    total, settings = left, load_settings()

    async def take(event: Any) -> None:
        nonlocal left
        event.ack()
        if event.message.offset >= starts[event.message.partition]:
            left -= 1
            if left in (total - 1, 0):
                times.append(time.process_time())

    async def consume() -> None:
        app = make_app(settings.kafka, deployment.name, kafka_access(settings), take)
        starting = asyncio.create_task(app.start())
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while left > 0:
                await asyncio.sleep(0.05)
        await app.stop()
        await starting

    asyncio.run(consume())
    return total / (times[1] - times[0])


def _checked(deployment: Deployment, actions: int, options: DetectorOptions) -> float:
    (total, fault), settings, store = _load(deployment, actions), load_settings(), deployment.store
    ends, access = store.log.ends("actions"), kafka_access(settings)
    detector = StreamingDetector(store, Config(options), servers=settings.kafka, name=deployment.name, access=access)
    with closing(detector):
        pipeline, deadline, busy = detector._pipeline, time.monotonic() + _PATIENCE_SECONDS, False
        started = time.process_time()
        while tuple(pipeline.positions.values()) != ends:
            started = started if busy else time.process_time()
            busy = detector.step(0.1) or busy
            if time.monotonic() > deadline:
                raise WrongResult("the detector did not reach the log's end")
        rate = total / (time.process_time() - started)
    check("the planted fault", [one.check for one in read_findings(store) if one.action == fault], ["outlier"])
    if options.model:
        check("what did not run", pipeline._runner.notices, [])
    return rate


def measure(bench: Bench) -> Iterator[Figure]:
    actions, unit = bench.scaled(_ACTIONS), "a CPU-s"
    with bench.deploy(["journal"]) as plain, bench.deploy(["journal"]) as checking:
        say("Consuming, with and without the checks")
        checked, empty = interleave(
            lambda: _checked(checking, actions, DetectorOptions(model=False)), lambda: _empty(plain, actions)
        )
        yield Figure("Detector with no model against an empty Faust agent", checked, empty, unit, at_least=0.5)
        rate = _checked(checking, actions, DetectorOptions(off=("injection",)))
        yield Figure("Detector with no injection check", [rate], empty, unit)
        rate = _checked(checking, bench.scaled(_MODEL_ACTIONS), DetectorOptions(model=True))
        yield Figure("Detector with the model, its loading included", [rate], empty, unit)
