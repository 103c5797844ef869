"""Plays one turn again: the graph runs on a checkpointer of its own, and nothing that it records is published."""

import asyncio
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.base import Op as StoreOp
from langgraph.types import Command, Interrupt

from unpoison.client import producer
from unpoison.core.action import Action
from unpoison.core.conversations import is_reply
from unpoison.core.errors import Refused
from unpoison.core.runs import number_of
from unpoison.core.values import from_plain
from unpoison.core.verdicts import Entry
from unpoison.history.store import Store
from unpoison.langgraph.blind_spots import NodeStore
from unpoison.langgraph.callbacks import Listener
from unpoison.langgraph.changes import is_same, messages, plain
from unpoison.langgraph.checkpoints import Checkpoints, Values, place_of
from unpoison.langgraph.heal import tools
from unpoison.langgraph.merging import is_conversation
from unpoison.langgraph.run import RUN, GraphRun
from unpoison.recovery.heal.framework import OtherWay, Played
from unpoison.recovery.heal.turn_scene import TurnScene
from unpoison.sdk.recorder.access import loop_of, running_step, store_of
from unpoison.sdk.swarm import Swarm

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_OWN_METADATA = {"source", "step", "parents", "run_id", "counters_since_delta_snapshot"}


@dataclass
class Player:
    """How to run one graph in rehearsals."""

    graph: Pregel[Any, Any, Any, Any]
    """Not attached, but with the Store that is kept in the swarm."""
    swarm: Swarm
    untracked: Set[str]
    context: Callable[[str], Any] | None
    is_async: bool | None = None
    """Set once the usual way has failed."""

    @property
    def agent(self) -> str | None:
        return None if self.graph.name == "LangGraph" else self.graph.name

    @cached_property
    def has_subgraph_memory(self) -> bool:
        return any(getattr(inner, "checkpointer", None) is True for _, inner in self.graph.get_subgraphs(recurse=True))

    def require_context(self) -> None:
        if self.graph.context_schema is not None and self.context is None:
            raise Refused(
                f"the graph {self.graph.name!r} takes a context, which is never recorded, so its turns cannot be played "
                "again; nothing was changed. Give `attach` a function that makes it: `context=lambda thread_id: ...`."
            )


class _StoreOfNodes(NodeStore):
    """From a thread that has no step, a read would see the present, and a write would be real."""

    def __init__(self, inner: BaseStore, store: Store, scene: TurnScene) -> None:
        super().__init__(inner, store)
        self._scene = scene

    def _is_unrecorded(self, ops: list[StoreOp]) -> bool:
        if running_step(self._store) is None:
            raise self._scene.stop("it uses the Store from a plain thread pool, where its node cannot be found")
        return False


