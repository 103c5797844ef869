"""How far a recovery follows poison."""

from collections.abc import Iterator
from typing import Literal

from unpoison.core.action import Action

Reach = Literal["only", "data", "context", "partition"]
REACHES: tuple[Reach, ...] = ("only", "data", "context", "partition")

LinkKind = Literal["part_of", "parent", "follows"]
LINKS: dict[Reach, tuple[LinkKind, ...]] = {
    "only": ("part_of",),
    "data": ("part_of", "parent"),
    "context": ("part_of", "parent", "follows"),
    "partition": ("part_of", "parent", "follows"),
}


def links(action: Action) -> Iterator[tuple[LinkKind, str]]:
    """The ids that an action names, strongest link first."""
    if action.part_of is not None:
        yield "part_of", action.part_of
    for parent in action.parents:
        yield "parent", parent
    if action.follows is not None:
        yield "follows", action.follows
