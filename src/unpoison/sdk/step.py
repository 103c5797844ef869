"""A step: the reads and writes of one action, collected while an agent works."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET

from unpoison.core import fold
from unpoison.core.action import Action, Op, OpName, Read
from unpoison.core.errors import Refused
from unpoison.core.fold import ABSENT, State
from unpoison.core.routing import Slot
from unpoison.core.values import from_plain, from_stored, to_plain, whole_text
from unpoison.sdk.reading import read_key, read_prefix
from unpoison.storage.store import Store


def name_of(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise Refused(f"the {what} must be a string, and {value!r:.80} is a {type(value).__qualname__}.")
    return whole_text(value)


class BaseStep:
    """All of a step that needs no server, and so is the same with and without asyncio."""

    id: str
    """The action's id."""
    input: Any
    output: Any
    """What the tool or the model returned. The detector checks it."""
    cost: float | None
    """What running the step again would cost."""

    def __init__(self, store: Store, action: Action) -> None:
        self.id, self.input, self.output, self.cost = action.id, action.input, None, None
        self._store, self._action = store, action
        self._reads: dict[Read, None] = {}
        self._parents = dict.fromkeys(action.parents)
        self._ops: list[Op] = []
        self._ended = False

    def set(self, key: str, value: Any) -> None:
        self._write("set", key, value)

    def delete(self, key: str) -> None:
        self._write("delete", key, UNSET)

    def incr(self, key: str, value: float = 1) -> None:
        self._write("incr", key, value)

    def append(self, key: str, value: Any) -> None:
        self._write("append", key, value)

    def merge(self, key: str, value: Any) -> None:
        """Apply a JSON Merge Patch."""
        self._write("merge", key, value)

    def uses(self, *actions: str) -> None:
        """Name actions whose content reached this step outside the shared state, such as in a message."""
        self._check_open()
        self._parents.update(dict.fromkeys(name_of(action, "id of an action") for action in actions))

    def _check_open(self) -> None:
        if self._ended:
            raise Refused(f"the step {self.id!r} has ended, so this would be recorded nowhere. Start a new step.")

    def _write(self, op: OpName, key: str, value: Any) -> None:
        self._check_open()
        key = name_of(key, "key")
        self._ops.append(Op(op, key, value if value is UNSET else to_plain(value, f"the value of {key!r}")))

    def _slot(self, key: str, partition: str | None) -> Slot:
        self._check_open()
        return self._action.partition if partition is None else name_of(partition, "partition"), name_of(key, "key")

    def _own_ops(self, partition: str) -> list[Op]:
        return self._ops if partition == self._action.partition else []

    def _record(self, partition: str, token: str, key: str | None, prefix: str | None) -> None:
        self._reads[Read(token, key, prefix, None if partition == self._action.partition else partition)] = None

    def _get(self, key: str, default: Any, partition: str | None, *, record: bool) -> Any:
        slot = partition, key = self._slot(key, partition)
        ops, data = [op for op in self._own_ops(partition) if op.key == key], None
        # What the step has itself overwritten owes nothing to anyone.
        if not any(op.op in ("set", "delete") for op in ops):
            token, data = read_key(self._store, slot)
            if record:
                self._record(partition, token, key, None)
        if not ops:
            return default if data is None else from_stored(data)
        return _folded({} if data is None else {key: data}, ops).get(key, default)

    def _scan(self, prefix: str, partition: str | None) -> dict[str, Any]:
        partition, prefix = self._slot(prefix, partition)
        token, stored = read_prefix(self._store, partition, prefix)
        self._record(partition, token, None, prefix)
        return _folded(stored, [op for op in self._own_ops(partition) if op.key.startswith(prefix)])

    def _finished(self) -> Action:
        action = self._action
        action.input, action.output = (
            to_plain(self.input, "the step's input"),
            to_plain(self.output, "the step's output"),
        )
        action.reads, action.parents, action.ops = tuple(self._reads), tuple(self._parents), tuple(self._ops)
        action.cost = to_plain(self.cost, "the step's cost")
        action.time = timestamp(self._store)
        return action


def timestamp(store: Store) -> str:
    return datetime.fromtimestamp(store.clock.now(), UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _folded(stored: dict[str, bytes], ops: Iterable[Op]) -> dict[str, Any]:
    state: State = {("", key): fold.from_json(data) for key, data in stored.items()}
    for op in ops:
        fold.apply(state, ("", op.key), op)
    return {key: from_plain(value) for (_, key), value in sorted(state.items()) if value is not ABSENT}


class Step(BaseStep):
    """One action. Reads see the step's own writes; nobody else does until the step ends."""

    def get(self, key: str, default: Any = None, *, partition: str | None = None) -> Any:
        """A recorded read: if what it saw is removed, so is this step."""
        return self._get(key, default, partition, record=True)

    def scan(self, prefix: str = "", *, partition: str | None = None) -> dict[str, Any]:
        """A recorded read of every key that starts with `prefix`."""
        return self._scan(prefix, partition)

    def peek(self, key: str, default: Any = None, *, partition: str | None = None) -> Any:
        """A read that is not recorded. For counters that everyone looks at, and that decide nothing."""
        return self._get(key, default, partition, record=False)
