"""What a recovery can do with an exposed action besides removing it: keep it, or amend it."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from msgspec import Struct, structs

from unpoison.core import fold
from unpoison.core.action import Action, Op, Read
from unpoison.core.layout import KeyRef, RecordRef
from unpoison.core.reach import LinkKind
from unpoison.core.verdicts import Entry

Grounds = Literal["rerun", "judge", "operator", "person"]
"""Who vouches for an action: its rehearsal, a judge, the operator, or the person whose input it is."""


class Amendment(Struct, frozen=True):
    """An action's new ops and output."""

    ops: tuple[Op, ...]
    output: Any
    keys: tuple[str, ...]
    """Every key that these ops or the original's write."""
    changed_keys: tuple[str, ...]
    """Those on which the ops differ from what the action had just before."""
    changed_output: bool

    @classmethod
    def of(cls, original: Action, before: Action, ops: Sequence[Op], output: Any) -> Self:
        old, new = _by_key(before.ops), _by_key(ops)
        changed = (key for key in old | new if not fold.same(old.get(key), new.get(key)))
        keys = (*original.touched(), *new)
        return cls(tuple(ops), output, tuple(dict.fromkeys(keys)), tuple(changed), not fold.same(before.output, output))

    def resets(self, key: str) -> bool:
        return any(op.key == key and op.op in ("set", "delete") for op in self.ops)


def _by_key(ops: Iterable[Op]) -> dict[str, list[list[Any]]]:
    found: dict[str, list[list[Any]]] = {}
    for op in ops:
        found.setdefault(op.key, []).append([op.op] if op.op == "delete" else [op.op, op.value])
    return found


class Revision(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One recovery's word that an exposed action stays live: as it is, or with an `amendment`."""

    shard: int
    offset: int
    id: str
    partition: str
    thread: str | None = None
    grounds: Grounds
    is_step: bool = True
    """False for a record that only goes with a step, such as an effect's."""
    amendment: Amendment | None = None
    reads: tuple[Read, ...] | None = None
    """In place of the action's own. They are reads of the history as this recovery leaves it."""
    parents: tuple[str, ...] = ()
    """Beside the action's own."""

    @classmethod
    def of(cls, entry: Entry, grounds: Grounds, **fields: Any) -> Self:
        action = entry.action
        return cls(
            shard=entry.shard,
            offset=entry.offset,
            id=action.id,
            partition=action.partition,
            thread=action.thread,
            grounds=grounds,
            is_step=entry.is_step,
            **fields,
        )

    @property
    def ref(self) -> RecordRef:
        return self.shard, self.offset

    @property
    def ops(self) -> tuple[Op, ...]:
        return self.amendment.ops if self.amendment else ()

    def key_refs(self) -> list[KeyRef]:
        return [(self.partition, key) for key in (self.amendment.keys if self.amendment else ())]

    def applied_to(self, action: Action) -> Action:
        fields: dict[str, Any] = {"parents": tuple(dict.fromkeys([*action.parents, *self.parents]))}
        if self.amendment:
            fields |= {"ops": self.amendment.ops, "output": self.amendment.output}
        if self.reads is not None:
            fields["reads"] = self.reads
        return structs.replace(action, **fields)


def passed_links(revision: Revision | None) -> tuple[LinkKind, ...]:
    """The links that expose an action when they name an exposed one: kept, amended, or with no revision removed.

    Whatever becomes of a step, the poison that it saw is still in the context of those that follow it.
    """
    if revision is None or (revision.amendment and revision.amendment.changed_output):
        return "part_of", "parent", "follows"
    return ("part_of", "follows") if revision.amendment else ("follows",)
