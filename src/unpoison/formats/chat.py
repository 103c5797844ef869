"""The `chat` format: conversations in the OpenAI messages shape."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from unpoison.core.decoding import too_deep
from unpoison.formats.converting import Notices
from unpoison.formats.documents import Document, Unreadable

_SHAPE = 'a conversation is {"id": "c1", "messages": [...]}'


class _Call(NamedTuple):
    action: str
    tool: str | None
    arguments: Any


def fits(fields: dict[str, Any]) -> bool:
    return "messages" in fields or "role" in fields


def convert(document: Document, notices: Notices) -> Iterator[dict[str, Any] | Unreadable]:
    line, identity, messages = document.line, document.fields.get("id"), document.fields.get("messages")
    if not isinstance(messages, list):
        yield Unreadable(line, f"it has no list of `messages`; {_SHAPE}")
        return
    if (name := _key(identity)) is None:
        yield Unreadable(line, f"its `id` is missing, or is no string or integer; {_SHAPE}")
        return
    notices.unknown_fields(line, document.fields, ("id", "messages"), " of a conversation")
    calls: dict[str | None, _Call] = {}
    previous = None
    for number, message in enumerate(messages):
        if not isinstance(message, dict):
            yield Unreadable(line, f"message {number} of {name!r:.80} is not a JSON object")
            continue
        action = {"id": f"{name}/{number}", "partition": name, "agent": _text(message.get("role")) or "unknown"}
        links = {"thread": name, "follows": previous}
        details = _result(message, calls) if action["agent"] in ("tool", "function") else _said(message, calls, action)
        stated = {field: value for field, value in (links | details).items() if value is not None}
        yield {**action, **stated, "ops": [{"op": "append", "key": "messages", "value": message}]}
        previous = action["id"]


def _said(message: dict[str, Any], calls: dict[str | None, _Call], action: dict[str, str]) -> dict[str, Any]:
    """Also notes the message's calls. Ids repeat in real traces, so the latest call takes the place."""
    listed = message.get("tool_calls")
    made = [call for call in listed if isinstance(call, dict)] if isinstance(listed, list) else []
    if isinstance(message.get("function_call"), dict):
        made.append({"function": message["function_call"]})  # The older shape: one call, with no id.
    if action["agent"] != "assistant" or not made:
        return {"kind": "message"}
    tools = set()
    for call in made:
        function = next((call[kind] for kind in ("function", "custom") if isinstance(call.get(kind), dict)), call)
        tools.add(tool := _text(function.get("name")))
        arguments = _parsed(function.get("arguments", function.get("input")))
        calls[_key(call.get("id"))] = _Call(action["id"], tool, arguments)
    return {"kind": "tool_call", "name": tools.pop() if len(tools) == 1 else None}


def _result(message: dict[str, Any], calls: dict[str | None, _Call]) -> dict[str, Any]:
    details = {"kind": "tool_result", "name": _text(message.get("name")), "output": message.get("content")}
    if call := calls.get(_key(message.get("tool_call_id"))):
        details |= {"name": call.tool or details["name"], "input": call.arguments, "parents": [call.action]}
    return details


def _parsed(arguments: Any) -> Any:
    """Arguments come as JSON in a string. What a model garbled stays a string."""
    # The brackets stand for the action, which makes them one level deeper.
    if isinstance(arguments, str) and not too_deep(f"[{arguments}]".encode()):
        try:
            return msgspec.json.decode(arguments)
        except msgspec.DecodeError:
            pass
    return arguments


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _key(identity: Any) -> str | None:
    return str(identity) if type(identity) is int else _text(identity)
