"""What a node returned, as the text of an action. It is for people and the detector: nothing is rebuilt from it."""

import dataclasses
from collections.abc import Iterator, Mapping, Set
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph.types import Command, Overwrite
from pydantic import BaseModel

from unpoison.core.values import Unstorable, to_plain, whole_text

_MAX_DEPTH = 40
_COPY_DEPTH, _COPY_ITEMS = 4, 100
_ROLES = {"human": "user", "ai": "assistant"}


def fields(value: Any) -> dict[Any, Any] | None:
    """A state's or an update's channels."""
    if isinstance(value, BaseModel) and not isinstance(value, BaseMessage):
        value = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return dict(value) if isinstance(value, Mapping) else None


def snapshot(state: Any) -> dict[Any, Any] | None:
    """The channels as a node is given them, since it may change its input in place."""
    channels = fields(state)
    return channels and {name: _copy(item, _COPY_DEPTH) for name, item in channels.items()}


def _copy(value: Any, depth: int) -> Any:
    """The items of a long list or dict are shared, or each step would cost as much as the whole state."""
    if type(value) not in (list, dict):
        return value
    if depth == 1 or len(value) > _COPY_ITEMS:
        return value.copy()
    if type(value) is list:
        return [_copy(item, depth - 1) for item in value]
    return {name: _copy(item, depth - 1) for name, item in value.items()}


def changes(returned: Any, before: Mapping[Any, Any] | None, untracked: Set[str]) -> Any:
    """Without what the node only handed back, as a subgraph does with all its state, or what is never to be saved."""
    if isinstance(returned, Command):
        update = changes(returned.update, before, untracked)
        return update if returned.resume is None else {"resume": returned.resume, "update": update}
    if isinstance(returned, list | tuple) and any(isinstance(item, Command) for item in returned):
        return [changes(item, before, untracked) for item in returned]
    if (update := fields(returned)) is None:
        return returned
    known = before or {}
    news = {name: _news(value, known.get(name)) for name, value in update.items() if name not in untracked}
    return {name: value for name, value in news.items() if value is not _NOTHING}


_NOTHING = object()


def _news(value: Any, old: Any) -> Any:
    if isinstance(value, Overwrite):
        value = value.value
    if not _can_grow(old) or type(value) is not type(old):
        return value
    if isinstance(value, dict):
        return {
            name: item for name, item in value.items() if name not in old or not is_same(item, old[name])
        } or _NOTHING
    if isinstance(value, str):
        return (value.removeprefix(old) or _NOTHING) if len(old) > 1000 else value
    if len(value) >= len(old) and all(map(is_same, value, old)):
        return value[len(old) :] or _NOTHING
    if not any(isinstance(item, BaseMessage) and item.id for item in value):
        return value
    seen = {item.id: item for item in old if isinstance(item, BaseMessage) and item.id}
    return [item for item in value if not (isinstance(item, BaseMessage) and is_same(item, seen.get(item.id or "")))]


def _can_grow(old: Any) -> bool:
    return type(old) in (list, dict, str) and len(old) > 0


def is_same(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except (TypeError, ValueError, RuntimeError):  # Arrays have no single answer.
        return False


def messages(value: Any, depth: int = 0) -> Iterator[BaseMessage]:
    """The messages in a state or an update, in order."""
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, dict) and "role" in value and "content" in value:
        try:
            converted = convert_to_messages([value])
        except (ValueError, KeyError, TypeError, AttributeError, NotImplementedError):
            return
        yield from converted
    elif depth < 4 and isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from messages(item, depth + 1)


def unanswered(state: Any) -> tuple[str, ...]:
    """The calls of the model's last message that have no result."""
    calls: dict[str, None] = {}
    for message in messages(state):
        if isinstance(message, AIMessage):
            calls = dict.fromkeys(call["id"] or "" for call in message.tool_calls)
        elif isinstance(message, ToolMessage):
            calls.pop(message.tool_call_id, None)
    return tuple(calls)


def without_results(update: Any) -> Any:
    """Tool results are actions of their own. None if nothing else is left."""
    if isinstance(update, ToolMessage):
        return None
    if isinstance(update, list) and update:
        return [left for item in update if (left := without_results(item)) is not None or item is None] or None
    if isinstance(update, dict) and update:
        if update.get("role") == "tool" and any(messages(update)):
            return None
        kept = ((name, item, without_results(item)) for name, item in update.items())
        return {name: left for name, item, left in kept if left is not None or item is None} or None
    return update


def plain(value: Any, around: tuple[int, ...] = ()) -> Any:
    """JSON for any value. What has no such form is shown by its `repr`. `around` has the ids of its containers."""
    if isinstance(value, str):
        return whole_text(str.__str__(value))
    if len(around) > _MAX_DEPTH or id(value) in around:
        return "..."
    if isinstance(value, BaseMessage):
        calls = [{"name": call["name"], "args": call["args"]} for call in getattr(value, "tool_calls", ())]
        shown = {"role": _ROLES.get(value.type, value.type), "content": value.content}
        return plain(shown | {"tool_calls": calls} if calls else shown, around)
    around = (*around, id(value))
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, around) for item in value]
    if (named := fields(value)) is not None:
        return {whole_text(str(name)): plain(item, around) for name, item in named.items()}
    try:
        return to_plain(value, "")
    except Unstorable:
        return f"<{type(value).__qualname__}>" if isinstance(value, int) else whole_text(repr(value))
