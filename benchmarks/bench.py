"""The servers of one run, and the swarms that a measure starts on them."""

import cProfile
import os
import pstats
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import STDOUT, Popen, TimeoutExpired

from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient

from unpoison.core.errors import Unavailable
from unpoison.devstack.processes import log_tail
from unpoison.devstack.stack import LocalStack
from unpoison.runtime.connection import open_swarm
from unpoison.runtime.settings import load_settings

_READY_SECONDS = 120
_GRACE_SECONDS = 15
_PROFILE_LINES = 25


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Deployment(ExitStack):
    """One swarm with its own topics, keys and objects. Its services are processes, and end with it."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self.name = folder, f"b{uuid.uuid4().hex[:10]}"
        self.s3 = f"{os.environ['UNPOISON_S3']}/{self.name}"
        self.topic = f"{self.name}.actions"
        self._processes: list[tuple[str, Popen[bytes]]] = []

    def start(self, service: str, **settings: str) -> None:
        """Start one more process of a service, and wait until it is ready."""
        ready, log = (self._folder / f"{self.name}-{len(self._processes)}.{end}" for end in ("ready", "log"))
        own = {"UNPOISON_NAME": self.name, "UNPOISON_S3": self.s3, "UNPOISON_READY_FILE": str(ready)}
        with log.open("wb") as output:
            command = [sys.executable, "-m", "unpoison", "serve", service]
            process = Popen(command, env=os.environ | own | settings, stdout=output, stderr=STDOUT)
        self.callback(_end, process)
        self._processes.append((service, process))
        deadline = time.monotonic() + _READY_SECONDS
        while not ready.exists():
            if process.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"the {service} did not become ready. {log_tail(log)}")
            time.sleep(0.05)

    def stop(self, service: str) -> None:
        for name, process in self._processes:
            if name == service:
                _end(process)

    def peak_megabytes(self, service: str) -> float:
        """Linux's high-water mark of resident memory."""
        (process,) = (process for name, process in self._processes if name == service)
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1000

    def wait_for_detector(self) -> None:
        """Until its group has committed the log's end, bar the barriers there."""
        admin = AdminClient({"bootstrap.servers": os.environ["UNPOISON_KAFKA"]})
        ends, done, moved = self.store.log.ends("actions"), 0, time.monotonic()
        while done < sum(ends) - 4 * len(ends):
            time.sleep(0.5)
            (asked,) = admin.list_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(f"{self.name}.detector")]
            ).values()
            if (now := sum(max(shard.offset, 0) for shard in asked.result().topic_partitions)) > done:
                done, moved = now, time.monotonic()
            elif time.monotonic() - moved > _READY_SECONDS:
                raise Unavailable(f"the detector stands at {done:,} of {sum(ends):,} records.")

    def connect(self) -> None:
        self.swarm = self.enter_context(open_swarm(load_settings(name=self.name, s3=self.s3)))
        self.store, self.operator = self.swarm._store, self.swarm._operator


def _end(process: Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except TimeoutExpired:
        process.kill()
        process.wait()


@dataclass(frozen=True)
class Bench:
    folder: Path
    scale: float
    profiling: bool

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    @contextmanager
    def deploy(self, services: Sequence[str] = ("journal", "snapshotter", "replayer")) -> Iterator[Deployment]:
        with Deployment(self.folder) as deployment:
            for service in services:
                deployment.start(service)
            deployment.connect()
            yield deployment

    def profile(self, title: str, work: Callable[[], object]) -> None:
        """With `--profile`, run `work` in this process and print where its time went."""
        if self.profiling:
            work()  # Connections and caches are warm in a service too.
            profiler = cProfile.Profile()
            profiler.runcall(work)
            say(f"Profile of {title}")
            pstats.Stats(profiler, stream=sys.stderr).strip_dirs().sort_stats("cumulative").print_stats(_PROFILE_LINES)


@contextmanager
def open_bench(scale: float, profiling: bool) -> Iterator[Bench]:
    """Start Kafka, Redis and MinIO in a temporary folder, and point this process's environment at them alone."""
    for name in [name for name in os.environ if name.startswith(("UNPOISON_", "AWS_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="unpoison-bench-") as folder:
        stack = LocalStack(Path(folder))
        try:
            say("Starting Kafka, Redis and MinIO")
            os.environ.update(stack.start_servers())
            yield Bench(Path(folder), scale, profiling)
        finally:
            stack.down()
