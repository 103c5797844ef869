"""Starts and stops the local stack. Any process that is given the same folder controls the same stack."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from unpoison.core.errors import Unavailable, UnpoisonError
from unpoison.devstack import ports, probes, processes, programs, servers
from unpoison.devstack.processes import Launch
from unpoison.devstack.state import State
from unpoison.storage.clock import Clock

SERVICES = ("journal", "snapshotter", "detector", "replayer")

_SERVER_MODULES = ("boto3", "confluent_kafka", "platformdirs", "psutil", "rattler", "redis")
_READY_SECONDS = 120
_GRACE_SECONDS = 15
_LOCK_SECONDS = 300
# Inherited from a user's shell, these would spoil the local keys or send the services to another object store.
_FOREIGN_AWS_VARIABLES = (
    "AWS_DEFAULT_PROFILE",
    "AWS_ENDPOINT_URL_S3",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    "AWS_PROFILE",
    "AWS_SECURITY_TOKEN",
    "AWS_SESSION_TOKEN",
)


class LocalStack:
    """Kafka, Redis, MinIO and the services as detached processes, with their data and logs in `folder/dev`.

    The servers are named `kafka`, `redis` and `minio`; with several brokers, `kafka-1`, `kafka-2` and so on. Three
    brokers survive the loss of one. `kafka_properties` and `redis_config` (lines of `redis.conf`) override the defaults
    of the servers that this object starts.
    """

    def __init__(
        self,
        folder: Path,
        *,
        brokers: int = 1,
        kafka_properties: Mapping[str, str] | None = None,
        redis_config: Sequence[str] = (),
    ) -> None:
        if brokers < 1:
            raise UnpoisonError(f"A local stack needs at least one broker, not {brokers}.")
        self._folder = folder.absolute() / "dev"
        self._state_file = self._folder / "stack.json"
        self._brokers = brokers
        self._kafka_properties = kafka_properties or {}
        self._redis_config = redis_config

    def start_servers(self) -> dict[str, str]:
        """Starts the servers that are not running. Once all answer, returns the variables that a client needs."""
        return self._bring_up(services=())

    def up(self) -> dict[str, str]:
        """As `start_servers`, and then starts the services that are not running."""
        programs.require("faust", *_SERVER_MODULES)
        return self._bring_up(SERVICES)

    def down(self) -> dict[str, str]:
        """Stops everything and keeps the data. Returns the variables that were in use, if any."""
        if not self._state_file.exists():
            return {}
        with self._locked():
            state = self._load()
            env = state.env() if state.processes else {}
            self._stop(state, list(state.processes))
            return env

    def start(self, name: str) -> None:
        """Starts one server or service again, on the same port and data, and waits until it answers."""
        self._load(name)
        with self._locked():
            self._start(self._load(), [name])

    def stop(self, name: str, kill: bool = False) -> None:
        """Stops one server or service, and waits until it is gone. `kill` gives it no chance to clean up."""
        self._load(name)
        with self._locked():
            self._stop(self._load(), [name], grace_seconds=0 if kill else _GRACE_SECONDS)

    def pid(self, name: str) -> int | None:
        """The process id of a server or service, or None if it is not running."""
        state = self._load(name)
        return state.processes[name].pid if state.running(name) else None

    def log_file(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.log"

    def _bring_up(self, services: Sequence[str]) -> dict[str, str]:
        programs.require(*_SERVER_MODULES)
        with self._locked():
            state = State.load(self._state_file) or State.new(self._brokers)
            if state.brokers != self._brokers:
                raise UnpoisonError(
                    f"{self._folder} holds the data of {state.brokers} Kafka broker(s), not {self._brokers}. "
                    "Use that number, or another folder."
                )
            if not any(state.running(name) for name in state.processes):
                _choose_ports(state)
                state.save(self._state_file)
            self._start(state, state.server_names, services)
            return state.env()

    def _start(self, state: State, *waves: Sequence[str]) -> None:
        """Starts each stage's members side by side, once the stage before is ready. A failure undoes this call only."""
        stopped = [name for wave in waves for name in wave if not state.running(name)]
        try:
            for wave in waves:
                for name, launch in self._launches(state, [name for name in wave if name in stopped]):
                    state.processes[name] = processes.spawn(launch, self.log_file(name))
                    state.save(self._state_file)
                self._wait_until_ready(state, wave)
        except BaseException:
            self._stop(state, stopped)
            raise

    def _stop(self, state: State, names: Iterable[str], grace_seconds: float = _GRACE_SECONDS) -> None:
        known = {name: state.processes[name] for name in names if name in state.processes}
        # Services first: they need the servers in order to leave cleanly.
        processes.end([process for name, process in known.items() if name in SERVICES], grace_seconds)
        processes.end([process for name, process in known.items() if name not in SERVICES], grace_seconds)
        for name in known:
            del state.processes[name]
        state.save(self._state_file)

    def _launches(self, state: State, names: Sequence[str]) -> Iterator[tuple[str, Launch]]:
        installed = None
        for name in names:
            if name in SERVICES:
                yield name, self._service(state, name)
            else:
                installed = installed or programs.install()
                yield name, self._server(state, name, installed)

    def _server(self, state: State, name: str, installed: programs.Programs) -> Launch:
        for port_name in state.port_names(name):
            if not ports.is_free(state.ports[port_name]):
                raise Unavailable(
                    f"{name} cannot start: another program has taken {state.address(port_name)}. "
                    "Run `unpoison dev down`, then `unpoison dev up`, which moves it to a free port."
                )
        folder = self._folder / name
        folder.mkdir(exist_ok=True)
        if name == "redis":
            return servers.redis(state, installed, folder, self._redis_config)
        if name == "minio":
            return servers.minio(state, installed, folder)
        return servers.kafka(name, state, installed, folder, self._kafka_properties)

    def _service(self, state: State, name: str) -> Launch:
        ready_file = self._ready_file(name)
        ready_file.unlink(missing_ok=True)
        inherited = {key: value for key, value in os.environ.items() if key not in _FOREIGN_AWS_VARIABLES}
        env = inherited | state.env() | {"UNPOISON_READY_FILE": str(ready_file)}
        return Launch([sys.executable, "-m", "unpoison", "serve", name], env)

    def _wait_until_ready(self, state: State, names: Sequence[str]) -> None:
        waiting = list(names)

        def all_ready() -> bool:
            waiting[:] = [name for name in waiting if not self._is_ready(state, name)]
            for name in names:
                if not state.running(name):
                    raise self._failure(name, "exited while the stack was starting")
            return not waiting

        if not Clock().wait_until(all_ready, _READY_SECONDS, 0.1):
            raise self._failure(waiting[0], f"was not ready after {_READY_SECONDS} s")

    def _is_ready(self, state: State, name: str) -> bool:
        if name in SERVICES:
            return self._ready_file(name).exists()
        # The port must be our process's own: a stranger that took it first could answer too.
        return state.processes[name].listens_on(state.ports[name]) and probes.answers(name, state)

    def _failure(self, name: str, problem: str) -> Unavailable:
        return Unavailable(f"{name} {problem}. Fix the cause and try again. {processes.log_tail(self.log_file(name))}")

    def _ready_file(self, service: str) -> Path:
        return self._folder / f"{service}.ready"

    def _load(self, member: str | None = None) -> State:
        programs.require("psutil")
        state = State.load(self._state_file)
        if state is None:
            raise UnpoisonError(f"There is no local stack in {self._folder}. Run `unpoison dev up` first.")
        members = [*state.server_names, *SERVICES]
        if member is not None and member not in members:
            raise UnpoisonError(f"The local stack has no {member!r}. Choose from: {', '.join(members)}.")
        return state

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self._folder / "stack.lock", timeout=_LOCK_SECONDS):
                yield
        except Timeout:
            raise Unavailable(
                f"Another process is starting or stopping the stack in {self._folder}. Let it finish, then try again."
            ) from None
        except OSError as error:
            raise UnpoisonError(
                f"The local stack in {self._folder} cannot run: {error}. Fix that, or use another UNPOISON_DIR."
            ) from error


def _choose_ports(state: State) -> None:
    """Keeps each port that is still free, so that the variables in a user's shell stay good."""
    for server in state.server_names:
        for name in state.port_names(server):
            if name not in state.ports or not ports.is_free(state.ports[name]):
                state.ports[name] = ports.free_port(reserved=state.ports.values())
