"""What a judge is shown. A judge is a function that takes an `Evidence`, and returns true to keep its action."""

from typing import Any

from msgspec import Struct


class Work(Struct, frozen=True):
    """The content of one action, as Python values."""

    id: str
    """The action's id."""
    agent: str
    """The agent that did it."""
    name: str | None
    """The name of the step or the tool, if it has one."""
    kind: str | None
    """What sort of action it is, such as `tool_result`, if it says."""
    input: Any
    """What it was given, such as a tool's arguments."""
    output: Any
    """What it returned or said."""
    writes: list[tuple[str, str, Any]]
    """What it wrote to its own partition, in order. Each write is `(op, key, value)`, such as `("set", "eur", 1.1)`."""


class ChangedInput(Struct, frozen=True):
    """Something that an action saw, and that is different once the poison is out."""

    source: str
    """`"key"` for a key that it read, `"parent"` for a parent's output, `"context"` for an earlier step of its thread."""
    name: str
    """The key, or the id of the parent or the earlier step."""
    partition: str | None
    """The partition that holds the key, if it is a key."""
    before: Any
    """What the action saw. `unpoison.ABSENT` if there was nothing."""
    after: Any
    """What it would see in the healed history. `unpoison.ABSENT` if there is nothing."""


class Evidence(Struct, frozen=True):
    """All that a judge gets for one decision. The values are shared between calls, so a judge must not change them."""

    action: Work
    """The action to keep or remove. It is exposed: it saw the poison, or something that was made from it."""
    poison: list[Work]
    """The actions that the operator named, as they were before any correction."""
    removed: list[Work]
    """The other actions that this heal has removed or amended so far, as they were, in the order it decided them."""
    changed: list[ChangedInput]
    """What is different among the things that the action saw."""
    known: list[Any]
    """Values that the action or its thread also got from clean sources: reads that did not change, the clean earlier
    steps of its thread, and the corrected values. Repeating one of these is no sign of the poison."""
