"""A layer of a snapshot: sorted rows, cut into content-addressed chunks."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from unpoison.core.errors import Corrupt
from unpoison.core.fold import join_lists
from unpoison.core.layout import KeyRef
from unpoison.history import sealed
from unpoison.storage.objects import Objects

_CHUNK_BYTES = 256 * 1024
NULL = Raw(b"null")


class Row(Struct, array_like=True, gc=False):
    """What happened to a key since the layer below: it holds a value, it is gone, or its list has more items."""

    key_ref: KeyRef
    kind: Literal["value", "gone", "more"]
    data: Raw


class Chunk(Struct, array_like=True, frozen=True):
    digest: str
    first: KeyRef
    last: KeyRef


class Layer(Struct, frozen=True):
    level: int
    """How many times its rows have been merged."""
    chunks: list[Chunk]


class _Rows(Struct, kw_only=True):
    v: int = 1
    snapshot: str
    """The one that wrote it. No later one then writes the same chunk just as pruning deletes it."""
    rows: list[Row]


def write(objects: Objects, snapshot: str, rows: Iterable[Row], level: int) -> Layer:
    chunks: list[Chunk] = []
    waiting: list[Row] = []

    def flush() -> None:
        payload = msgspec.json.encode(_Rows(snapshot=snapshot, rows=waiting))
        chunk = Chunk(sealed.digest(payload), waiting[0].key_ref, waiting[-1].key_ref)
        objects.put_once(f"chunks/{chunk.digest}", sealed.seal(payload))
        chunks.append(chunk)
        waiting.clear()

    size = 0
    for row in rows:
        waiting.append(row)
        if (size := size + len(row.data) + len(row.key_ref[0]) + len(row.key_ref[1]) + 16) >= _CHUNK_BYTES:
            flush()
            size = 0
    if waiting:
        flush()
    return Layer(level, chunks)


def _load(objects: Objects, chunk: Chunk) -> list[Row]:
    name = f"chunks/{chunk.digest}"
    if (data := objects.get(name)) is None:
        raise Corrupt(f"the object {name} is missing.")
    payload = sealed.unseal(name, data)
    if sealed.digest(payload) != chunk.digest:
        raise Corrupt(f"the object {name} does not match its digest.")
    return sealed.parse(name, payload, _Rows).rows


def _combine(rows: Sequence[Row]) -> Row:
    """One row for a key's rows, oldest first."""
    first = max((index for index, row in enumerate(rows) if row.kind != "more"), default=0)
    if first == len(rows) - 1:
        return rows[first]
    return Row(rows[first].key_ref, rows[first].kind, Raw(join_lists(bytes(row.data) for row in rows[first:])))


def merged(objects: Objects, layers: Sequence[Layer]) -> Iterator[Row]:
    """The rows of several layers, oldest first, as one. Holds one chunk of each at a time."""

    def rows(layer: Layer) -> Iterator[Row]:
        for chunk in layer.chunks:
            yield from _load(objects, chunk)

    by_key = attrgetter("key_ref")
    for _, group in groupby(heapq.merge(*map(rows, layers), key=by_key), key=by_key):
        yield _combine(list(group))


def lookup(
    objects: Objects, layers: Sequence[Layer], key_refs: Collection[KeyRef], *, shallow: bool = False
) -> dict[KeyRef, bytes | None]:
    """Some keys' JSON values, from only the chunks that can hold them. With `shallow`, a list may come as `[]`."""
    found: dict[KeyRef, list[Row]] = defaultdict(list)
    pending = set(key_refs)
    for layer in reversed(layers):
        lasts = [chunk.last for chunk in layer.chunks]
        numbers = {
            at
            for key_ref in pending
            if (at := bisect_left(lasts, key_ref)) < len(lasts) and layer.chunks[at].first <= key_ref
        }
        for number in sorted(numbers):
            for row in _load(objects, layer.chunks[number]):
                if row.key_ref in pending:
                    row.data = row.data.copy()  # Or it keeps its whole chunk in memory.
                    found[row.key_ref].insert(0, row)
                    if shallow or row.kind != "more":
                        pending.remove(row.key_ref)
    values: dict[KeyRef, bytes | None] = dict.fromkeys(key_refs)
    for key_ref, rows in found.items():
        if (row := _combine(rows)).kind != "gone":
            values[key_ref] = bytes(row.data)
    return values
