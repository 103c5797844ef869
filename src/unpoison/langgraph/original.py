"""The Store that a graph was compiled with, read and written directly. Its items are called rows here."""

import asyncio
import re
from array import array
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import msgspec
from langgraph.store.base import BaseStore, GetOp, Item, SearchOp
from langgraph.store.base import Op as StoreOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from unpoison.core.values import whole_text
from unpoison.langgraph import items
from unpoison.langgraph.items import Vector


class _Dialect(NamedTuple):
    placeholder: str
    vector: str
    cursor_options: dict[str, bool]
    """With these, a cursor takes the Store's lock on its connection."""


DIRECT: ContextVar[bool] = ContextVar("unpoison_direct", default=False)
"""Set while a call is meant for the original Store itself, and must not be redirected."""
_SQL_STORES = {
    "langgraph.store.postgres": _Dialect("%s", "embedding::text", {"pipeline": True}),
    "langgraph.store.sqlite": _Dialect("?", "embedding", {}),
}
_ROWS_PER_QUERY = 200


@contextmanager
def directly() -> Iterator[None]:
    token = DIRECT.set(True)
    try:
        yield
    finally:
        DIRECT.reset(token)


@dataclass
class Settings:
    """How a row was put. No Store's public methods tell."""

    vectors: dict[str, list[Vector]] = field(default_factory=dict)
    """By the path of the field that was embedded."""
    ttl: float | None = None
    expires: datetime | None = None

    def add(self, path: str, vector: Iterable[float]) -> None:
        # A path that matches several texts is stored as `path.0`, `path.1` and so on.
        self.vectors.setdefault(re.sub(r"\.\d+$", "", path), []).append([*map(float, vector)])


class Original:
    def __init__(self, store: BaseStore) -> None:
        self.store = store
        self.is_shared = not isinstance(store, InMemoryStore)
        """Whether it outlives this process, and others may write to it."""
        packages = (kind.__module__.rpartition(".")[0] for kind in type(store).__mro__)
        self._sql = next((_SQL_STORES[package] for package in packages if package in _SQL_STORES), None)

    def batch(self, ops: list[Any]) -> list[Any]:
        with directly():
            return self.store.batch(ops) if ops else []

    def under(self, prefix: tuple[str, ...]) -> dict[str, Item]:
        """In one query: pages have no stable order among rows of the same second."""
        limit = 10_000
        while len(found := self.batch([SearchOp(prefix, limit=limit, refresh_ttl=False)])[0]) == limit:
            limit *= 10
        return _by_name(row for row in found if row.namespace[: len(prefix)] == prefix)

    def at(self, names: Iterable[str]) -> dict[str, Item]:
        ops: list[StoreOp] = [GetOp(*items.place_of(name), refresh_ttl=False) for name in names]
        return _by_name(filter(None, self.batch(ops)))

    def settings(self, rows: Collection[Item]) -> dict[str, Settings] | None:
        """None for a kind of Store whose insides are not known."""
        found = {items.name_of(row): Settings() for row in rows}
        if isinstance(self.store, InMemoryStore):
            for row in rows:
                for path, vector in self.store._vectors.get(row.namespace, {}).get(row.key, {}).items():  # noqa: SLF001
                    found[items.name_of(row)].add(path, vector)
            return found
        if self._sql is None:
            return None
        for name, ttl, expires in self._select("ttl_minutes, expires_at", "store", rows):
            if expires is not None:
                found[name].ttl = ttl
                found[name].expires = items.aware(datetime.fromisoformat(str(expires)))
        if getattr(self.store, "index_config", None):
            for name, path, data in self._select(f"field_name, {self._sql.vector}", "store_vectors", rows):
                found[name].add(path, msgspec.json.decode(data) if isinstance(data, str) else array("f", data))
        return found

    def _select(self, columns: str, table: str, rows: Collection[Item]) -> Iterator[tuple[Any, ...]]:
        assert self._sql
        listed, mark = list(rows), self._sql.placeholder
        for start in range(0, len(listed), _ROWS_PER_QUERY):
            page = listed[start : start + _ROWS_PER_QUERY]
            wanted = " OR ".join([f"(prefix = {mark} AND key = {mark})"] * len(page))
            values = [value for row in page for value in (".".join(row.namespace), row.key)]
            for record in self._query(f"SELECT prefix, key, {columns} FROM {table} WHERE {wanted}", values):
                prefix, key, *rest = record.values() if isinstance(record, dict) else record
                yield whole_text(items.key_of(prefix.split("."), key)), *rest

    def _query(self, query: str, values: list[str]) -> list[Any]:
        store: Any = self.store
        assert self._sql
        cursor = partial(store._cursor, **self._sql.cursor_options)  # noqa: SLF001

        async def on_its_loop() -> list[Any]:
            async with cursor() as opened:
                await opened.execute(query, values)
                return list(await opened.fetchall())

        if isinstance(store, AsyncBatchedBaseStore):
            return asyncio.run_coroutine_threadsafe(on_its_loop(), store._loop).result()  # noqa: SLF001
        with cursor() as opened:
            return list(opened.execute(query, values).fetchall())


def _by_name(rows: Iterable[Item]) -> dict[str, Item]:
    return {items.name_of(row): row for row in rows}
