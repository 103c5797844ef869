"""An attached graph, as the swarm that it is attached to knows it."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import INTERRUPT
from langgraph.constants import START

from unpoison.core.action import Action, Op
from unpoison.core.errors import Refused, UnpoisonError
from unpoison.core.verdicts import Entry
from unpoison.langgraph import history
from unpoison.langgraph.detours import Checked, Finder
from unpoison.langgraph.heal.replay import Player
from unpoison.langgraph.heal.runs import Runs
from unpoison.langgraph.heal.thread import GraphThread
from unpoison.langgraph.heal.turns import Point, turns_of
from unpoison.langgraph.saver import Saver
from unpoison.langgraph.store import ViewStore
from unpoison.sdk.recorder.access import store_of


class Owner:
    def __init__(self, player: Player, saver: Saver | None) -> None:
        self._player, self._saver, self._store = player, saver, store_of(player.swarm)

    @cached_property
    def _nodes(self) -> set[str]:
        graph = self._player.graph
        inner = (getattr(one, "nodes", ()) for _, one in graph.get_subgraphs(recurse=True))
        return {name for nodes in (graph.nodes, *inner) for name in nodes}

    def might_have_run(self, entries: Sequence[Entry]) -> bool:
        nodes = [entry.action for entry in entries if entry.action.kind == "node"]
        if agent := self._player.agent:
            nodes = [one for one in nodes if one.agent == agent] if nodes else nodes
        # A node may call tasks and graphs that the graph does not know of.
        return any(one.name in self._nodes and one.agent == (agent or one.name) for one in nodes)

    def _head(self, thread: str) -> tuple[Saver, Finder, Checked] | None:
        """The thread's newest checkpoint, if this graph can have saved it."""
        if (saver := self._saver) is None:
            return None
        finder = Finder(self._store, saver.checkpoints)
        head = saver.drive(finder.fetch(_config(thread)))
        seen = head.saved.checkpoint["versions_seen"].keys() - {"__input__", INTERRUPT, START} if head else set()
        # The tasks that a node calls are among these, and the graph does not know of them.
        is_own = not seen or not seen.isdisjoint(self._player.graph.nodes)
        return (saver, finder, head) if head and is_own else None

    def open(self, thread: str, entries: Sequence[Entry], live: Collection[str]) -> GraphThread | Runs | None:
        if not self.might_have_run(entries):
            return None
        if self._saver is None:
            return Runs(self._player, thread, [entry for entry in entries if entry.action.id in live])
        if (found := self._head(thread)) is None:
            return None
        saver, finder, newest = found
        head, cut = saver.drive(finder.shown(newest))
        if head is None:
            return None
        head = head.after(cut)
        points, oldest = [Point.of(head, is_last=True)], head
        while parent := saver.drive(finder.parent(oldest)):
            points.append(Point.of(oldest := parent, is_last=False))
        self._require_history(finder, oldest)
        return GraphThread(self._player, saver.checkpoints, head, turns_of(reversed(points), entries, live))

    def _require_history(self, finder: Finder, oldest: Checked) -> None:
        try:
            finder.require_history(oldest)
        except UnpoisonError as error:
            raise Refused(f"{error} Nothing was changed.") from None

    def require_history(self, thread: str) -> None:
        if found := self._head(thread):
            saver, finder, head = found
            if saver.drive(finder.parent(head)) is None:
                self._require_history(finder, head)

    def corrected_write(self, write: Action, value: Any) -> Op | None:
        store = self._player.graph.store
        is_here = isinstance(store, ViewStore) and store.partition == write.partition
        return store.corrected(write, value) if isinstance(store, ViewStore) and is_here else None

    def settle(self, thread: str) -> bool:
        if (found := self._head(thread)) is None:
            return False
        saver = found[0]
        saver.drive(history.settle(self._store, saver.checkpoints, _config(thread)))
        return True


def _config(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
