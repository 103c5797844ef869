"""Reading the whole state of a graph's checkpoint, and writing checkpoints that no run has made."""

import operator
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, cast
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, UntrackedValue
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    copy_checkpoint,
)
from langgraph.checkpoint.serde.types import INTERRUPT, TASKS
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.pregel._algo import prepare_next_tasks
from langgraph.pregel._checkpoint import channels_from_checkpoint
from langgraph.types import Interrupt, PregelTask

from unpoison.langgraph.changes import unanswered
from unpoison.langgraph.marks import HEALED, MARK, Mark

Values = dict[str, Any]
"""A state, by channel."""

_ROUTING = ("branch:to:", "join:", START, TASKS)
"""The channels that say which nodes run next."""


class Checkpoints:
    """Its methods wait for the checkpointer, so an event loop calls them in a thread."""

    def __init__(self, graph: Pregel[Any, Any, Any, Any], saver: BaseCheckpointSaver[Any]) -> None:
        self.graph, self.saver = graph, saver
        self.sums = {
            name
            for name, channel in graph.channels.items()
            if isinstance(channel, BinaryOperatorAggregate) and channel.operator is operator.add
        }
        """The channels whose writes are added up."""

    def _channels(self, saved: CheckpointTuple) -> Any:
        return channels_from_checkpoint(self.graph.channels, saved.checkpoint, saver=self.saver, config=saved.config)

    def values(self, saved: CheckpointTuple | None) -> Values:
        """Some channels keep their value in the checkpoint's ancestors."""
        if saved is None:
            return {}
        return {
            name: channel.get() if isinstance(channel, DeltaChannel | TranscriptChannel) else channel.checkpoint()
            for name, channel in self._channels(saved)[0].items()
            if channel.is_available() and not name.startswith(_ROUTING) and not isinstance(channel, UntrackedValue)
        }

    def _tasks(self, saved: CheckpointTuple, like: CheckpointTuple) -> list[PregelTask]:
        channels, managed = self._channels(like)
        step, nodes = saved.metadata.get("step", -1) + 1, self.graph.nodes
        tasks = prepare_next_tasks(
            saved.checkpoint, [], nodes, channels, managed, saved.config, step, step + 2, for_execution=False
        )
        return list(tasks.values())

    def next_nodes(self, saved: CheckpointTuple) -> set[str]:
        """None are left once a run has come to its end."""
        return {task.name for task in self._tasks(saved, saved)}

    def whole(self, saved: CheckpointTuple, values: Values, *, finished: bool = False) -> CheckpointTuple:
        """A checkpoint with other values, which needs no ancestor. If `finished`, it has no tasks left to run."""
        checkpoint = copy_checkpoint(saved.checkpoint)
        routing = {name: value for name, value in checkpoint["channel_values"].items() if name.startswith(_ROUTING)}
        checkpoint["channel_values"] = values if finished else routing | values
        # A checkpointer may keep one value for each version, so all get a new one.
        old = checkpoint["channel_versions"]
        fresh = self.saver.get_next_version(max(old.values(), default=None), None)
        checkpoint["channel_versions"] = dict.fromkeys([*old, *values], fresh)
        for seen in checkpoint["versions_seen"].values():
            seen |= {name: fresh for name, version in seen.items() if version == old.get(name)}
        return saved._replace(checkpoint=checkpoint, pending_writes=[] if finished else saved.pending_writes)

    def put(
        self, source: CheckpointTuple, parent: RunnableConfig, identity: str, mark: Mark, *, findable: bool = False
    ) -> CheckpointTuple:
        """Save a copy of what `whole` has returned, with the questions that it waits on if they can be moved."""
        copy = renamed(source, identity)
        writes = self.moved_writes(source, copy)
        mark = mark.but(open=unanswered(copy.checkpoint["channel_values"]), asks_anew=mark.asks_anew or writes is None)
        added = {"source": "update", MARK: mark.text()} | ({HEALED: True} if findable else {})
        metadata = cast(CheckpointMetadata, {**copy.metadata, **added})
        config = self.saver.put(parent, copy.checkpoint, metadata, copy.checkpoint["channel_versions"])
        return self.with_writes(copy._replace(config=config, metadata=metadata), writes or [])

    def with_writes(self, saved: CheckpointTuple, writes: list[PendingWrite]) -> CheckpointTuple:
        for task in dict.fromkeys(task for task, _, _ in writes):
            self.saver.put_writes(saved.config, [write[1:] for write in writes if write[0] == task], task)
        return saved._replace(pending_writes=writes)

    def moved_writes(self, source: CheckpointTuple, target: CheckpointTuple) -> list[PendingWrite] | None:
        """Tasks and their questions are named after their checkpoint. None if one was asked inside a subgraph."""
        writes = [write for write in source.pending_writes or () if write[1] != MARK]
        if not writes:
            return []
        old, new = (self._tasks(one, source) for one in (source, target))
        tasks = {before.id: after for before, after in zip(old, new, strict=True)}
        moved = []
        for task, channel, value in writes:
            twin = tasks.get(task)
            if channel == INTERRUPT:
                if not twin or any(one.id != Interrupt.from_ns(None, f"{twin.name}:{task}").id for one in value):
                    return None
                place = f"{twin.name}:{twin.id}"
                value = [Interrupt.from_ns(one.value, place, response_schema=one.response_schema) for one in value]
            moved.append((twin.id if twin else task, channel, value))
        return moved


def renamed(saved: CheckpointTuple, identity: str) -> CheckpointTuple:
    checkpoint = saved.checkpoint.copy()
    checkpoint["id"], checkpoint["ts"] = identity, datetime.now(UTC).isoformat()
    metadata = cast(CheckpointMetadata, {name: value for name, value in saved.metadata.items() if name != HEALED})
    return saved._replace(config=place_of(saved, identity), checkpoint=checkpoint, metadata=metadata)


def place_of(saved: CheckpointTuple, identity: str | None = None) -> RunnableConfig:
    """The config of a checkpoint's thread, or of another checkpoint in it."""
    settings: Mapping[str, Any] = saved.config["configurable"]
    place = {name: settings.get(name, "") for name in ("thread_id", "checkpoint_ns")}
    return {"configurable": place | ({"checkpoint_id": identity} if identity else {})}


def next_to(identity: str, side: int) -> str:
    """An id just before (-1) or after (1) another. Ids are times, so whatever a run saves from now on is newer."""
    return str(UUID(int=UUID(identity).int + side * (1 + secrets.randbelow(1 << 24))))


def questions(saved: CheckpointTuple) -> list[Any]:
    """What the thread waits for an answer to."""
    return [one.value for _, channel, value in saved.pending_writes or () if channel == INTERRUPT for one in value]
