"""LangGraph's Store, kept in one partition of the view."""

import asyncio
import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

from langchain_core.embeddings import Embeddings
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import CONFIG_KEY_RUNTIME
from langgraph.store.base import (
    BaseStore,
    GetOp,
    ListNamespacesOp,
    PutOp,
    Result,
    SearchOp,
    validate_op_namespace,
)
from langgraph.store.base import Op as StoreOp
from langgraph.store.memory import InMemoryStore

from unpoison.client.reader import read_key, read_prefix
from unpoison.core.action import MAX_NAME_BYTES, Action, Op
from unpoison.core.errors import Refused, UnpoisonError
from unpoison.core.own_partitions import UNATTRIBUTED
from unpoison.core.store_items import Search
from unpoison.core.values import from_plain, to_plain, whole_text
from unpoison.history.store import Store
from unpoison.langgraph import items, migration, redirect
from unpoison.langgraph.blind_spots import NodeStore
from unpoison.langgraph.copies import Copies
from unpoison.langgraph.expiry import Expiry, end_of
from unpoison.langgraph.items import Stored, Vector
from unpoison.langgraph.original import Original
from unpoison.langgraph.writes import counted, flag_redacted, publish_all
from unpoison.recovery.heal.shared_writes import SharedWrites
from unpoison.sdk.recorder.access import (
    check_partition,
    publish_write,
    record_read,
    record_search,
    rehearsed_writes,
    running_step,
)
from unpoison.sdk.step import BaseStep, timestamp

_Vectors = Mapping[str, Sequence[float]]

logger = logging.getLogger(__name__)


