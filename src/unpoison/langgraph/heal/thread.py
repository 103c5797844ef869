"""One thread of an attached graph, as a heal reads it and writes it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import dropwhile
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple, PendingWrite
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.constants import START
from langgraph.types import Interrupt, Send

from unpoison.client import producer
from unpoison.core.action import Action
from unpoison.core.conversations import starts_turn
from unpoison.core.errors import Refused, UnpoisonError
from unpoison.core.runs import THREADS, number_of
from unpoison.core.verdicts import Entry
from unpoison.langgraph.changes import is_same, messages, plain, unanswered
from unpoison.langgraph.checkpoints import Checkpoints, Values, next_to, place_of, questions
from unpoison.langgraph.detours import Checked
from unpoison.langgraph.heal.inputs import Inputs, input_of
from unpoison.langgraph.heal.pauses import Breakpoints
from unpoison.langgraph.heal.replay import Player, TurnReplay
from unpoison.langgraph.heal.sifted import Sieve, says_it_wrote
from unpoison.langgraph.heal.turns import Point, Turn
from unpoison.langgraph.marks import CONTEXT, MARK, Detour, Edit, MarkChecker, versions_of
from unpoison.langgraph.merging import Merge, is_conversation, paired
from unpoison.recovery.heal.framework import STALE_EDIT, Edits
from unpoison.recovery.selection import some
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
        unsaved = {name for point in own.points for name in point.mark.unsaved}
        self._player.require_context(CONTEXT in unsaved)
        last, inputs = self._load(own.points[-1].id), Inputs(self._name, before, self._values(onto))
        replay = TurnReplay(self._player, self._checkpoints, self._name, own.entries, onto, None, dict(last.metadata))
        replay.said, replay.unseen_writers = self._said(own, before), self._unseen_writers(own, before)
        replay.is_last, replay.warnings = own is self._turns[-1], inputs.warnings
        replay.may_end_waiting = replay.is_last or bool(self._checkpoints.next_nodes(last))
        if settings := sorted(unsaved - {CONTEXT}):
            replay.warnings.append(
                f"the thread {self._name!r} was played again without {some(settings)} in its config, since only strings, "
                "numbers and booleans are saved. Check its new answers."
            )
        points = (
            [one for one in own.points[:1] if _holds_only_input(one)]
            if affected is None
            else _before(own.points, affected)
        )
        replay.breakpoints = self._breakpoints(own.points[max(len(points) - 1, 0) :])
        if (
            obstacle := self._start_at(points, replay, inputs, affected)
            if points
            else self._start_anew(own, replay, inputs)
        ):
            return obstacle
        return replay

    def _start_at(
        self, points: list[Point], replay: TurnReplay, inputs: Inputs, affected: Collection[str] | None
    ) -> str | None:
        """At the last of these checkpoints. Unless `affected` is given, that holds only the input, and is moved."""
        start, done = self._load(points[-1].id), {entry.action.id for point in points for entry in point.entries}
        if affected is not None:
            writes, finished = self._finished_tasks(start, replay.entries, affected)
            replay.start, done = start._replace(pending_writes=writes), done | finished
        elif inputs.can_be_edited_to(values := self._values(start)):
            values = Merge(self._checkpoints.sums)(inputs.healed, inputs.before, values)
            replay.start = self._checkpoints.whole(start, values)._replace(pending_writes=[])
            if START in (channels := replay.start.checkpoint["channel_values"]):
                channels[START] = inputs.repaired(channels[START])
        else:
            return STALE_EDIT
        replay.entries = [entry for entry in replay.entries if entry.action.id not in done]
        return None

    def _start_anew(self, turn: Turn, replay: TurnReplay, inputs: Inputs) -> str | None:
        """From the input in the log, for a turn that has no checkpoint of its start."""
        if not turn.has_input:
            return "its turn has no input on record"
        opener, *replay.entries = dropwhile(lambda entry: not starts_turn(entry.action), turn.entries)
        if opener.action.kind != "message":
            return STALE_EDIT
        said = {repr(self._as_logged(plain(one))): one for one in replay.said}
        replay.given = inputs.repaired(input_of(opener.action, said))
        replay.start = replay.start and replay.start._replace(pending_writes=[])
        return None

    def _breakpoints(self, points: list[Point]) -> Breakpoints:
        *passed, last = (self._checkpoints.next_nodes(self._load(point.id)) for point in points)
        # A healed turn has only its last checkpoint.
        ran = {entry.action.name or "" for point in points for entry in point.entries if entry.action.kind == "node"}
        seen = {name for name, versions in self._load(points[-1].id).checkpoint["versions_seen"].items() if versions}
        known = Counter(node for nodes in passed for node in nodes) | Counter((ran if passed else seen) - last)
        return Breakpoints(known, () if questions(self._load(points[-1].id)) else last)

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
        self, start: CheckpointTuple, entries: Sequence[Entry], affected: Collection[str]
    ) -> tuple[list[PendingWrite], set[str]]:
        """The writes and the actions of the tasks that ran beside an affected one, and need not run again."""
        writes, checker = start.pending_writes or [], MarkChecker(self._store)
        paused = {task for task, channel, _ in writes if channel in WRITES_IDX_MAP}
        marks = {task: checker.parse(text) for task, channel, text in writes if channel == MARK and task not in paused}
        tasks = {task for task, channel, _ in writes if channel != MARK and task in marks}
        done = {task: mark.last for task in tasks if (mark := marks[task]) and set(mark.last).isdisjoint(affected)}
        ids = {identity for last in done.values() for identity in last}
        for entry in reversed(entries):
            if entry.action.id in ids:
                ids |= {*entry.action.parents, entry.action.follows or ""}
        return [write for write in writes if write[0] in done and write[1] != MARK], ids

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
        waits = bool(checkpoints.next_nodes(last)) and not edits and unanswered(values) == unanswered(before)
        return checkpoints.whole(last, paired(values, waits=waits), finished=not waits)

    def packed(self, state: State) -> bytes | None:
        """None for a state with the user's own classes, since to load those is to import what stored data names."""
        parts = state and [state.checkpoint, state.metadata, state.pending_writes]
        return _STRICT.dumps_typed(parts)[1] if parts and _is_portable(parts) else None

    def unpacked(self, packed: bytes) -> State:
        checkpoint, metadata, writes = _STRICT.loads_typed(("msgpack", packed))
        config = place_of(self._head.saved, checkpoint["id"])
        return CheckpointTuple(config, checkpoint, metadata, None, [tuple(write) for write in writes])

    def _asks_anew(self, last: State) -> bool:
        return last is not None and not is_same(plain(questions(last)), plain(questions(self._head.saved)))

    def cautions(self, last: State) -> list[str]:
        found = []
        nodes, old = (self._checkpoints.next_nodes(one) if one else set() for one in (last, self._load(self._head.id)))
        if last and (nodes != old or self._asks_anew(last) or self._checkpoints.moved_writes(last, last) is None):
            found.append(
                f"the thread {self._name!r} now waits at a point that nobody has seen. Invoke it with None to go on."
                if nodes and not questions(last)
                else f"the thread {self._name!r} now waits on a question that nobody has seen. Invoke it with None to ask it."
                if nodes
                else f"the thread {self._name!r} was waiting to go on, and no longer is."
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


def _is_portable(value: Any) -> bool:
    if isinstance(value, BaseMessage):
        return type(value).__module__.startswith("langchain_core.") and _is_portable(dict(value))
    if type(value) in (Send, Interrupt):
        return _is_portable(value.arg if isinstance(value, Send) else [value.value, value.response_schema])
    if type(value) in (dict, list, tuple, set):
        return all(map(_is_portable, [*value.items()] if isinstance(value, dict) else value))
    is_small = type(value) is int and abs(value) < 1 << 63
    return is_small or type(value) in (type(None), bool, float, str, bytes, datetime, date, UUID, Decimal)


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
