"""One conversation, put together from model calls that each repeat its history."""

from collections import Counter, defaultdict
from typing import Any

from unpoison.formats import chat
from unpoison.formats.blocks import Message, kind_of, text_of
from unpoison.formats.conversion import fingerprint


class Transcript:
    """A message is known by its content and by how often that has come before, so its label is the same in any file."""

    def __init__(self) -> None:
        self.entries: list[tuple[str, Message, Any]] = []
        """Each message, between its label and the `origin` at the time when it was added."""
        self.origin: Any = None
        self._copies: dict[str, list[Message]] = defaultdict(list)
        self._turns: set[tuple[str | None, str]] = set()
        self._calls: dict[str | None, tuple[str | None, Any]] = {}
        self._unanswered: dict[str | None, str | None] = {}
        self._unheard: dict[str, list[Message]] = defaultdict(list)
        """Results from the spans of tools, which no model has been given yet."""

    def hear(self, history: list[Message]) -> None:
        """Add what is new in a model's input."""
        counts: Counter[str] = Counter()
        keys, before = [self._key(message) for message in history], None
        totals = Counter(keys)
        for key, message in zip(keys, history, strict=True):
            counts[key] += 1
            # Where history is trimmed, a second "yes" differs from the first only in what it answers.
            asks = message is history[-1] and message.get("role") == "user"
            if counts[key] > len(self._copies[key]) or (asks and before and (before, key) not in self._turns):
                self._add(key, message)
            elif 0 < len(unheard := self._unheard[key]) > totals[key] - counts[key]:
                _correct(unheard.pop(0), message.get("content"))
            self._turns.add((before, key))
            before = before if message.get("role") == "system" else key

    def say(self, messages: list[Message]) -> None:
        """Add a model's output."""
        for message in messages:
            self._add(self._key(message), message)

    def ran(self, call: str | None, tool: str | None, arguments: Any, result: Any) -> None:
        """Add a tool's result. If no model's output on record asks for it, the span stands for the call too."""
        call = call or next((waiting for waiting, name in self._unanswered.items() if name == tool), tool)
        if call not in self._unanswered and (call not in self._calls or call == tool):
            asked = {"type": "tool_call", "id": call, "name": tool, "arguments": arguments}
            self.say([{"role": "assistant", "content": [], "tool_calls": [asked]}])
        self.say([message := {"role": "tool", "tool_call_id": call, "content": result}])
        self._unheard[self._key(message)].append(message)

    def _add(self, key: str, message: Message) -> None:
        copies = self._copies[key]
        copies.append(message)
        self.entries.append((key if len(copies) == 1 else f"{key}.{len(copies)}", message, self.origin))
        self._unanswered |= {call: tool for call, tool, _ in chat.calls_of(message)}
        if message.get("role") == "tool":
            self._unanswered.pop(chat.key_of(message["tool_call_id"]), None)

    def _key(self, message: Message) -> str:
        """Leaves out what differs between a model's output and the same message as history. Also notes the calls."""
        if message.get("role") == "tool":
            # Some providers give calls no id. A tool's name then stands in.
            call = chat.key_of(message.get("tool_call_id")) or chat.key_of(message.get("name"))
            message["tool_call_id"] = call = call or next(reversed(self._calls), None)
            return fingerprint(["tool", call, self._calls.get(call) or message.get("content")])
        for made in listed if isinstance(listed := message.get("tool_calls"), list) else ():
            if isinstance(made, dict) and not made.get("id"):
                made["id"] = made.get("name")
        calls = chat.calls_of(message)
        self._calls |= {call: (tool, arguments) for call, tool, arguments in calls}
        if isinstance(content := message.get("content"), list):
            content = text_of([block for block in content if kind_of(block) != "reasoning"])
        return fingerprint([message.get("role"), content or None, calls])


def _correct(result: Message, given: Any) -> None:
    """What the model was given counts. What the tool's span says stays beside it, if that differs."""
    if given is not None and chat.parsed(given) != chat.parsed(result["content"]):
        result |= {"content": given} | ({} if result["content"] is None else {"returned": result["content"]})
