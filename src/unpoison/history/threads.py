"""A thread's earlier steps, found by following each action's `follows` back."""

import threading
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from unpoison.core.action import Action
from unpoison.core.errors import Unavailable
from unpoison.core.layout import Positions
from unpoison.core.values import from_plain
from unpoison.core.verdicts import Entry
from unpoison.history.lineage import Lineage
from unpoison.history.redone import with_redos
from unpoison.history.round_store import RoundStore
from unpoison.history.store import Store


class EarlierStep(Struct, frozen=True):
    """One item of `step.history`."""

    id: str
    """The id of the step's action."""
    name: str | None
    """The name that the step was given."""
    input: Any
    """What it was given."""
    output: Any
    """What it returned, as last amended."""


def earlier_steps(actions: Iterable[Action]) -> list[EarlierStep]:
    steps = (action for action in actions if not action.is_tool_call)
    return [EarlierStep(step.id, step.name, from_plain(step.input), from_plain(step.output)) for step in steps]


class Chains:
    """Remembers each link that it has followed, since a record never changes."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._entries: dict[tuple[str | None, str], Entry] = {}

    def entry(self, identity: str, thread: str | None, positions: Positions) -> Entry | None:
        """If several partitions have the id, the thread's own."""
        if (thread, identity) not in self._entries:
            refs = [ref for _, ref in self._lineage.find([identity], positions)[identity]]
            if not (copies := list(self._lineage.stream(refs, positions, missing_ok=True))):
                return None
            self._entries[thread, identity] = max(copies, key=lambda one: (one.action.thread == thread, one.accepted))
        return self._entries[thread, identity]

    def remember(self, entry: Entry) -> None:
        """Spare `entry` a look-up of an action that the caller has read already."""
        if entry.accepted:
            self._entries.setdefault((entry.action.thread, entry.action.id), entry)

    def up_to(self, last: str | None, thread: str | None, positions: Positions) -> tuple[list[Entry], bool]:
        """Oldest first, and whether the first of them is the thread's first. If not, a link is pruned or never arrived."""
        chain: dict[str, Entry] = {}
        while last is not None and last not in chain and (entry := self.entry(last, thread, positions)):
            chain[last], last = entry, entry.action.follows
        return list(reversed(chain.values())), last is None


class LiveHistories:
    """For running steps. One serves a whole connection, so that the rounds are read once."""

    def __init__(self, store: Store) -> None:
        self._store, self._rounds, self._lock = store, RoundStore(store), threading.Lock()

    def up_to(self, last: str | None, thread: str | None, chains: Chains) -> tuple[list[EarlierStep], list[str]]:
        """The steps, and the ids of those among them that were redone outside the thread."""
        if last is None:
            return [], []
        heads = [head for head in self._store.view.heads() if head and head.position >= head.ready_at]
        if len(heads) < self._store.layout.shards:
            raise Unavailable("the view is being rebuilt. Try again shortly.")
        positions = tuple(head.position for head in heads)
        entries, _ = chains.up_to(last, thread, positions)
        round = max(head.round for head in heads)
        with self._lock:
            recoveries = self._rounds.refresh(round)
            standing = with_redos(self._store.lineage, recoveries, entries, positions)
            live = [entry for entry in standing if entry.is_step and not recoveries.is_held(entry.ref, round)]
            own = {entry.ref for entry in entries}
            redone = [entry.action.id for entry in live if entry.ref not in own]
            return earlier_steps(recoveries.revised(entry, round).action for entry in live), redone
