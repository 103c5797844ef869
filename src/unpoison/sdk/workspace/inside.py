"""The first process of a sandbox: lays out the tree, runs one command within its limits, and reports the new tree.

The request on stdin and the report on stdout are JSON. This file is passed as text to the sandbox's Python, so it uses
the standard library alone. The command could tamper with this process, so the host checks all that it reports.
"""

from __future__ import annotations

import base64
import json
import os
import resource
import select
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_POLL_SECONDS = 0.02
_MAX_PROCESSES = 256
_INODE_BYTES = 1024


def lay_out(tree: dict[str, list[str]]) -> None:
    for name, (kind, encoded) in tree.items():
        path, data = Path(name), base64.b64decode(encoded)
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "folder":
            path.mkdir(exist_ok=True)
        elif kind == "link":
            os.symlink(data, path)
        else:
            path.write_bytes(data)
            path.chmod(0o755 if kind == "executable" else 0o644)


def passed_limit(request: dict[str, Any], deadline: float) -> str | None:
    if time.monotonic() > deadline:
        return f"passed the time limit of {request['seconds']:g} s"
    processes = [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    if len(processes) > _MAX_PROCESSES:
        return f"passed the limit of {_MAX_PROCESSES} processes"
    used = 0
    for process in processes:
        with suppress(OSError):
            lines = Path("/proc", process, "status").read_bytes().splitlines()
            used += sum(int(line.split()[1]) << 10 for line in lines if line.startswith((b"RssAnon:", b"RssShmem:")))
    for folder in map(os.statvfs, request["writable"]):
        used += (folder.f_blocks - folder.f_bfree) * folder.f_frsize + (folder.f_files - folder.f_ffree) * _INODE_BYTES
    return f"passed the memory limit of {request['memory_mb']} MiB" if used > request["memory_mb"] << 20 else None


def run(request: dict[str, Any]) -> dict[str, Any]:
    memory, keep = request["memory_mb"] << 20, request["max_output_bytes"]

    def limit() -> None:
        # Not RLIMIT_AS: runtimes such as Go's reserve far more addresses than they use.
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    reader, writer = os.pipe()
    try:
        child = subprocess.Popen(
            request["command"], stdin=subprocess.DEVNULL, stdout=writer, stderr=writer, preexec_fn=limit
        )
    except OSError as error:
        return {"failure": f"could not start: {error.strerror}"}
    deadline, output, total = time.monotonic() + request["seconds"], bytearray(), 0
    code, failure, next_check = None, None, 0.0
    while code is None and not failure:
        if select.select([reader], [], [], _POLL_SECONDS)[0]:
            output += (chunk := os.read(reader, 1 << 16))
            total += len(chunk)
            del output[:-keep]
        # The first process inherits every orphan, and must reap them too.
        while code is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1]) if ended[0] == child.pid else None
        if code is None and time.monotonic() > next_check:
            failure, next_check = passed_limit(request, deadline), time.monotonic() + _POLL_SECONDS
    end_all_others()
    os.close(writer)
    while chunk := os.read(reader, 1 << 16):
        output += chunk
        total += len(chunk)
    cut = f"[{total - keep:,} earlier bytes are left out]\n" if total > keep else ""
    if code:
        failure = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
    return {"exit_code": code, "failure": failure, "output": cut + output[-keep:].decode(errors="replace")}


def end_all_others() -> None:
    """Nothing may change the tree while it is read. The signal reaches this sandbox's processes only."""
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()


def collect(max_bytes: int, max_entries: int) -> dict[str, Any]:
    tree: dict[str, tuple[str, str]] = {}
    pending, size = ["."], 0
    while pending:
        path = pending.pop()
        try:
            status = os.lstat(path)
            size += 0 if stat.S_ISDIR(status.st_mode) else status.st_size
            if size > max_bytes or len(tree) >= max_entries:
                return {"too_large": path}
            if stat.S_ISDIR(status.st_mode):
                kind, data = "folder", b""
                pending += [os.path.normpath(f"{path}/{name}") for name in sorted(os.listdir(path), reverse=True)]
            elif stat.S_ISLNK(status.st_mode):
                kind, data = "link", os.fsencode(os.readlink(path))
            elif stat.S_ISREG(status.st_mode):
                kind, data = "executable" if status.st_mode & stat.S_IXUSR else "file", Path(path).read_bytes()
            else:
                return {"refused": (path, "it is a FIFO, a socket or a device")}
        except OSError as error:
            return {"refused": (path, f"it cannot be read ({error.strerror})")}
        if path != ".":
            tree[path] = kind, base64.b64encode(data).decode()
    return {"tree": tree}


def main() -> None:
    if os.getpid() != 1:
        sys.exit("This runs only as the first process of a sandbox.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    request = json.load(sys.stdin.buffer)
    report: dict[str, Any]
    try:
        lay_out(request.pop("tree"))
    except OSError as error:
        report = {"failure": f"could not get its tree into {request['memory_mb']} MiB of memory ({error})"}
    else:
        report = run(request)
    if not report["failure"]:
        report.update(collect(request["max_bytes"], request["max_entries"]))
    print("\n" + json.dumps(report))


if __name__ == "__main__":
    main()