class ViewStore(BaseStore):
    def __init__(self, store: Store, partition: str, former: BaseStore) -> None:
        self.former, self.partition, self._store = former, partition, store
        self.index_config = getattr(former, "index_config", None)
        self.embeddings: Embeddings | None = getattr(former, "embeddings", None) if self.index_config else None
        index = self.index_config or {}
        fields = index.get("fields") or index.get("text_fields") or ["$"]
        self._fields = [fields] if isinstance(fields, str) else fields
        self._taken, self._taking = False, threading.Lock()
        self.supports_ttl, self.ttl_config = former.supports_ttl, former.ttl_config
        self._original, self._expiry = Original(former), Expiry(store, partition)
        self._copies = Copies(store, partition, self._original, self._embed_items)
        self.in_nodes = NodeStore(self, store)

    def take_over(self) -> None:
        with self._taking:
            if not self._taken:
                self._copies.take_over()
                self._taken = True

    def hand_back(self) -> None:
        migration.hand_back(self._store, self.partition, self._original, self._copies)
        redirect.release(self.former, self)

    def claim(self) -> int:
        """A step's calls of the original Store come here. Of several graphs that have it, the running one goes first."""
        runtime = (var_child_runnable_config.get() or {}).get("configurable", {}).get(CONFIG_KEY_RUNTIME)
        return (
            2
            if getattr(runtime, "store", None) in (self, self.in_nodes)
            else int(running_step(self._store) is not None)
        )

    def written(self, ops: list[PutOp]) -> None:
        if not self._store.is_closed:
            self.take_over()
            self._copies.follow_writes(ops)

    def _embed_items(self, ops: list[PutOp]) -> list[list[Vector]]:
        vectors = self._embed(ops)[0]
        return [self._vectors(op, vectors) for op in ops]

    def _wanted(self, ops: Sequence[StoreOp]) -> tuple[list[str], list[str]]:
        """The texts and the queries to embed."""
        texts = {text: None for op in ops if isinstance(op, PutOp) for text in items.texts_of(op, self._fields)}
        return list(texts), list({op.query for op in ops if isinstance(op, SearchOp) and op.query})

    def _embed(self, ops: Sequence[StoreOp]) -> tuple[_Vectors, _Vectors]:
        if (model := self.embeddings) is None:
            return {}, {}
        if hasattr(model, "afunc") and not hasattr(model, "func"):  # Given as a coroutine function.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(asyncio.run, self._aembed(ops)).result()
        texts, queries = self._wanted(ops)
        vectors = model.embed_documents(texts) if texts else []
        return dict(zip(texts, vectors, strict=True)), {query: model.embed_query(query) for query in queries}

    async def _aembed(self, ops: Sequence[StoreOp]) -> tuple[_Vectors, _Vectors]:
        if (model := self.embeddings) is None:
            return {}, {}
        texts, queries = self._wanted(ops)
        vectors = await model.aembed_documents(texts) if texts else []
        return dict(zip(texts, vectors, strict=True)), {query: await model.aembed_query(query) for query in queries}

    def _vectors(self, op: PutOp, vectors: _Vectors) -> list[Vector]:
        return [[*map(float, vectors[text])] for text in items.texts_of(op, self._fields)] if vectors else []

    def batch(self, ops: Iterable[StoreOp]) -> list[Result]:
        listed = [items.storable(op) for op in ops]
        return self._apply(listed, *self._embed(listed))

    async def abatch(self, ops: Iterable[StoreOp]) -> list[Result]:
        listed = [items.storable(op) for op in ops]
        return await asyncio.to_thread(self._apply, listed, *await self._aembed(listed))

    def _apply(self, ops: list[StoreOp], vectors: _Vectors, queries: _Vectors) -> list[Result]:
        """As in LangGraph's own Stores, a batch's reads come before its writes."""
        self.take_over()
        step = running_step(self._store)
        for op in ops:
            validate_op_namespace(op)
        if step:
            check_partition(step, self.partition)
        if (rehearsal := rehearsed_writes(step)) is None:
            self._copies.follow(ops)
        results = [None if isinstance(op, PutOp) else self._read(op, step, queries) for op in ops]
        if writes := tuple(self._op(op, vectors) for op in ops if isinstance(op, PutOp)):
            self._write(tuple(self._as_then(op, rehearsal) for op in writes) if rehearsal else writes, step)
        return results

    def _read(self, op: GetOp | SearchOp | ListNamespacesOp, step: BaseStep | None, queries: _Vectors) -> Result:
        rehearsal = rehearsed_writes(step)
        if isinstance(op, GetOp):
            name = whole_text(items.key_of(op.namespace, op.key))
            if len(name.encode()) > MAX_NAME_BYTES:
                return None  # No such item can be put, and no action could name it.
            key_ref = self.partition, name
            token, data = rehearsal.read_key(key_ref) if rehearsal else read_key(self._store, key_ref)
            if step:
                record_read(step, self.partition, name, token)
            if data is None or self._is_over(name, stored := items.stored_of(name, data), rehearsal):
                return None
            self._expiry.refresh({name: stored} if op.refresh_ttl else {})
            return items.bare(items.item_of(name, stored))
        prefix = items.prefix_of(op.namespace_prefix) if isinstance(op, SearchOp) else ""
        scan = rehearsal.read_prefix if rehearsal else partial(read_prefix, self._store)
        token, found = scan(self.partition, whole_text(prefix))
        among = {name: items.stored_of(name, data) for name, data in found.items()}
        among = {name: stored for name, stored in among.items() if not self._is_over(name, stored, rehearsal)}
        if isinstance(op, ListNamespacesOp):
            names = InMemoryStore()
            names.batch(PutOp(items.place_of(name)[0], "", {}) for name in among)
            listed = cast(list[tuple[str, ...]], names.batch([op])[0])
            if step:
                for name in items.founders(listed, among):
                    record_read(step, self.partition, name, token)
            return listed
        query = [*map(float, queries[op.query])] if op.query and queries else None
        hits = items.search(op, among, query, newest_first=not isinstance(self.former, InMemoryStore))
        if step:
            for hit in hits:
                record_read(step, self.partition, items.key_of(hit.namespace, hit.key), token)
            least = hits[-1].score if hits and len(hits) == op.offset + op.limit else None
            record_search(step, self.partition, whole_text(prefix), token, Search.text(op.filter or {}, query, least))
        hits = hits[op.offset :]
        self._expiry.refresh({name: among[name] for name in map(items.name_of, hits) if op.refresh_ttl})
        return hits

    def _is_over(self, name: str, stored: Stored, rehearsal: SharedWrites | None) -> bool:
        """An item that the original of a rehearsal has read may have expired only since."""
        return self._expiry.is_over(name, stored) and not (rehearsal and rehearsal.had_read((self.partition, name)))

    def _as_then(self, op: Op, rehearsal: SharedWrites) -> Op:
        return items.as_then(op, rehearsal.recorded_values((self.partition, op.key)), rehearsal.time)

    def corrected(self, write: Action, value: Any) -> Op:
        """A recorded write of one item, with another value."""
        name, old = write.ops[0].key, write.ops[0].value
        if not isinstance(value, dict):
            raise Refused(f"the correction of {write.id!r} must be a dict, since it is the value of the item {name!r}.")
        put = PutOp(*items.place_of(name), from_plain(value), old.get("index"), old.get("ttl"))
        return items.as_then(self._op(put, self._embed([put])[0]), [old], write.time)

    def _op(self, op: PutOp, vectors: _Vectors) -> Op:
        name = whole_text(items.key_of(op.namespace, op.key))
        if op.value is None:
            return Op("delete", name)
        now, data = (
            datetime.fromtimestamp(self._store.clock.now(), UTC),
            read_key(self._store, (self.partition, name))[1],
        )
        created = now if data is None else items.stored_of(name, data).created
        value = to_plain(op.value, f"the value of {name!r}")
        return Op(
            "set",
            name,
            Stored(1, value, created, now, op.index, self._vectors(op, vectors), op.ttl, end_of(now, op.ttl)),
        )

    def _write(self, ops: tuple[Op, ...], step: BaseStep | None) -> None:
        """Visible at once, as in LangGraph, and so an action of its own."""
        store = self._store
        action = Action(v=1, id=store.clock.secret()[:20], partition=self.partition, agent="unknown", ops=ops)
        action.kind = "store_write" if step else "unattributed"
        flag_redacted(store, action)
        if step:
            try:
                publish_write(step, action)
            except UnpoisonError as error:  # langmem writes from a pool, and never looks at the outcome.
                if not rehearsed_writes(step):
                    logger.warning("the write of %r to the Store failed: %s", ops[0].key, error)
                raise
            return
        action.time = timestamp(store)
        publish_all(store, counted(action, UNATTRIBUTED, len(ops)))
