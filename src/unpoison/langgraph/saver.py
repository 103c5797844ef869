"""The graph's own checkpointer, wrapped. It still holds the checkpoints, and none is ever deleted for a recovery."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.pregel import Pregel

from unpoison.history.store import Store
from unpoison.langgraph import history
from unpoison.langgraph.checkpoints import Checkpoints
from unpoison.langgraph.detours import Ask, Calls

T = TypeVar("T")

_FORWARDED = (
    "delete_thread",
    "delete_for_runs",
    "copy_thread",
    "prune",
    "get_transcript",
    "get_delta_channel_history",
)


class Saver(BaseCheckpointSaver[Any]):
    """Made by `wrap`."""

    def __init__(self, inner: BaseCheckpointSaver[Any], store: Store, graph: Pregel[Any, Any, Any, Any]) -> None:
        self.checkpoints = Checkpoints(graph, inner)
        self.inner, self._store, self.serde = inner, store, inner.serde
        self._takes_path = "task_path" in inspect.signature(inner.put_writes).parameters

    def _method(self, ask: Ask, prefix: str) -> Any:
        args = ask.args[:3] if ask.method == "put_writes" and not self._takes_path else ask.args
        return getattr(self.inner, prefix + ask.method)(*args, **ask.kwargs)

    def drive(self, calls: Calls[T]) -> T:
        result = None
        while True:
            try:
                call = calls.send(result)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            result = self._method(call, "") if isinstance(call, Ask) else call()
            if isinstance(call, Ask) and call.method == "list":
                result = [*result]  # SqliteSaver holds its lock while it yields.

    async def _adrive(self, calls: Calls[T]) -> T:
        result = None
        while True:
            try:
                call = calls.send(result)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if not isinstance(call, Ask):
                result = await asyncio.to_thread(call)
            elif call.method == "list":
                result = [saved async for saved in self._method(call, "a")]
            else:
                result = await self._method(call, "a")

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.drive(history.get(self._store, self.checkpoints, config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._adrive(history.get(self._store, self.checkpoints, config))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self.drive(history.put(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._adrive(history.put(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.drive(history.put_writes(config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._adrive(history.put_writes(config, writes, task_id, task_path))

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.inner.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> BaseCheckpointSaver[Any]:
        inner = self.inner.with_allowlist(extra_allowlist)
        return self if inner is self.inner else type(self)(inner, self._store, self.checkpoints.graph)

    @property
    def config_specs(self) -> list[Any]:
        return self.inner.config_specs

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        yield from self.drive(
            history.listed(self._store, self.checkpoints, config, filter=filter, before=before, limit=limit)
        )

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for saved in await self._adrive(
            history.listed(self._store, self.checkpoints, config, filter=filter, before=before, limit=limit)
        ):
            yield saved


def _forward(name: str) -> Any:
    return property(lambda self: getattr(self.inner, name))


def wrap(inner: BaseCheckpointSaver[Any], store: Store, graph: Pregel[Any, Any, Any, Any]) -> Saver:
    """LangGraph tells what a checkpointer can do by the methods that its class overrides, so the class is made to match."""
    names = [prefix + name for name in _FORWARDED for prefix in ("", "a")]
    has = [name for name in names if getattr(type(inner), name) is not getattr(BaseCheckpointSaver, name)]
    # The default for these would walk the checkpoints through the wrapper, which hides writes.
    has += ["get_delta_channel_history", "aget_delta_channel_history"]
    saver: Saver = type("Saver", (Saver,), {name: _forward(name) for name in has})(inner, store, graph)
    return saver
