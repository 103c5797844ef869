"""Tool results with no recorded call. A call may reach the log after its result, or another shard, so some must wait."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from unpoison_detector.checks import Source, Suspicion, clip
from unpoison_detector.checks.subject import Subject
from unpoison_detector.checks.threads import Threads, name_of

_CALLS_KEPT = 20_000
_LINKS_KEPT = 16


class Waiting(Struct, array_like=True):
    source: Source
    tool: str
    thread: str
    parents: tuple[str, ...]
    follows: str | None
    since: float | None = None

    def links(self) -> tuple[str, ...]:
        return self.parents or ((self.follows,) if self.follows else ())


def _suspicion(tool: str, why: str) -> Suspicion:
    return Suspicion(0.9, f"this result of {tool} has no recorded call: {why}")


class Orphans:
    def __init__(self, threads: Threads) -> None:
        self.waiting: dict[int, Waiting] = {}
        self._threads = threads
        self._calls: set[str] = set()

    def check(self, subject: Subject) -> Suspicion | None:
        action = subject.action
        if action.kind == "tool_call":
            if len(self._calls) >= _CALLS_KEPT:
                self._calls.clear()
            self._calls.add(action.id)
        # An action with an input is its own call.
        if action.kind != "tool_result" or action.input is not None or not self._calls.isdisjoint(action.parents):
            return None
        tool, called = subject.tool or "a tool", self._threads.of(subject).called
        if subject.message and not action.parents:
            return _suspicion(tool, "no earlier message of the conversation asks for it")
        # Where calls are not recorded apart, this is a step of a tool that takes no arguments.
        if action.parents or (called and tool not in called):
            links = action.parents[:_LINKS_KEPT], action.follows
            self.waiting[subject.origin] = Waiting(subject.source, tool, name_of(subject), *links)
        return None

    def settle(self, due: list[Waiting], tools: Mapping[str, str | None]) -> Iterator[tuple[Source, Suspicion]]:
        """`tools` has each linked id that is on record, with its tool if it is a call."""
        for one in due:
            del self.waiting[one.source.origin]
            if one.parents:
                if not any(parent in tools for parent in one.parents):
                    yield one.source, _suspicion(one.tool, f"its parent {clip(one.parents[0])} is not on record")
            elif tools.get(one.follows or "") != one.tool:
                thread = self._threads.known.get(one.thread)
                if thread and one.tool not in thread.called:
                    yield one.source, _suspicion(one.tool, "its thread records calls, and none of that tool")
