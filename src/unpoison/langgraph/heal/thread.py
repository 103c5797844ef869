"""One thread of an attached graph, as a heal reads it and writes it."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple, PendingWrite
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.constants import START

from unpoison.client import producer
from unpoison.core.action import Action
from unpoison.core.conversations import starts_turn
from unpoison.core.errors import Refused, UnpoisonError
from unpoison.core.runs import THREADS, number_of
from unpoison.langgraph.changes import is_same, messages, plain, unanswered
from unpoison.langgraph.checkpoints import Checkpoints, Values, next_to, place_of, questions
from unpoison.langgraph.detours import Checked
from unpoison.langgraph.heal.replay import Player, TurnReplay, input_of
from unpoison.langgraph.heal.sifted import Sieve, says_it_wrote
from unpoison.langgraph.heal.turns import Point, Turn
from unpoison.langgraph.marks import MARK, Detour, Edit, MarkChecker, versions_of
from unpoison.langgraph.merging import Merge, is_conversation, paired
from unpoison.recovery.heal.framework import Edits
from unpoison.sdk.recorder.access import store_of

State = CheckpointTuple | None
"""A checkpoint that needs no ancestor, or None before a thread's first."""

_STRICT = JsonPlusSerializer(allowed_msgpack_modules=None)
"""Imports nothing that the data names."""


