"""All that one rehearsal can learn of the swarm. Each question is noted, so that the rehearsal can be checked later."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import Struct

from unpoison.core import fold
from unpoison.core.action import Action, Read
from unpoison.core.effects import EffectRun
from unpoison.core.errors import UnpoisonError
from unpoison.core.layout import KeyRef, RecordRef, position_of
from unpoison.core.recovery_index import RecoveryIndex
from unpoison.core.verdicts import Entry
from unpoison.history.store import Store
from unpoison.history.threads import Chains
from unpoison.records import effects
from unpoison.recovery.heal.healed_history import HealedHistory
from unpoison.recovery.heal.pages import Pages, time_of


class Unrehearsable(UnpoisonError):
    """A step asked for something that its rehearsal cannot give."""


class Question(Struct, array_like=True, frozen=True):
    kind: Literal["key", "prefix", "history", "tool", "allowed", "effect", "stands"]
    name: str = ""
    partition: str = ""
    position: int = 0


Asked = dict[Question, str]
"""Each with the digest of its answer."""


class _Effect(Struct):
    """The run that holds a business key."""

    intent: str
    ending: str
    step: str
    input: Any
    output: Any
    removed: bool
    """By another recovery."""


@dataclass
class Past:
    """The swarm's history as a heal sees it."""

    store: Store
    recoveries: RecoveryIndex
    pages: Pages
    chains: Chains
    healed: HealedHistory
    unhealed: HealedHistory
    tools: Collection[str] | None
    clean_values: dict[RecordRef, list[Any]] = field(default_factory=dict)
    """The content of actions that this heal leaves alone, as judges get it."""

    def find(self, identity: str, near: Entry) -> Entry | None:
        return self.chains.entry(identity, near.action.thread, self.pages.positions)

    def thread_before(self, entry: Entry) -> tuple[list[Entry], bool]:
        return self.chains.up_to(entry.action.follows, entry.action.thread, self.pages.positions)

    def is_pruned(self, partition: str, position: int) -> bool:
        return position < self.recoveries.horizon[self.store.layout.shard_of(partition)]

    def seen(self, action: Action, read: Read, history: HealedHistory) -> dict[str, bytes]:
        """The keys that a recorded read covers, as one of the two histories has them."""
        partition = read.partition or action.partition
        position = min(position_of(read.at), self.pages.positions[self.store.layout.shard_of(partition)])
        if self.is_pruned(partition, position):
            return {}
        if read.key is None:
            return history.under(partition, read.prefix or "", position)
        (data,) = history.values([(partition, read.key)], position)
        return {} if data is None else {read.key: data}

    def answer(self, entry: Entry, question: Question) -> Any:
        name, partition, position = question.name, question.partition, question.position
        match question.kind:
            case "key":
                return self.healed.values([(partition, name)], position)[0]
            case "prefix":
                return self.healed.under(partition, name, position)
            case "history":
                entries, whole = self.thread_before(entry)
                if not whole and any(self.recoveries.horizon):
                    return None
                live = (self.healed.after(one) for one in entries if one.is_step)
                return [action for action in live if action and not action.is_tool_call]
            case "tool":
                return self._recorded_result(entry, name)
            case "allowed":
                return self.tools is None or name in self.tools
            case "stands":
                return (intent := self.find(name, entry)) is None or not self.healed.is_edited(intent.ref)
            case "effect":
                run = next((run for run in effects.runs_of(self.store, name) if not run.is_over), None)
                return self._effect(run) if run else None

    def happened(self, intent: Action) -> bool:
        """Whether an effect stands in the outside world, or may."""
        run = effects.run_of(self.store, intent.effect.key, intent.id) if intent.effect else None
        return run is not None and not run.is_over

    def still_holds(self, entry: Entry, asked: Asked) -> bool:
        """Whether a rehearsal would get the same answers now."""
        return all(
            not (question.partition and self.is_pruned(question.partition, question.position))
            and digest(question, self.answer(entry, question)) == answer
            for question, answer in asked.items()
        )

    def _recorded_result(self, step: Entry, call: str) -> list[Any] | None:
        """None if the result is poison, or the step had taken in something by then that is different now."""
        if (entry := self.find(call, step)) is None:
            return None
        action = entry.action
        if self.healed.is_named(entry.ref):
            corrected = self.healed.after(entry)
            return [corrected.output] if corrected else None
        if self.recoveries.is_held(entry.ref, self.recoveries.round):
            return None
        parents = (self.find(parent, step) for parent in action.parents)
        if any(parent and self.healed.is_named(parent.ref) for parent in parents) or any(
            self.seen(action, read, self.healed) != self.seen(action, read, self.unhealed) for read in action.reads
        ):
            return None
        return [self.healed.before(entry).output]

    def _effect(self, run: EffectRun) -> _Effect | None:
        record = effects.record_of(self.store, run)
        if run.ending is None or record.compensation in ("due", "attention"):
            return None
        bearers = self.store.lineage.find(run.bearers, self.pages.positions).values()
        if any(self.healed.is_named(ref) for copies in bearers for _, ref in copies):
            return None  # Its result is the poison.
        intent, output = run.intent, None if effects.result_is_poisoned(self.store, run) else run.ending.value
        return _Effect(intent.id, run.ending.id, intent.step, intent.value, output, bool(record.recovery))


