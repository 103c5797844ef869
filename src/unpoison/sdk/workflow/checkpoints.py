"""A workflow's checkpoints, as keys of its partition. Each names the one before it, and holds only what changed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from unpoison.client.reader import read_key, read_prefix
from unpoison.core.action import Op
from unpoison.core.errors import Corrupt
from unpoison.core.values import from_plain
from unpoison.history.store import Store
from unpoison.sdk.workflow.changes import Change, applied, between

T = TypeVar("T")

_PREFIX = "checkpoint/"
_BASE = _PREFIX + "base"


class Stored(Struct, kw_only=True, omit_defaults=True):
    v: Literal[1]
    number: int
    """How many stages are done with it."""
    stage: str
    saga: str
    after: str | None = None
    """The saga of the checkpoint before it."""
    degraded: list[str] = []
    changes: list[Change] = []


def checkpoint_id(saga: str) -> str:
    return "checkpoint-" + saga[-24:]


def decoded(data: bytes, kind: type[T], partition: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise Corrupt(
            f"the partition {partition!r} holds a record that no workflow of this release wrote: {error}. "
            "Recover from the action that wrote it, or give the workflow another name."
        ) from None


def _key(number: int) -> str:
    return f"{_PREFIX}{number:06d}"


class Checkpoints:
    """The unbroken chain from the start. Whatever lies past a gap that a recovery left is written over in time."""

    def __init__(self, store: Store, partition: str) -> None:
        self._store, self._partition = store, partition
        stored = read_prefix(store, partition, _PREFIX)[1]
        self.kept: list[Stored] = []
        """The first holds its whole state."""
        self.degraded: list[str] = []
        self.state: dict[str, Any] = {}
        self._sizes: list[int] = []
        data = stored.get(_BASE) or stored.get(_key(1))
        while data and self._follows(found := decoded(data, Stored, partition)):
            self._take(found, len(data))
            data = stored.get(_key(found.number + 1))

    @property
    def done(self) -> int:
        return self.kept[-1].number if self.kept else 0

    @property
    def saga(self) -> str | None:
        return self.kept[-1].saga if self.kept else None

    def _follows(self, stored: Stored) -> bool:
        return stored.after == self.saga and (not self.kept or stored.number == self.done + 1)

    def _take(self, stored: Stored, size: int) -> None:
        try:
            self.state = applied(self.state, stored.changes)
        except (LookupError, TypeError, AttributeError):
            raise Corrupt(f"checkpoint {stored.number} of {self._partition!r} does not fit the one before.") from None
        self.kept.append(stored)
        self._sizes.append(size)
        self.degraded += stored.degraded

    def overtaken(self) -> bool:
        """Whether another process has added to the chain."""
        data = read_key(self._store, (self._partition, _key(self.done + 1)))[1]
        return data is not None and self._follows(decoded(data, Stored, self._partition))

    def states(self) -> Iterator[dict[str, Any]]:
        state: dict[str, Any] = {}
        for stored in self.kept:
            state = applied(state, stored.changes)
            yield state

    def add(self, stage: str, saga: str, state: dict[str, Any], degraded: bool, keep: int | None) -> list[Op]:
        """Returns the ops that store it. If they do not become state, load the chain again."""
        changes = list(between(self.state, state))
        stored = Stored(
            v=1,
            number=self.done + 1,
            stage=stage,
            saga=saga,
            after=self.saga,
            degraded=[stage] * degraded,
            changes=changes,
        )
        self._take(stored, len(msgspec.json.encode(stored)))
        return [Op("set", _key(stored.number), stored), *(self._fold(keep) if keep else ())]

    def _fold(self, keep: int) -> list[Op]:
        """Merge the old ones into a base, but only once they outweigh it: a copy each time would be quadratic."""
        count = len(self.kept) - keep
        if count < 2 or sum(self._sizes[1:count]) < self._sizes[0]:
            return []
        old = self.kept[:count]
        state = applied({}, (change for stored in old for change in stored.changes))
        degraded = [stage for stored in old for stage in stored.degraded]
        base = msgspec.structs.replace(old[-1], after=None, degraded=degraded, changes=list(between({}, state)))
        self.kept[:count], self._sizes[:count] = [base], [len(msgspec.json.encode(base))]
        return [Op("set", _BASE, base), *(Op("delete", _key(stored.number)) for stored in old)]


class Earlier(Sequence[Any]):
    """The earlier checkpoints' states, worked out only if a validator looks."""

    def __init__(self, chain: Checkpoints, keep: int | None) -> None:
        self._chain, self._length = chain, min(len(chain.kept), keep or len(chain.kept))

    @cached_property
    def _states(self) -> list[Any]:
        return list(self._chain.states())[-self._length :]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, at: Any) -> Any:
        return from_plain(self._chain.state if at == -1 and self._length else self._states[at])
