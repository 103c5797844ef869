"""Keeps a graph's tools from running in a rehearsal, unless the operator has allowed them.

LangChain has no hook that can replace any tool's result. So from the first rehearsal on, `BaseTool.run` and `arun` look
whether they are called in one. Outside a rehearsal they do just what they did.
"""

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.store.base import BaseStore
from langgraph.types import interrupt

from unpoison.core.action import Action
from unpoison.core.values import from_plain
from unpoison.langgraph.changes import is_same
from unpoison.langgraph.heal.sifted import content_for
from unpoison.langgraph.tasks import Task
from unpoison.recovery.heal.turn_scene import TurnScene
from unpoison.sdk.current import find_step


@dataclass
class Gate:
    scene: TurnScene
    said: Sequence[BaseMessage]
    """The messages that the turn had added. They hold what the log does not, such as a result's artifact."""
    unseen_writers: Set[str]
    """The ids of the recorded calls that may have done more to the state than their results say."""
    is_redacted: bool
    _allowed: set[str] = field(default_factory=set)

    def result(self, tool: BaseTool, call: str | None, given: dict[str, Any]) -> list[Any]:
        """What a tool is to return, in a list. If that is empty, the tool is to run."""
        if self.scene.obstacle:
            raise self.scene.stop(self.scene.obstacle)
        task = find_step()
        if not isinstance(task, Task) or task.action.kind != "tool_result":
            raise self.scene.stop(f"it calls the tool {tool.name!r} where no node can be found for it")
        if task.id in self._allowed:  # An async tool that falls back on its plain function.
            return []
        arguments = task.action.input if isinstance(task.action.input, dict) else given
        hidden = [value for name, value in given.items() if name not in (*arguments, "run_manager", "callbacks")]
        sees_state = any(not _is_plumbing(value, call) for value in hidden) or _takes_runtime(tool)

        def is_whole(old: Action) -> bool:
            return old.id not in self.unseen_writers and (call is None or _is_content(old.output))

        recorded = self.scene.tool_result(task.action, sees_state=sees_state, is_whole=is_whole)
        if recorded is None:
            self._allowed.add(task.id)
            return []
        if recorded.kind == "interrupt":
            interrupt(from_plain(recorded.output["asked"][0]))
            raise self.scene.stop(f"the tool {tool.name!r} was given an answer that the original did not get")
        result = from_plain(recorded.output) if call is None else self._message(recorded, call)
        return [(result, None) if tool.response_format == "content_and_artifact" else result]

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, GraphBubbleUp):
                self.scene.tool_failed(error)
            raise

    def _message(self, recorded: Action, call: str) -> ToolMessage:
        new = ToolMessage(content_for(recorded.output), tool_call_id=call, name=recorded.name)
        calls = (one for message in self.said if isinstance(message, AIMessage) for one in message.tool_calls)
        ids = {one["id"] for one in calls if one["name"] == recorded.name and is_same(one["args"], recorded.input)}
        results = [one for one in self.said if isinstance(one, ToolMessage) and one.name == recorded.name]
        fitting = [one for one in results if one.content == new.content]
        if self.is_redacted and not fitting and recorded.id in self.scene.standing:
            fitting = [one for one in results if one.tool_call_id in ids] or results[: len(results) == 1]
        old = next((one for one in fitting if one.tool_call_id in ids), fitting[0] if fitting else None)
        return old.model_copy(update={"tool_call_id": call, "id": None}) if old else new


def _is_content(output: Any) -> bool:
    """A tool that returns a `Command` is recorded by its update, from which the command cannot be made again."""
    return (
        isinstance(output, str)
        or (isinstance(output, list) and content_for(output) == from_plain(output))
        or not output
    )


def _is_plumbing(value: Any, call: str | None) -> bool:
    """Of what a tool is given beside the model's arguments: defaults, its call's id, the config and the Store."""
    is_config = isinstance(value, dict) and "configurable" in value
    return is_config or value == call or isinstance(value, BaseStore | type(None) | bool | int | float)


def _takes_runtime(tool: BaseTool) -> bool:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    return function is not None and "runtime" in inspect.signature(function).parameters


GATE: ContextVar[Gate | None] = ContextVar("unpoison_tool_gate", default=None)


def _stand_in(tool: BaseTool, call: str | None) -> BaseTool:
    """A copy that does all that the tool does, such as checking arguments, but asks the gate before its own work."""
    if (gate := GATE.get()) is None:
        return tool
    run, arun = getattr(tool, "_run"), getattr(tool, "_arun")  # noqa: B009 - what LangChain has subclasses write

    @functools.wraps(run)
    def gated(*args: Any, **kwargs: Any) -> Any:
        result = gate.result(tool, call, kwargs)
        with gate.running():
            return result[0] if result else run(*args, **kwargs)

    @functools.wraps(arun)
    async def agated(*args: Any, **kwargs: Any) -> Any:
        result = await asyncio.to_thread(gate.result, tool, call, kwargs)
        with gate.running():
            return result[0] if result else await arun(*args, **kwargs)

    copy = tool.model_copy()
    vars(copy).update(_run=gated, _arun=agated)
    return copy


@functools.cache
def install() -> None:
    run: Callable[..., Any] = BaseTool.run
    arun: Callable[..., Any] = BaseTool.arun

    @functools.wraps(run)
    def gated(self: BaseTool, *args: Any, **kwargs: Any) -> Any:
        return run(_stand_in(self, kwargs.get("tool_call_id")), *args, **kwargs)

    @functools.wraps(arun)
    async def agated(self: BaseTool, *args: Any, **kwargs: Any) -> Any:
        return await arun(_stand_in(self, kwargs.get("tool_call_id")), *args, **kwargs)

    BaseTool.run, BaseTool.arun = gated, agated  # type: ignore[method-assign]
