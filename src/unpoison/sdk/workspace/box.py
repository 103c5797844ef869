"""A workspace's life: checked out with a recorded read, changed by runs, and written back as the step's ops."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack, overload

from unpoison.core.errors import Refused
from unpoison.sdk.names import name_of
from unpoison.sdk.options import seconds_of
from unpoison.sdk.step import AsyncStep, Step
from unpoison.sdk.workspace.command import Result, run_command
from unpoison.sdk.workspace.diff import describe
from unpoison.sdk.workspace.sandboxes import Sandbox
from unpoison.sdk.workspace.tree import Tree, changed, from_keys, to_value, without_implied_folders

S = TypeVar("S", Step, AsyncStep)

_MIN_MEMORY_MB = 64


class BaseWorkspace(Generic[S]):
    """Between runs the tree is only in this object, so a failure or a crash has nothing to clean up."""

    def __init__(self, step: S, prefix: str, seconds: float, sandbox: Sandbox) -> None:
        self._step: S = step
        self._prefix, self._seconds, self._sandbox = prefix, seconds, sandbox
        self._stored: Tree = {}
        self._tree: Tree = {}
        self._open = False
        self._running = threading.Lock()

    def diff(self) -> str:
        """What the good runs have changed, as text that is safe to print."""
        return describe(self._stored, self._tree, self._prefix)

    def _check_out(self, keys: Mapping[str, Any]) -> Self:
        self._stored = self._tree = from_keys(keys, self._prefix)
        self._open = True
        return self

    def _check_open(self) -> None:
        if not self._open:
            raise Refused(f"the workspace {self._prefix!r} is not open. Run commands inside its `with` block.")

    def _begin_run(self) -> None:
        self._check_open()
        if not self._running.acquire(blocking=False):
            raise Refused(f"the workspace {self._prefix!r} is running another command. Wait for that one to end.")

    def _attempt(self, command: Sequence[str], stop: threading.Event) -> tuple[Tree, Result]:
        return run_command(self._sandbox, self._tree, self._prefix, command, self._seconds, stop)

    def _keep(self, tree: Tree, result: Result) -> Result:
        self._check_open()
        self._tree = without_implied_folders(tree, self._stored)
        return result

    def _leave(self, failed: bool) -> None:
        self._open = False
        if failed:
            self._tree = self._stored
        for path in changed(self._stored, self._tree):
            if path in self._tree:
                self._step.set(self._prefix + path, to_value(self._tree[path]))
            else:
                self._step.delete(self._prefix + path)


class Workspace(BaseWorkspace[Step]):
    """Keys as a tree of files, made by `unpoison.workspace`. Leaving its `with` block writes the changes to the step."""

    def __enter__(self) -> Self:
        return self._check_out(self._step.scan(self._prefix))

    def __exit__(self, failure: object, *details: object) -> None:
        self._leave(failure is not None)

    def run(self, command: Sequence[str]) -> Result:
        """Run a command in the tree. If this raises, the tree is as it was."""
        self._begin_run()
        try:
            return self._keep(*self._attempt(command, threading.Event()))
        finally:
            self._running.release()


class AsyncWorkspace(BaseWorkspace[AsyncStep]):
    """As `Workspace`, for `async with`."""

    async def __aenter__(self) -> Self:
        return self._check_out(await self._step.scan(self._prefix))

    async def __aexit__(self, failure: object, *details: object) -> None:
        self._leave(failure is not None)

    async def run(self, command: Sequence[str]) -> Result:
        """As `Workspace.run`. Cancelling it kills the command."""
        self._begin_run()
        stop = threading.Event()
        try:
            return self._keep(*await asyncio.to_thread(self._attempt, command, stop))
        finally:
            stop.set()
            self._running.release()


class _Options(TypedDict, total=False):
    seconds: float
    memory_mb: int
    sandbox: Literal["bubblewrap", "docker"]
    image: str | None


@overload
def workspace(step: Step, prefix: str, **options: Unpack[_Options]) -> Workspace: ...
@overload
def workspace(step: AsyncStep, prefix: str, **options: Unpack[_Options]) -> AsyncWorkspace: ...
def workspace(
    step: Step | AsyncStep,
    prefix: str,
    *,
    seconds: float = 60,
    memory_mb: int = 512,
    sandbox: Literal["bubblewrap", "docker"] = "bubblewrap",
    image: str | None = None,
) -> Workspace | AsyncWorkspace:
    """The keys under `prefix` as a tree of files, in which commands run inside a sandbox.

    Use it in `with`, or in `async with` for an `AsyncStep`. If the block does not raise, what the commands changed
    becomes writes of `step`. `seconds` and `memory_mb` limit each command. `sandbox="docker"` needs an `image`.
    """
    if not isinstance(step, Step | AsyncStep):
        raise Refused(f"a workspace needs the step that it belongs to, not a {type(step).__qualname__}.")
    if (prefix := name_of(prefix, "prefix")) and not prefix.endswith("/"):
        raise Refused(f"a workspace's prefix must be empty or end in '/', and {prefix!r:.80} does not.")
    seconds = seconds_of(seconds, "seconds")
    if not (isinstance(memory_mb, int) and memory_mb >= _MIN_MEMORY_MB):
        raise Refused(f"memory_mb must be a whole number, {_MIN_MEMORY_MB} or more, not {memory_mb!r:.80}.")
    chosen = Sandbox(sandbox, image, memory_mb)
    if isinstance(step, AsyncStep):
        return AsyncWorkspace(step, prefix, seconds, chosen)
    return Workspace(step, prefix, seconds, chosen)