@dataclass
class TurnReplay:
    player: Player
    checkpoints: Checkpoints
    thread: str
    entries: Sequence[Entry]
    start: CheckpointTuple | None
    """Needs no ancestor."""
    given: Any = None
    """The input, unless `start` holds it."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Of the turn's checkpoints. LangGraph copies the plain settings of a run's config to it."""
    said: Sequence[BaseMessage] = ()
    """The messages that the turn had added."""
    unseen_writers: Set[str] = frozenset()
    had_finished: bool = True
    is_last: bool = True

    def play(self, scene: TurnScene, played: Played) -> None:
        player, saver = self.player, InMemorySaver(serde=self.checkpoints.saver.serde)
        saver.get_next_version = self.checkpoints.saver.get_next_version  # type: ignore[method-assign]
        store = player.graph.store and _StoreOfNodes(player.graph.store, store_of(player.swarm), scene)
        graph = player.graph.copy({"checkpointer": saver, "cache": None, "store": store})
        own = Checkpoints(graph, saver)
        if start := self.start:
            config = saver.put(place_of(start), start.checkpoint, start.metadata, start.checkpoint["channel_versions"])
            own.with_writes(start._replace(config=config), start.pending_writes or [])
        run = GraphRun(player.swarm, player.agent, player.untracked, self.thread, None, "message")
        run.rehearse(scene, played.actions)
        tools.install()
        tools.GATE.set(tools.Gate(scene, self.said, self.unseen_writers, store_of(player.swarm).redact is not None))
        producer.FORBIDDEN.set(scene.refuse_publishing)
        self._go_through(graph, run, scene, played)
        if end := saver.get_tuple({"configurable": {"thread_id": self.thread, "checkpoint_ns": ""}}):
            played.state = own.whole(end, self._with_old_ids(own.values(end)))

    def _go_through(self, graph: Pregel[Any, Any, Any, Any], run: GraphRun, scene: TurnScene, played: Played) -> None:
        actions = [entry.action for entry in self.entries]
        replies = deque(action for action in actions if is_reply(action))
        runs = {numbered.run for action in actions if (numbered := number_of(action))}
        more_runs, given = len(runs) - 1, self.given
        while True:
            self._invoke(graph, run, given)
            state = graph.get_state({"configurable": {"thread_id": self.thread}})
            if state.interrupts and replies:
                given = _answer(replies.popleft(), state.interrupts)
                asked = [one.output["asked"] for one in actions if one.kind == "interrupt" and one.output]
                if not all(any(_among(plain(one.value), old) for old in asked) for one in state.interrupts):
                    played.warnings.append(
                        f"in the thread {self.thread!r}, a recorded answer was given again to a question that has changed. "
                        "The person has not seen the new one."
                    )
            elif state.tasks and not state.interrupts and (self.had_finished or more_runs > 0):
                given = None
            elif state.interrupts and self.had_finished and not self.is_last:
                raise scene.stop("it now asks a question that has no recorded answer")
            else:
                return
            more_runs -= 1

    def _invoke(self, graph: Pregel[Any, Any, Any, Any], run: GraphRun, given: Any) -> None:
        player, loop = self.player, loop_of(self.player.swarm)
        settings = {name: value for name, value in self.metadata.items() if name not in _OWN_METADATA}
        settings = {name: value for name, value in settings.items() if not name.startswith("__")}
        config: RunnableConfig = {
            "callbacks": [Listener(run)],
            "configurable": {**settings, "thread_id": self.thread, RUN: run},
        }
        context = player.context(self.thread) if player.context else None
        is_async = loop is not None if player.is_async is None else player.is_async
        try:
            if not is_async:
                graph.invoke(given, config, context=context)
            elif loop:
                asyncio.run_coroutine_threadsafe(graph.ainvoke(given, config, context=context), loop).result()
            else:
                asyncio.run(graph.ainvoke(given, config, context=context))
        except (NotImplementedError, TypeError) as error:
            # Nothing says whether a graph's nodes, tools and middleware can be run both ways, until they are.
            if "sync" in str(error).lower() and is_async == (loop is not None):
                player.is_async = not is_async
                raise OtherWay from error
            raise
        run.outbox.check()

    def _with_old_ids(self, values: Values) -> Values:
        """A message that is said again is the same message, for whoever has kept its id."""
        free = [one for one in self.said if not isinstance(one, ToolMessage) and not getattr(one, "tool_calls", None)]
        earlier = {one.id for one in messages(self.start.checkpoint["channel_values"])} if self.start else set()
        free = [one for one in free if one.id not in earlier]

        def old(new: BaseMessage) -> BaseMessage:
            if new.id not in earlier and not (isinstance(new, AIMessage) and new.tool_calls):
                for one in free:
                    if one.type == new.type and one.content == new.content:
                        free.remove(one)
                        return one
            return new

        return {name: [*map(old, value)] if is_conversation(value) else value for name, value in values.items()}


def _among(value: Any, items: list[Any]) -> bool:
    return any(is_same(value, item) for item in items)


def _answer(reply: Action, interrupts: Sequence[Interrupt]) -> Command[Any]:
    """An answer may name its questions by ids, which are new in a rehearsal. It is then given in order."""
    resume = from_plain(reply.input["resume"])
    if isinstance(resume, dict) and resume and all(_INTERRUPT_ID.fullmatch(name) for name in resume):
        resume = dict(zip((one.id for one in interrupts), resume.values(), strict=False))
    return Command(resume=resume, update=from_plain(reply.input["update"]))


def input_of(opener: Action, said: Mapping[str, BaseMessage]) -> Any:
    """A run's input, from the log. `said` has whole messages, by the `repr` of what the log would hold of them."""

    def revived(given: Any) -> Any:
        if isinstance(given, dict):
            return said.get(repr(given)) or {name: revived(value) for name, value in given.items()}
        if isinstance(given, list):
            is_message = len(given) == 2 and given[0] in ("user", "human", "assistant", "ai", "system")
            return tuple(given) if is_message else [*map(revived, given)]
        return given

    return revived(from_plain(opener.input))
