"""Tells which of a checkpoint's new values come from actions that a heal removes or corrects."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from unpoison.core import fold
from unpoison.core.action import Action
from unpoison.core.conversations import is_input
from unpoison.core.fold import ABSENT
from unpoison.core.values import from_plain
from unpoison.langgraph.changes import plain
from unpoison.recovery.heal.framework import Edits


class Sieve:
    """A value is the work of the first action that gave it out. That is the innermost, where graphs are nested."""

    def __init__(self, actions: Sequence[Action], edits: Edits, as_logged: Callable[[Any], Any]) -> None:
        self._actions, self._edits, self._as_logged = actions, edits, as_logged

    def __call__(self, channel: str, item: Any) -> Any:
        if not isinstance(item, BaseMessage):
            writers = [(one, _under(_given(one), channel)) for one in self._actions if _under(_given(one), channel)]
            wanted = self._as_logged(plain(item))
            author = next((one for one, written in writers if _holds(written, wanted)), None)
            # A reducer may have made of it what no action says, and a tool may write to the state unseen.
            suspects = [author] if author else [one for one, _ in writers] or self._actions
            return ABSENT if any(one.id in self._edits for one in suspects) else item
        author = self._author(item)
        if author is None:
            return item if isinstance(item, HumanMessage) and self._input_stays() else ABSENT
        if author.id not in self._edits:
            return item
        if (amended := self._edits[author.id]) and isinstance(item, ToolMessage):
            return item.model_copy(update={"content": content_for(amended.output), "artifact": None})
        return ABSENT

    def _author(self, message: BaseMessage) -> Action | None:
        wanted = self._as_logged(plain(message if getattr(message, "tool_calls", None) else message.content))
        authors = (one for one in self._actions if one.kind == "tool_result" or not isinstance(message, ToolMessage))
        named = sorted(authors, key=lambda one: isinstance(message, ToolMessage) and one.name != message.name)
        return next((one for one in named if _holds(_given(one), wanted)), None)

    def _input_stays(self) -> bool:
        return not any(is_input(one) and one.id in self._edits for one in self._actions)


def content_for(output: Any) -> Any:
    """A recorded result, or its correction, as the content of a tool's message."""
    blocks = output if isinstance(output, list) else ()
    is_content = isinstance(output, str) or (blocks and all(isinstance(one, dict) and "type" in one for one in blocks))
    return from_plain(output) if is_content else msgspec.json.encode(output).decode()


def says_it_wrote(action: Action, channel: str) -> bool:
    return bool(_under(_given(action), channel))


def _given(action: Action) -> Any:
    return action.input if is_input(action) else action.output


def _under(update: Any, channel: str) -> list[Any]:
    """What an update, or a list of updates, writes to a channel."""
    if isinstance(update, list):
        return [value for one in update for value in _under(one, channel)]
    if not isinstance(update, dict):
        return []
    return [update[channel]] if channel in update else _under(update.get("update") or update.get("content"), channel)


def _holds(tree: Any, value: Any) -> bool:
    if fold.same(tree, value):
        return True
    branches = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    return any(_holds(branch, value) for branch in branches)
