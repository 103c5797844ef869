"""The faults. Each is a context manager: it strikes on entry, shows that it did, and is mended on exit.

What it yields waits until the swarm has had to cope with it.
"""

import signal
import socket
import time
from contextlib import closing, contextmanager, suppress
from functools import partial

import psutil
import pytest
import redis
from confluent_kafka import KafkaException

from support.worlds import PATIENCE, eventually
from unpoison import Unavailable

_OUTAGE_SECONDS = 1


@contextmanager
def frozen(pid):
    process = psutil.Process(pid)
    process.suspend()
    try:
        eventually(lambda: process.status() == psutil.STATUS_STOPPED, what="the process to stop")
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def _evicted(rig, service):
    left = 1 if service == "journal" else 0
    eventually(lambda: rig.owners(service) == left, 60, f"Kafka to give up on the {service}")
    if left:
        rig.load.wait_for_progress()  # On every shard, so the other journal has taken over.


@contextmanager
def kill(service, rig):
    process = rig.processes[service]
    process.kill()
    assert process.wait(PATIENCE) == -signal.SIGKILL
    # A journal stays dead until the other has its shards. The rest are started again at once, as a supervisor would.
    if service != "journal":
        rig.start(service)
    yield partial(_evicted, rig, service) if service == "journal" else lambda: None
    if service == "journal":
        rig.start(service)


@contextmanager
def pause(service, rig):
    with frozen(rig.processes[service].pid):
        yield partial(_evicted, rig, service)


@contextmanager
def flush_redis(rig):
    with closing(redis.Redis.from_url(rig.world.env["UNPOISON_REDIS"])) as client:
        before, _, after = client.pipeline(transaction=True).dbsize().flushall().dbsize().execute()
    assert before > after == 0
    yield lambda: None


@contextmanager
def away(server, rig):
    """Kills a server. Redis saves nothing, so it comes back empty."""
    assert rig.stack.pid(server)
    rig.stack.stop(server, kill=True)
    try:
        if server == "kafka":
            host, port = rig.world.env["UNPOISON_KAFKA"].split(":")
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((host, int(port)), 5)
        else:
            with pytest.raises(Unavailable):
                rig.world.swarm.state("p0") if server == "redis" else rig.store.objects.get("identity")
        yield partial(time.sleep, _OUTAGE_SECONDS)
    finally:
        rig.stack.start(server)


def _shards(rig):
    topic = f"{rig.world.name}.actions"
    with suppress(KafkaException):
        return list(rig.kafka.list_topics(topic, timeout=2).topics[topic].partitions.values())


@contextmanager
def lose_leader(rig):
    leader = eventually(lambda: _shards(rig))[0].leader
    rig.stack.stop(f"kafka-{leader}", kill=True)

    def replaced():
        eventually(
            lambda: (shards := _shards(rig)) and all(shard.leader not in (-1, leader) for shard in shards),
            60,
            "a new leader",
        )
        rig.load.wait_for_progress()  # With the old leader still dead.

    try:
        yield replaced
    finally:
        rig.stack.start(f"kafka-{leader}")
        eventually(
            lambda: (shards := _shards(rig)) and all(len(shard.isrs) == 3 for shard in shards), 90, "three copies"
        )


FAULTS = {
    **{
        f"{fault.__name__}_{service}": partial(fault, service)
        for service in ("journal", "replayer", "snapshotter", "detector")
        for fault in (kill, pause)
    },
    "flush_redis": flush_redis,
    "restart_redis": partial(away, "redis"),
    "restart_minio": partial(away, "minio"),
    "restart_kafka": partial(away, "kafka"),
}
