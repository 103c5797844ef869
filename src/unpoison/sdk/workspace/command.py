"""One run: a tree and a command go into a new sandbox, and a checked tree comes back."""

import base64
import json
import os
import selectors
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from threading import Event

import msgspec

from unpoison.core.errors import Refused, Unavailable
from unpoison.sdk.workspace.diff import printable
from unpoison.sdk.workspace.sandboxes import INSTALL, WRITABLE, Sandbox
from unpoison.sdk.workspace.tree import MAX_ENTRIES, MAX_TREE_BYTES, Entry, Kind, Tree, check, refusal, too_large

MAX_OUTPUT_BYTES = 1 << 20
_MAX_REPORT_BYTES = 4 * MAX_TREE_BYTES
_SETUP_SECONDS = 30


@dataclass(frozen=True)
class Result:
    """What a command in a workspace returned."""

    exit_code: int
    """The command's exit code."""
    output: str
    """What the command wrote to stdout and stderr."""


class RunFailed(Refused):
    """A command failed or passed a limit. `exit_code` is None unless it ended by itself."""

    def __init__(self, message: str, exit_code: int | None = None, output: str = "") -> None:
        super().__init__(message)
        self.exit_code, self.output = exit_code, output


class _Report(msgspec.Struct):
    failure: str | None
    exit_code: int | None = None
    output: str = ""
    refused: tuple[str, str] | None = None
    too_large: str | None = None
    tree: dict[str, tuple[Kind, bytes]] = {}


def run_command(
    sandbox: Sandbox, tree: Tree, prefix: str, command: Sequence[str], seconds: float, stop: Event
) -> tuple[Tree, Result]:
    is_list = isinstance(command, list | tuple)
    if not (is_list and command and all(isinstance(word, str) and "\0" not in word for word in command)):
        raise Refused(f'a command is a list of strings without NUL, such as ["sh", "-c", "make"], not {command!r:.80}.')
    request = {
        "tree": {path: (kind, base64.b64encode(data).decode()) for path, (kind, data) in tree.items()},
        "command": command,
        "seconds": seconds,
        "memory_mb": sandbox.memory_mb,
        "writable": WRITABLE,
        "max_output_bytes": MAX_OUTPUT_BYTES,
        "max_bytes": MAX_TREE_BYTES,
        "max_entries": MAX_ENTRIES,
    }
    with sandbox.python(resources.files(__package__).joinpath("inside.py").read_text()) as process:
        answer = _exchange(process, json.dumps(request).encode(), seconds + _SETUP_SECONDS, stop)
    report = _Report("was stopped, as its sandbox gave no report") if answer is None else _decode(answer, sandbox)
    if report.failure:
        message = f"{list(command)!r:.200} {report.failure}, and its changes were thrown away.\n{report.output[-2000:]}"
        raise RunFailed(printable(message).rstrip(), report.exit_code, report.output)
    if report.too_large is not None:
        raise too_large(prefix + report.too_large)
    if report.refused:
        raise refusal(prefix + report.refused[0], printable(report.refused[1]))
    after = {path: Entry(*entry) for path, entry in report.tree.items()}
    check(after, prefix)
    return after, Result(0, report.output)


def _exchange(process: "subprocess.Popen[bytes]", request: bytes, seconds: float, stop: Event) -> bytearray | None:
    """All that the sandbox prints, or None if that is too much, too late or no longer wanted."""
    assert process.stdin and process.stdout
    deadline, unsent, answer = time.monotonic() + seconds, memoryview(request), bytearray()
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        pipes.register(process.stdout, selectors.EVENT_READ)
        while time.monotonic() < deadline and len(answer) <= _MAX_REPORT_BYTES and not stop.is_set():
            for pipe, _ in pipes.select(0.05):
                if pipe.fileobj is process.stdout:
                    if not (chunk := os.read(pipe.fd, 1 << 16)):
                        return answer
                    answer += chunk
                    continue
                try:
                    unsent = unsent[os.write(pipe.fd, unsent) :]
                except BrokenPipeError:  # The sandbox did not start, and its output says why.
                    unsent = unsent[:0]
                if not unsent:
                    pipes.unregister(process.stdin)
                    process.stdin.close()
    return None


def _decode(answer: bytearray, sandbox: Sandbox) -> _Report:
    try:
        # The standard decoder, since a name that is not UTF-8 arrives as half of a surrogate pair.
        return msgspec.convert(json.loads(answer.rstrip().rpartition(b"\n")[2]), _Report)
    except (ValueError, RecursionError, msgspec.ValidationError):
        cause = printable(answer[-1000:].decode(errors="replace").strip())
        raise Unavailable(
            f"the sandbox did not work, and nothing was changed. {INSTALL[sandbox.name]} It said:\n{cause}"
        ) from None