class GraphThread:
    def __init__(self, player: Player, checkpoints: Checkpoints, head: Checked, turns: list[Turn]) -> None:
        self.turns = [turn.entries for turn in turns]
        self._player, self._checkpoints, self._head, self._turns = player, checkpoints, head, turns
        self._store, self._name = store_of(player.swarm), str(head.saved.config["configurable"]["thread_id"])
        self._load = lru_cache(8)(self._loaded)

    def _loaded(self, identity: str) -> CheckpointTuple:
        checkpoints, is_head = self._checkpoints, identity == self._head.id
        saved = self._head.saved if is_head else checkpoints.saver.get_tuple(place_of(self._head.saved, identity))
        if saved is None:
            raise UnpoisonError(f"the checkpoint {identity} of the thread {self._name!r} was deleted during the heal.")
        return checkpoints.whole(saved, checkpoints.values(saved))

    def state_after(self, turn: int) -> State:
        return self._load(self._turns[turn].points[-1].id) if turn >= 0 else None

    def _values(self, state: State) -> Values:
        return self._checkpoints.values(state)

    def content(self, state: State) -> Any:
        """A tool's artifact is in no action, and so is added."""
        values = {name: value for name, value in self._values(state).items() if not _is_empty(value)}
        artifacts = [artifact for one in messages(values) if (artifact := getattr(one, "artifact", None)) is not None]
        return plain([dict(sorted(values.items())), artifacts])

    def replay(self, turn: int, onto: State, affected: Collection[str] | None) -> TurnReplay | str:
        own, before = self._turns[turn], self._values(self.state_after(turn - 1))
        if self._player.has_subgraph_memory:
            return "a subgraph of its graph has a memory of its own, which a rehearsal cannot show as it was"
        self._player.require_context()
        last = self._load(own.points[-1].id)
        replay = TurnReplay(self._player, self._checkpoints, self._name, own.entries, onto, None, dict(last.metadata))
        replay.said, replay.unseen_writers = self._said(own, before), self._unseen_writers(own, before)
        replay.had_finished, replay.is_last = not self._checkpoints.has_tasks(last), own is self._turns[-1]
        points = [point for point in own.points[:1] if _holds_only_input(point)]
        if affected is not None:
            points = _before(own.points, affected)
        if points:
            held = {entry.ref for point in points for entry in point.entries}
            start = self._load(points[-1].id)
            writes, done = self._finished_tasks(start, own, affected) if affected is not None else ([], set())
            replay.entries = [one for one in own.entries if one.ref not in held and one.action.id not in done]
            replay.start = (
                start._replace(pending_writes=writes) if affected is not None else self._moved(start, onto, before)
            )
        elif own.has_input:
            opener, *replay.entries = own.entries[
                next(n for n, one in enumerate(own.entries) if starts_turn(one.action)) :
            ]
            if opener.action.kind != "message":
                return "its turn began with an edit of the state, which is not on record as it was made"
            replay.given = input_of(opener.action, {repr(self._as_logged(plain(one))): one for one in replay.said})
            replay.start = onto and onto._replace(pending_writes=[])
        else:
            return "its turn has no input on record"
        return replay if replay.entries else "its turn has no steps on record"

    def _said(self, turn: Turn, before: Values) -> list[BaseMessage]:
        old = {one.id for one in messages(before)}
        states = (self._values(self._load(point.id)) for point in turn.points)
        return list(
            {one.id or id(one): one for state in states for one in messages(state) if one.id not in old}.values()
        )

    def _unseen_writers(self, turn: Turn, before: Values) -> set[str]:
        """The tool calls that may have written to the state beside their result, as the file tools of deepagents do."""
        found, nodes = set(), self._player.graph.nodes
        for point in turn.points:
            after, actions = self._values(self._load(point.id)), [entry.action for entry in point.entries]
            own = [one for one in actions if not (one.name in nodes and nodes[one.name].subgraphs)]
            changed = (name for name, value in after.items() if not is_same(value, before.get(name)))
            others = (name for name in changed if not is_conversation(after[name]) and not _is_empty(after[name]))
            if not all(any(says_it_wrote(one, name) for one in own) for name in others):
                found |= {one.id for one in actions if one.kind == "tool_result"}
            before = after
        return found

    def _finished_tasks(
        self, start: CheckpointTuple, turn: Turn, affected: Collection[str]
    ) -> tuple[list[PendingWrite], set[str]]:
        """The writes and the actions of the tasks that ran beside an affected one, and need not run again."""
        writes, checker = start.pending_writes or [], MarkChecker(self._store)
        paused = {task for task, channel, _ in writes if channel in WRITES_IDX_MAP}
        marks = {task: checker.parse(text) for task, channel, text in writes if channel == MARK and task not in paused}
        tasks = {task for task, channel, _ in writes if channel != MARK and task in marks}
        done = {task: mark.last for task in tasks if (mark := marks[task]) and set(mark.last).isdisjoint(affected)}
        ids = {identity for last in done.values() for identity in last}
        for entry in reversed(turn.entries):
            if entry.action.id in ids:
                ids |= {*entry.action.parents, entry.action.follows or ""}
        return [write for write in writes if write[0] in done and write[1] != MARK], ids

    def _moved(self, start: CheckpointTuple, onto: State, before: Values) -> CheckpointTuple:
        """A turn's first checkpoint, on a healed state. A client may send earlier answers again, which are gone now."""
        healed = self._values(onto)
        values = Merge(self._checkpoints.sums)(healed, before, self._values(start))
        moved = self._checkpoints.whole(start, values)._replace(pending_writes=[])
        stays = [plain(one) for one in messages(healed)]
        gone = [
            said for one in messages(before) if not isinstance(one, HumanMessage) and (said := plain(one)) not in stays
        ]
        if gone and isinstance(given := moved.checkpoint["channel_values"].get(START), dict):
            moved.checkpoint["channel_values"][START] = {
                name: [one for one in value if plain(next(messages(one), one)) not in gone]
                if isinstance(value, list)
                else value
                for name, value in given.items()
            }
        return moved

    def _as_logged(self, value: Any) -> Any:
        action = Action(v=1, id="-", partition=THREADS + self._name, agent="-", output=value)
        return producer.as_stored(self._store, action).output if self._store.redact else value

    def merged(self, turn: int, onto: State, edits: Edits) -> State:
        own, checkpoints = self._turns[turn], self._checkpoints
        values, before, actions = self._values(onto), self._values(self.state_after(turn - 1)), list[Action]()
        for point in own.points:
            actions += [entry.action for entry in point.entries]
            if point.source == "input" and point is not own.points[-1]:
                continue  # Its input reaches the state in the next.
            after = self._values(self._load(point.id))
            sieve = Sieve(actions, edits, self._as_logged) if any(one.id in edits for one in actions) else None
            values, before, actions = Merge(checkpoints.sums, sieve)(values, before, after), after, []
        last = self._load(own.points[-1].id)
        waits = checkpoints.has_tasks(last) and not edits and unanswered(values) == unanswered(before)
        return checkpoints.whole(last, paired(values, waits=waits), finished=not waits)

    def packed(self, state: State) -> bytes | None:
        """None for a state with the user's own classes, since to load those is to import what stored data names."""
        try:
            kind, data = _STRICT.dumps_typed(state and [state.checkpoint, state.metadata, state.pending_writes])
        except TypeError:
            return None
        return data if kind == "msgpack" and _STRICT.dumps_typed(_STRICT.loads_typed((kind, data)))[1] == data else None

    def unpacked(self, packed: bytes) -> State:
        checkpoint, metadata, writes = _STRICT.loads_typed(("msgpack", packed))
        config = place_of(self._head.saved, checkpoint["id"])
        return CheckpointTuple(config, checkpoint, metadata, None, [tuple(write) for write in writes])

    def _asks_anew(self, last: State) -> bool:
        return last is not None and not is_same(plain(questions(last)), plain(questions(self._head.saved)))

    def cautions(self, last: State) -> list[str]:
        found = []
        if last and (self._asks_anew(last) or self._checkpoints.moved_writes(last, last) is None):
            waits = self._checkpoints.has_tasks(last)
            found.append(
                f"the thread {self._name!r} now waits on a question that nobody has seen. Invoke it with None to ask it."
                if waits
                else f"the thread {self._name!r} was waiting for an answer, and no longer is."
            )
        if self._player.has_subgraph_memory:
            found.append(f"in the thread {self._name!r}, a subgraph's own memory goes back to before the poison.")
        return found

    def save(self, states: Mapping[int, State], edits: Edits) -> None:
        """Each checkpoint is just older than the one whose place it takes, so none becomes the thread's newest."""
        first, versions = min(states), versions_of(self._head.mark.detours)
        edited = [(one, numbered) for turn in self.turns for one in turn if (numbered := number_of(one.action))]
        edited = [(one, numbered) for one, numbered in edited if one.action.id in edits]
        changes = []
        for entry, (run, number) in edited:
            after = number_of(amended) if (amended := edits[entry.action.id]) else None
            before = versions.get((run, number.number), "")
            changes.append(Edit(run, number.number, before, after.number.version if after else None))
        ids = {turn: next_to(self._turns[turn].points[-1].id, -1) for turn in states}
        partition, last = THREADS + self._name, len(self._turns) - 1
        detour = Detour(left=self._head.id, base=ids[last], partition=partition, edits=tuple(changes), is_heal=True)
        parent = place_of(self._head.saved, self._turns[first - 1].points[-1].id if first else None)
        for turn, state in states.items():
            if state is None:
                raise Refused(f"the rehearsal of the thread {self._name!r} left no state; nothing was changed.")
            mark = self._turns[turn].points[-1].mark
            end = max((entry.offset for entries in self.turns[: turn + 1] for entry in entries), default=-1)
            # A removed action no longer says which earlier runs it had taken up.
            lost = (need for one, numbered in edited if one.offset <= end for need in numbered.number.after)
            asks_anew = turn == last and (self._asks_anew(state) or mark.asks_anew)
            needs = tuple(dict.fromkeys([*lost, *mark.needs]))
            mark = mark.but(needs=needs, detours=(*mark.detours, detour), asks_anew=asks_anew)
            source = state._replace(pending_writes=[]) if asks_anew or turn != last else state
            parent = self._checkpoints.put(source, parent, ids[turn], mark, findable=turn == last).config


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, list | dict | str) and not value)


def _holds_only_input(point: Point) -> bool:
    return len(point.entries) == 1 and starts_turn(point.entries[0].action)


def _before(points: list[Point], affected: Collection[str]) -> list[Point]:
    """Those that hold no affected action. The last also holds the work of its pending writes, if it is the thread's."""
    first = next(
        (n for n, point in enumerate(points) if any(one.action.id in affected for one in point.entries)), len(points)
    )
    return points[:first]
