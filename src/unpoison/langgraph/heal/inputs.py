"""A turn's recorded input, for a state that has been healed. A client may have sent parts of the old state along."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from unpoison.core.action import Action
from unpoison.core.values import from_plain
from unpoison.langgraph.changes import is_same, messages, plain
from unpoison.langgraph.checkpoints import Values
from unpoison.langgraph.merging import is_conversation


def input_of(opener: Action, said: Mapping[str, BaseMessage]) -> Any:
    """A run's input, from the log. `said` has whole messages, by the `repr` of what the log would hold of them."""

    def revived(given: Any) -> Any:
        if isinstance(given, dict):
            return said.get(repr(given)) or {name: revived(value) for name, value in given.items()}
        if isinstance(given, list):
            is_message = len(given) == 2 and given[0] in ("user", "human", "assistant", "ai", "system")
            return tuple(given) if is_message else [*map(revived, given)]
        return given

    return revived(from_plain(opener.input))


@dataclass
class Inputs:
    """For one turn, with the state before it as it was and as healed."""

    thread: str
    before: Values
    healed: Values
    warnings: list[str] = field(default_factory=list)

    def _differs(self, channel: str) -> bool:
        return not is_same(plain(self.before.get(channel)), plain(self.healed.get(channel)))

    def repaired(self, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        repaired = dict(given)
        for name, value in given.items():
            if is_conversation(self.before.get(name)) and isinstance(value, list):
                repaired[name] = self._messages(value, self.before[name], self.healed.get(name, []))
            elif name in self.before and self._differs(name) and is_same(plain(value), plain(self.before[name])):
                del repaired[name]
                repaired |= {name: self.healed[name]} if name in self.healed else {}
                self.warnings.append(
                    f"an input to the thread {self.thread!r} gave {name!r} the value that it had already. That was taken "
                    "as state which the client sent back, and the healed value is used in its place."
                )
        return repaired

    def _messages(self, given: list[Any], before: list[BaseMessage], healed: list[BaseMessage]) -> list[Any]:
        sent = [next(messages(one), one) for one in given]
        if plain(sent[: len(before)]) == plain(before):
            return [*healed, *given[len(before) :]]
        stays, ids = plain(healed), {one.id for one in healed}
        gone = [one for one in before if not isinstance(one, HumanMessage) and one.id not in ids]
        texts, ids = [said for said in plain(gone) if said not in stays], {one.id for one in gone}
        return [
            one
            for one, said in zip(given, sent, strict=True)
            if plain(said) not in texts and getattr(said, "id", "") not in ids
        ]

    def can_be_edited_to(self, after: Values) -> bool:
        """Whether `update_state` had replaced only messages that the healed state has too."""
        old, ids = {one.id: one for one in messages(self.before)}, {one.id for one in messages(self.healed)}
        for name, value in after.items():
            if not isinstance(value, list) and self._differs(name) and not is_same(value, self.before.get(name)):
                self.warnings.append(
                    f"an `update_state` on the thread {self.thread!r} had replaced {name!r}, which was wrong at the time. "
                    "That edit is kept as it was made, and may hold poison."
                )
        return all(one.id in ids for one in messages(after) if one.id in old and one != old[one.id])
