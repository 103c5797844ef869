"""Making the change between two states of a graph to a third.

A graph's reducers cannot be run backwards, so changes are told from the values: messages by their ids, lists and text
by what was appended, dicts by their keys, and sums by their difference. Any other value is replaced.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from unpoison.core.conversations import names_a_summary
from unpoison.core.fold import ABSENT
from unpoison.langgraph.changes import is_same
from unpoison.langgraph.checkpoints import Values

Sift = Callable[[str, Any], Any]
"""Given a channel and something new in it, returns what to put there, or ABSENT to leave it out."""


@dataclass
class Merge:
    sums: Set[str] = frozenset()
    sift: Sift | None = None
    """With this, no message is removed, since whatever removed it may be among what is left out."""
    _summaries_hold: bool = field(default=True, init=False)
    _may_remove: bool = field(default=True, init=False)

    def __call__(self, onto: Values, before: Values, after: Values) -> Values:
        # A summary of other messages than these would bring back what they no longer say.
        self._summaries_hold = is_same(onto, before)
        if self._summaries_hold and not self.sift:
            return after
        changed = [name for name in before | after if not is_same(before.get(name), after.get(name))]
        summarises = any(_holds_summary(name, after.get(name)) for name in changed)
        self._may_remove = not self.sift and not summarises
        merged = dict(onto)
        for name in changed:
            merged[name] = self._value(name, name, *(side.get(name, ABSENT) for side in (onto, before, after)))
        return {name: value for name, value in merged.items() if value is not ABSENT}

    def _sifted(self, channel: str, item: Any) -> Any:
        return self.sift(channel, item) if self.sift else item

    def _value(self, channel: str, name: Any, onto: Any, before: Any, after: Any) -> Any:
        if is_same(before, after) or (names_a_summary(name) and not self._summaries_hold):
            return onto
        if after is ABSENT:
            return onto if self._sifted(channel, None) is ABSENT else ABSENT
        is_new_key = before is ABSENT and onto is ABSENT and name != channel
        if type(after) in (list, dict) and not is_new_key:
            own, old = (side if type(side) is type(after) else type(after)() for side in (onto, before))
            if isinstance(after, dict):
                sides = own, old, after
                merged = {
                    key: self._value(channel, key, *(side.get(key, ABSENT) for side in sides))
                    for key in own | old | after
                }
                return {key: value for key, value in merged.items() if value is not ABSENT}
            by_id = all(isinstance(one, BaseMessage) and one.id for one in (*own, *old, *after))
            return (self._messages if by_id else self._list)(channel, own, old, after)
        if name in self.sums and all(type(side) in (int, float) for side in (onto, before, after)):
            return onto if self._sifted(channel, after - before) is ABSENT else onto + (after - before)
        if all(isinstance(side, str) for side in (onto, before, after)) and before and after.startswith(before):
            added = after.removeprefix(before)
            return onto if self._sifted(channel, added) is ABSENT else onto + added
        return onto if (new := self._sifted(channel, after)) is ABSENT else new

    def _list(self, channel: str, onto: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
        if is_same(after[: len(before)], before):
            stays, added = onto, after[len(before) :]
        else:
            stays = [one for one in onto if self.sift or _has(after, one) or not _has(before, one)]
            added = [one for one in after if not _has(before, one)]
        return stays + [new for one in added if (new := self._sifted(channel, one)) is not ABSENT]

    def _messages(self, channel: str, onto: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
        old, new = ({one.id: one for one in side} for side in (before, after))
        summaries = {one.id for one in summaries_among(before, after)}
        merged = {one.id: one for one in onto}
        if self._may_remove and not summaries:
            merged = {name: one for name, one in merged.items() if name in new or name not in old}
        for name, one in new.items():
            is_new = name not in old or (name in merged and one != old[name])
            if is_new and name not in summaries and (sifted := self._sifted(channel, one)) is not ABSENT:
                merged[name] = sifted
        return list(merged.values())


def summaries_among(before: list[BaseMessage], after: list[BaseMessage]) -> list[BaseMessage]:
    """The new messages that stand for removed ones: they say so, or they are put in front of those that are left."""
    old, new = ({one.id for one in side} for side in (before, after))
    first = next((number for number, one in enumerate(after) if one.id in old), 0) if old - new else 0
    return [
        one
        for number, one in enumerate(after)
        if one.id not in old and (number < first or names_a_summary(one.additional_kwargs.get("lc_source")))
    ]


def _holds_summary(name: str, value: Any) -> bool:
    return names_a_summary(name) or (isinstance(value, dict) and any(map(names_a_summary, value)))


def _has(items: list[Any], item: Any) -> bool:
    return any(is_same(one, item) for one in items)


def paired(values: Values, *, waits: bool) -> Values:
    """Without the tool calls that have no result, and the reverse, which a model's provider would refuse.

    If the thread `waits`, the calls of its last message are still to be answered.
    """
    return {name: _paired(value, waits) if is_conversation(value) else value for name, value in values.items()}


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(one, BaseMessage) for one in value)


def _paired(said: list[BaseMessage], waits: bool) -> list[BaseMessage]:
    made = {call["id"] for one in said if isinstance(one, AIMessage) for call in one.tool_calls}
    answered: set[str | None] = {one.tool_call_id for one in said if isinstance(one, ToolMessage)}
    last = next((one for one in reversed(said) if not isinstance(one, ToolMessage)), None)
    kept = []
    for one in said:
        if isinstance(one, AIMessage) and not (waits and one is last):
            if unanswered := {call["id"] for call in one.tool_calls} - answered:
                one = _without_calls(one, unanswered)
                if not one.tool_calls and not one.text:
                    continue
        elif isinstance(one, ToolMessage) and one.tool_call_id not in made:
            continue
        kept.append(one)
    return kept


def _without_calls(message: AIMessage, calls: set[str | None]) -> AIMessage:
    """Providers repeat a call among the message's content, and among its extra fields."""

    def stays(block: Any) -> bool:
        return not (isinstance(block, dict) and calls & {block.get("id", ""), block.get("call_id", "")})

    content = message.content if isinstance(message.content, str) else [*filter(stays, message.content)]
    extra = {name: value for name, value in message.additional_kwargs.items() if name != "tool_calls"}
    update = {"content": content, "tool_calls": [*filter(stays, message.tool_calls)], "additional_kwargs": extra}
    return message.model_copy(update=update)
