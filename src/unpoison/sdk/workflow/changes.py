"""The difference between two JSON values, in a size that follows what changed."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from unpoison.core.fold import same

Path = tuple[str | int, ...]


class Put(Struct, array_like=True, tag="put"):
    path: Path
    value: Any


class Drop(Struct, array_like=True, tag="drop"):
    path: Path


class Splice(Struct, array_like=True, tag="splice"):
    """Replaces a stretch of a string or a list."""

    path: Path
    start: int
    end: int
    value: Any


Change = Put | Drop | Splice


def between(old: Any, new: Any, path: Path = ()) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (Drop((*path, key)) for key in old if key not in new)
        for key, value in new.items():
            yield from between(old[key], value, (*path, key)) if key in old else [Put((*path, key), value)]
    elif same(old, new):
        return
    elif type(old) is type(new) and isinstance(old, str | list):
        start = _shared(old, new)
        tail = _shared(old[start:][::-1], new[start:][::-1])
        old_end, new_end = len(old) - tail, len(new) - tail
        while isinstance(old, list) and start < min(old_end, new_end):
            yield from between(old[start], new[start], (*path, start))
            start += 1
        if start < max(old_end, new_end):
            yield Splice(path, start, old_end, new[start:new_end])
    else:
        yield Put(path, new)


def _shared(old: Any, new: Any) -> int:
    """The length of the common beginning."""
    most = min(len(old), len(new))
    if same(old[:most], new[:most]):
        return most
    return bisect_left(range(most), True, key=lambda last: not same(old[: last + 1], new[: last + 1]))


def applied(value: Any, changes: Iterable[Change]) -> Any:
    """Leaves `value` as it is, and shares with it what did not change."""
    for change in changes:
        value = _at(value, change.path, change)
    return value


def _at(value: Any, path: Path, change: Change) -> Any:
    if not path and isinstance(change, Splice):
        return value[: change.start] + change.value + value[change.end :]
    copy, key = value.copy(), path[0]
    if len(path) > 1 or isinstance(change, Splice):
        copy[key] = _at(value[key], path[1:], change)
    elif isinstance(change, Put):
        copy[key] = change.value
    else:
        del copy[key]
    return copy
