"""How each server is configured and launched. Each runs in its own folder, and names its files relative to that."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from unpoison.core.errors import Unavailable
from unpoison.devstack.ports import HOST
from unpoison.devstack.processes import Launch
from unpoison.devstack.programs import Programs
from unpoison.devstack.state import State

_FORMAT_SECONDS = 120
_JVM_OPTIONS = (
    "-Xms128m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
)


def kafka_tuning(brokers: int) -> dict[str, str]:
    """The properties of a small cluster that starts and fails over quickly, wherever it listens."""
    replicas = min(brokers, 3)
    in_sync = replicas // 2 + 1
    return {
        "process.roles": "broker,controller",
        "controller.listener.names": "CONTROLLER",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "auto.create.topics.enable": "false",
        "default.replication.factor": str(replicas),
        "min.insync.replicas": str(in_sync),
        "offsets.topic.num.partitions": "2",
        "offsets.topic.replication.factor": str(replicas),
        "transaction.state.log.num.partitions": "2",
        "transaction.state.log.replication.factor": str(replicas),
        "transaction.state.log.min.isr": str(in_sync),
        "share.coordinator.state.topic.num.partitions": "1",
        "share.coordinator.state.topic.replication.factor": str(replicas),
        "share.coordinator.state.topic.min.isr": str(in_sync),
        "group.initial.rebalance.delay.ms": "0",
        "group.min.session.timeout.ms": "1000",
        "broker.heartbeat.interval.ms": "500",
        "broker.session.timeout.ms": "6000",
        "log.cleaner.dedupe.buffer.size": str(8 * 1024 * 1024),
        "metric.reporters": "",
    }


def kafka(name: str, state: State, programs: Programs, folder: Path, overrides: Mapping[str, str]) -> Launch:
    """Writes a node's properties, and formats its storage the first time. Each node is a broker and a controller."""
    nodes = {broker: node for node, broker in enumerate(state.broker_names, start=1)}
    properties = {
        **kafka_tuning(state.brokers),
        "node.id": str(nodes[name]),
        "log.dirs": "data",
        "listeners": f"PLAINTEXT://{state.address(name)},CONTROLLER://{state.address(f'{name}-controller')}",
        "advertised.listeners": f"PLAINTEXT://{state.address(name)}",
        # A static quorum: a dynamic one stores its addresses with the data, so its ports could never change.
        "controller.quorum.voters": ",".join(
            f"{node}@{state.address(f'{broker}-controller')}" for broker, node in nodes.items()
        ),
        **overrides,
    }
    (folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    java = [str(programs.java), *_JVM_OPTIONS, "-cp", str(programs.kafka_jars / "*")]
    if not (folder / "data" / "meta.properties").exists():
        _format_storage(name, java, state.cluster_id, folder)
    return Launch([*java, "kafka.Kafka", "server.properties"], os.environ, folder)


def _format_storage(name: str, java: Sequence[str], cluster_id: str, folder: Path) -> None:
    command = [*java, "kafka.tools.StorageTool", "format", "--cluster-id", cluster_id, "--config", "server.properties"]
    try:
        subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_FORMAT_SECONDS,
            check=True,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        output = (error.output or b"").decode(errors="replace").strip()[:1500]
        raise Unavailable(
            f"{name} could not format its storage in {folder}. Fix the cause and try again:\n"
            f"{output or 'It printed nothing; the machine may be overloaded.'}"
        ) from None


def redis(state: State, programs: Programs, folder: Path, overrides: Sequence[str]) -> Launch:
    # Nothing is saved: the view can always be rebuilt. Of two lines for one setting, the later wins.
    lines = [f"bind {HOST}", f"port {state.ports['redis']}", 'save ""', "appendonly no", *overrides]
    (folder / "redis.conf").write_text("".join(f"{line}\n" for line in lines))
    # Redis refuses to start under a locale that the system lacks.
    return Launch([str(programs.redis), "redis.conf"], {**os.environ, "LC_ALL": "C"}, folder)


def minio_env(state: State) -> dict[str, str]:
    return {
        "MINIO_ROOT_USER": state.access_key,
        "MINIO_ROOT_PASSWORD": state.secret_key,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }


def minio(state: State, programs: Programs, folder: Path) -> Launch:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("MINIO_")}
    command = [str(programs.minio), "server", "--quiet", "--address", state.address("minio")]
    command += ["--certs-dir", str(folder / "certs"), str(folder / "data")]
    return Launch(command, inherited | minio_env(state), folder)
