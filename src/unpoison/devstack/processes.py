"""Detached processes, which a later process can find and stop without ever signalling a stranger."""

import os
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from unpoison.core.errors import Unavailable
from unpoison.storage.clock import Clock

if TYPE_CHECKING:
    import psutil

_KILL_SECONDS = 10

# Our own children, kept so that they are reaped when they exit.
_children: dict[int, subprocess.Popen[bytes]] = {}


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    env: Mapping[str, str]
    folder: Path | None = None


@dataclass(frozen=True)
class Process:
    """A pid with its start time: the system reuses pids, but not the pair."""

    pid: int
    started: float

    def alive(self) -> bool:
        return self._find() is not None

    def listens_on(self, port: int) -> bool:
        import psutil

        with suppress(psutil.Error):
            if found := self._find():
                sockets = found.net_connections("tcp")
                return any(each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,) for each in sockets)
        return False

    def signal(self, *, kill: bool) -> None:
        import psutil

        with suppress(psutil.NoSuchProcess):
            if found := self._find():
                found.kill() if kill else found.terminate()

    def _find(self) -> "psutil.Process | None":
        import psutil

        if (child := _children.get(self.pid)) and child.poll() is not None:
            _children.pop(self.pid, None)
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            found = psutil.Process(self.pid)
            # A process shows as a zombie once its first thread ends, but holds its ports until the last one does.
            ended = found.status() == psutil.STATUS_ZOMBIE and found.num_threads() <= 1
            if not ended and _start_time(found) == self.started:
                return found
        return None


def spawn(launch: Launch, log: Path) -> Process:
    """Starts a process that outlives this one and its terminal."""
    import psutil

    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        child = subprocess.Popen(
            launch.command,
            env=launch.env,
            cwd=launch.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    _children[child.pid] = child
    return Process(child.pid, _start_time(psutil.Process(child.pid)))


def end(processes: Collection[Process], grace_seconds: float) -> None:
    """Sends SIGTERM to all, then SIGKILL to those that outlast the grace. With no grace, only SIGKILL."""
    for process in processes:
        process.signal(kill=grace_seconds == 0)
    if _all_exit(processes, grace_seconds):
        return
    for process in processes:
        process.signal(kill=True)
    if not _all_exit(processes, _KILL_SECONDS):
        pids = [process.pid for process in processes if process.alive()]
        raise Unavailable(f"The processes {pids} outlived SIGKILL, perhaps stuck on a disk. Try again later.")


def log_tail(log: Path, lines: int = 25) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 8192))
            text = file.read().decode(errors="replace")
    except OSError as error:
        return f"Its log cannot be read: {error}"
    return "\n    ".join([f"The end of {log}:", *(text.splitlines()[-lines:] or ["(empty)"])])


def _all_exit(processes: Collection[Process], seconds: float) -> bool:
    return Clock().wait_until(lambda: not any(process.alive() for process in processes), seconds, 0.02)


def _start_time(process: "psutil.Process") -> float:
    import psutil

    # Linux counts from boot, and its idea of when that was moves whenever the clock is set.
    origin = psutil.boot_time() if sys.platform == "linux" else 0.0
    return round(process.create_time() - origin, 2)
