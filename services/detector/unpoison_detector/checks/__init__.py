"""Checks: plain functions from an action to a suspicion, or to None. They do no I/O."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from unpoison.core.action import Action

_JSON_STARTS = frozenset('{["-0123456789tfnNI')


class Suspicion(NamedTuple):
    score: float
    reason: str


Check = Callable[[Action], Suspicion | None]


def tool_of(action: Action) -> str | None:
    """The name of the tool whose result this is."""
    return action.name if action.kind == "tool_result" else None


def content(output: Any) -> Any:
    """A tool's output, parsed if it is JSON inside a string, as in a chat."""
    if isinstance(output, str) and output.lstrip()[:1] in _JSON_STARTS:
        try:
            return json.loads(output)
        except (ValueError, RecursionError):
            pass
    return output


def clip(text: str, length: int = 200) -> str:
    """Short enough for a reason, and fit for UTF-8."""
    text = text if len(text) <= length else f"{text[: length // 2]}...{text[3 - length // 2 :]}"
    return text if text.isascii() else text.encode(errors="replace").decode()
