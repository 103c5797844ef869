"""Something for each key, looked up the way a read names keys."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Generic, TypeVar

from unpoison.core.action import Read
from unpoison.core.layout import KeyRef

T = TypeVar("T")


class KeyTable(Generic[T]):
    def __init__(self) -> None:
        self.partitions: dict[str, dict[str, T]] = {}
        self._sorted: dict[str, list[str]] = {}

    def get(self, key_ref: KeyRef) -> T | None:
        keys = self.partitions.get(key_ref[0])
        return keys.get(key_ref[1]) if keys else None

    def setdefault(self, key_ref: KeyRef, default: T) -> T:
        return self.partitions.setdefault(key_ref[0], {}).setdefault(key_ref[1], default)

    def matching(self, partition: str, read: Read) -> Iterator[tuple[str, T]]:
        """The keys of `partition` that `read` names."""
        keys = self.partitions.get(partition)
        if not keys:
            return
        if read.prefix is None:
            if read.key is not None and read.key in keys:
                yield read.key, keys[read.key]
            return
        ordered = self._sorted.get(partition, [])
        if len(ordered) != len(keys):
            ordered = self._sorted[partition] = sorted(keys)
        index = bisect_left(ordered, read.prefix)
        while index < len(ordered) and ordered[index].startswith(read.prefix):
            yield ordered[index], keys[ordered[index]]
            index += 1
