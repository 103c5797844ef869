"""The runs of a graph that has no checkpointer, as a heal sees them. Each is a turn, and leaves no state."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver

from unpoison.core.conversations import starts_turn
from unpoison.core.runs import number_of
from unpoison.core.verdicts import Entry
from unpoison.langgraph.checkpoints import Checkpoints
from unpoison.langgraph.heal.inputs import input_of
from unpoison.langgraph.heal.replay import Player, TurnReplay
from unpoison.recovery.heal.framework import Edits


class Runs:
    def __init__(self, player: Player, thread: str, entries: Sequence[Entry]) -> None:
        runs: dict[str, list[Entry]] = {}
        for entry in entries:
            if numbered := number_of(entry.action):
                runs.setdefault(numbered.run, []).append(entry)
        self.turns, self._player, self._thread = list(runs.values()), player, thread

    def replay(self, turn: int, onto: None, affected: Collection[str] | None) -> TurnReplay | str:
        opener, *entries = self.turns[turn]
        if not starts_turn(opener.action) or not entries:
            return "its run has no input on record"
        self._player.require_context()
        # The log has the input as JSON, so a state of other types needs a checkpointer to be healed.
        checkpoints = Checkpoints(self._player.graph, InMemorySaver())
        return TurnReplay(self._player, checkpoints, self._thread, entries, None, input_of(opener.action, {}))

    def state_after(self, turn: int) -> None:
        return None

    def content(self, state: Any) -> None:
        return None

    def merged(self, turn: int, onto: Any, edits: Edits) -> None:
        return None

    def packed(self, state: Any) -> bytes:
        return b"-"

    def unpacked(self, packed: bytes) -> None:
        return None

    def cautions(self, last: Any) -> list[str]:
        return []

    def save(self, states: Mapping[int, Any], edits: Edits) -> None:
        return None