def digest(question: Question, answer: Any) -> str:
    if question.kind == "history" and answer:
        answer = [(action.id, action.output) for action in answer]
    return hashlib.blake2b(msgspec.json.encode(answer), digest_size=12).hexdigest()


class Scene:
    """One step at the moment of its original."""

    def __init__(self, past: Past, entry: Entry) -> None:
        self.action = past.healed.before(entry)
        self.asked: Asked = {}
        self.parts: dict[str, list[Any]] = {}
        """The recorded tool calls and effects that the step has made again. A call with a new result has it in its list."""
        self.parents: list[str] = []
        self.obstacle: str | None = None
        """Why the step can be neither kept nor amended, even if its handler swallows the error."""
        self.outage: UnpoisonError | None = None
        """The swarm did not answer. Whatever the handler made of that, it is no result."""
        self._past, self._entry = past, entry
        self._read: Counter[tuple[str, str | None, str | None]] = Counter()
        self._calls: list[Action] | None = None

    def _ask(self, question: Question) -> Any:
        with self._noting_outage():
            answer = self._past.answer(self._entry, question)
        self.asked.setdefault(question, digest(question, answer))
        return answer

    @contextmanager
    def _noting_outage(self) -> Iterator[None]:
        try:
            yield
        except UnpoisonError as error:
            self.outage = error
            raise

    def refuse_publishing(self) -> Unrehearsable:
        return self.stop("its handler publishes other actions, which a rehearsal may not")

    def stop(self, obstacle: str) -> Unrehearsable:
        self.obstacle = self.obstacle or obstacle
        return Unrehearsable(obstacle)

    def read_key(self, key_ref: KeyRef) -> tuple[str, bytes | None]:
        token, position = self._moment(key_ref[0], key_ref[1], None)
        return token, self._ask(Question("key", key_ref[1], key_ref[0], position))

    def read_prefix(self, partition: str, prefix: str) -> tuple[str, dict[str, bytes]]:
        token, position = self._moment(partition, None, prefix)
        return token, self._ask(Question("prefix", prefix, partition, position))

    def _moment(self, partition: str, key: str | None, prefix: str | None) -> tuple[str, int]:
        """Where the original made this read. For a read that it did not make, the best position that is known."""
        past, entry, action, layout = self._past, self._entry, self.action, self._past.store.layout
        shard = layout.shard_of(partition)
        homes = [(read.partition or action.partition, read) for read in action.reads]
        same = [read for home, read in homes if (home, read.key, read.prefix) == (partition, key, prefix)]
        if same:
            position = position_of(same[min(self._read[partition, key, prefix], len(same) - 1)].at)
            self._read[partition, key, prefix] += 1
        elif near := [position_of(read.at) for home, read in homes if layout.shard_of(home) == shard]:
            position = max(near)
        elif shard == entry.shard:
            position = entry.offset
        elif (time := time_of(action)) is not None:
            with self._noting_outage():
                position = past.pages.position_at(shard, time)
        else:
            raise self.stop(f"it now reads {partition!r}, and has no `time` that says what that held at its moment")
        if past.is_pruned(partition, position):
            raise self.stop(f"what it read of {partition!r} is older than the history that is kept")
        position = min(position, entry.offset if shard == entry.shard else past.pages.positions[shard])
        return layout.token(shard, position), position

    def history(self) -> list[Action]:
        steps: list[Action] | None = self._ask(Question("history"))
        if steps is None:
            raise self.stop("it reads its thread's history, whose start is older than the history that is kept")
        return steps

    def tool_call(self, name: str, arguments: Any) -> tuple[str | None, list[Any] | None]:
        """The original's call with these arguments, and its result if that may be used. If not, the tool must run."""
        if self._calls is None:
            found = (
                self._past.find(one, self._entry) for one in self.action.parents if one.startswith(f"{self.action.id}/")
            )
            with self._noting_outage():
                self._calls = [entry.action for entry in found if entry and entry.action.is_tool_call]
        call = next((one for one in self._calls if one.name == name and fold.same(one.input, arguments)), None)
        if call:
            self._calls.remove(call)
            # An exception is recorded as its text, from which it cannot be raised again.
            failed = isinstance(call.output, dict) and list(call.output) == ["error"]
            if not failed and (result := self._ask(Question("tool", call.id))):
                self.parts[call.id] = []
                return call.id, result
        if not self._ask(Question("allowed", name)):
            raise self.stop(f"it needs a new result of the tool {name!r}, which `tools` does not allow")
        return call.id if call else None, None

    def tool_ran(self, call: str, output: Any) -> None:
        self.parts[call] = [output]

    def effect(self, key: str, input: Any) -> Any:
        """The recorded result. An effect that was not made like this gives None, so that the step shows its other effects."""
        found: _Effect | None = self._ask(Question("effect", key))
        # A caller that finds the key taken gets its result whatever its own input is.
        borrowed = found and found.step != self.action.id and found.intent in self.action.parents
        if found and fold.same(found.input, input):
            self.parts[found.intent] = []
        elif not (found and borrowed and self._ask(Question("stands", found.intent))):
            self.stop(f"it needs the effect {key!r}" + (" with another input" if found else ", which was not made"))
            return None
        if not found.removed:
            self.parents += [found.intent, found.ending]
        return found.output
