"""How the actions of a framework's run are numbered, so that an agent can tell from the state which of them are live.

Each action appends its number to the key `run/<id>` of its partition. Removing the action takes the number out, and
amending it gives the number a `version`.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from unpoison.core.action import Action, Op

RUNS = "run/"
THREADS = "thread/"
"""A framework's thread has the partition of its name with this prefix."""

Need = tuple[str, str, int]
"""A partition, a run in it, and how many of the run's first actions must be live."""


class Number(Struct, omit_defaults=True):
    """Stored as a bare integer where it has nothing else to say."""

    number: int
    after: list[Need]
    """The earlier runs that the run takes up with this action."""
    v: int = 1
    version: str = ""
    """Names the heal that last amended the action."""


class Numbered(NamedTuple):
    run: str
    number: Number


def numbering(run: str, number: int, after: Iterable[Need] = (), version: str = "") -> Op:
    """The op that numbers an action."""
    if not (needs := list(after)) and not version:
        return Op("append", RUNS + run, number)
    value: dict[str, Any] = {"number": number, "after": [list(need) for need in needs], "v": 1}
    return Op("append", RUNS + run, value | {"v": 2, "version": version} if version else value)


def number_of(action: Action) -> Numbered | None:
    """None for an action that no framework recorded."""
    if action.partition.startswith(THREADS):
        for op in reversed(action.ops):
            if op.op == "append" and op.key.startswith(RUNS):
                try:
                    return Numbered(op.key.removeprefix(RUNS), whole(msgspec.convert(op.value, int | Number)))
                except msgspec.ValidationError:
                    continue
    return None


def whole(stored: int | Number) -> Number:
    return Number(stored, []) if isinstance(stored, int) else stored
