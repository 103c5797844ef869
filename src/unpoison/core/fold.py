"""State is the fold of ops. This is the only place that gives them their meaning."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from unpoison.core.action import Op
from unpoison.core.layout import KeyRef

ABSENT: Any = UNSET
"""Stands for a key that does not exist, such as in a change's `before` or `after`. It differs from None, a value."""
State = dict[KeyRef, Any]

# Python refuses to print an integer of more than 4,300 digits, so a larger sum could not be stored.
MAX_INTEGER_BITS = 14_000
_NUMBERS = (int, float)
_KINDS = {str: "a string", bool: "a boolean", list: "a list", dict: "an object", type(None): "null"}
_encode = msgspec.json.encode


def apply(state: State, key_ref: KeyRef, op: Op) -> str | None:
    """Apply one op. If it does not fit, change nothing and return the reason.

    Lists in `state` are its own and grow in place. The op's value is never changed.
    """
    name, value = op.op, op.value
    if name == "set":
        state[key_ref] = value[:] if type(value) is list else value
        return None
    current = state.get(key_ref, ABSENT)
    if name == "incr":
        total = _add(0 if current is ABSENT else current, value)
        if isinstance(total, str):
            return f"`incr` of key {op.key!r} {total}"
        state[key_ref] = total
    elif name == "append":
        if current is ABSENT:
            state[key_ref] = [value]
        elif type(current) is list:
            current.append(value)
        else:
            return f"`append` to key {op.key!r} met {_kind(current)}"
    elif name == "merge":
        state[key_ref] = value[:] if type(value) is list else merge_patch(current, value)
    else:
        state[key_ref] = ABSENT
    return None


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "a number")


def _add(current: Any, amount: Any) -> int | float | str:
    if type(current) not in _NUMBERS:
        return f"met {_kind(current)}"
    if type(amount) not in _NUMBERS:
        return f"was given {_kind(amount)}"
    try:
        total: int | float = current + amount
    except OverflowError:
        return "has no finite result"
    fits = total.bit_length() <= MAX_INTEGER_BITS if isinstance(total, int) else math.isfinite(total)
    return total if fits else "has no finite result"


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7386, without changing either argument."""
    if type(patch) is not dict:
        return patch
    merged = dict(target) if type(target) is dict else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def same(left: Any, right: Any) -> bool:
    """JSON equality, in which `1`, `1.0` and `true` all differ."""
    if left is ABSENT or right is ABSENT:
        return left is right
    return bool(left == right) and _encode(left, order="sorted") == _encode(right, order="sorted")


def to_json(value: Any) -> bytes | None:
    return None if value is ABSENT else _encode(value)


def from_json(data: bytes | None) -> Any:
    return ABSENT if data is None else msgspec.json.decode(data)


def needs_value(ops: Sequence[tuple[int, KeyRef, Op]]) -> list[KeyRef]:
    """The keys whose first op builds on what they held before. Each op comes with its offset and its key."""
    first = {key_ref: op.op for _, key_ref, op in reversed(ops)}
    return [key_ref for key_ref, name in first.items() if name != "set" and name != "delete"]


class Writes(Struct):
    """Changes to stored values: whole values as JSON (None deletes), and JSON arrays to add to stored lists."""

    values: dict[KeyRef, bytes | None] = {}
    tails: dict[KeyRef, bytes] = {}


class Delta:
    """Folds ops on top of stored values.

    No op looks inside a list, so a stored list may be given as `[]`, and only its new items come out.
    """

    def __init__(self, stored: Mapping[KeyRef, bytes | None]) -> None:
        self.state: State = {}
        self._tails: dict[KeyRef, list[Any]] = {}
        self.load(stored)

    def load(self, stored: Mapping[KeyRef, bytes | None]) -> None:
        for key_ref, data in stored.items():
            if data and data[:1] == b"[":
                self.state[key_ref] = self._tails[key_ref] = []
            else:
                self.state[key_ref] = from_json(data)

    def writes(self) -> Writes:
        writes = Writes()
        for key_ref, value in self.state.items():
            if type(value) is not list or value is not self._tails.get(key_ref):
                writes.values[key_ref] = to_json(value)
            elif value:
                writes.tails[key_ref] = _encode(value)
        return writes


def join_lists(arrays: Iterable[bytes]) -> bytes:
    """Concatenate JSON arrays without decoding them."""
    return b"[" + b",".join(array[1:-1] for array in arrays if len(array) > 2) + b"]"
