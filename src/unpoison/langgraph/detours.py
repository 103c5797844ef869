"""Which checkpoint a thread shows when its newest one is not clean, or is on a detour that has ended.

The methods that ask the checkpointer yield their calls, as in `history`.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeVar, cast

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple

from unpoison.core.errors import UnpoisonError
from unpoison.core.runs import number_of
from unpoison.history.store import Store
from unpoison.history.threads import Chains
from unpoison.langgraph.changes import is_same, unanswered
from unpoison.langgraph.checkpoints import Checkpoints, Values, next_to, place_of
from unpoison.langgraph.marks import HEALED, MARK, Detour, Edit, Mark, MarkChecker
from unpoison.langgraph.merging import Merge, is_conversation, paired, summaries_among
from unpoison.sdk.recorder.needs import Unmet

T = TypeVar("T")


class Ask(NamedTuple):
    """A call of the wrapped checkpointer."""

    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = {}  # noqa: RUF012


Calls = Generator[Ask | Callable[[], Any], Any, T]


@dataclass(frozen=True)
class Checked:
    saved: CheckpointTuple
    mark: Mark
    """Its own, or else that of its nearest ancestor with one."""
    later: tuple[Mark, ...]
    """Those of its pending writes."""
    flaw: Unmet | None
    writes_flaw: Unmet | None
    ended: Detour | None

    @property
    def id(self) -> str:
        return self.saved.checkpoint["id"]

    @property
    def is_whole(self) -> bool:
        """Whether it is clean, with its pending writes."""
        return not (self.flaw or self.writes_flaw)

    def alone(self) -> "Checked":
        return replace(self, saved=self.saved._replace(pending_writes=[]), later=(), writes_flaw=None)

    def after(self, cut: Detour | None) -> "Checked":
        """As the checkpoint that a thread has gone back to."""
        return replace(self, mark=self.mark.but(detours=(*self.mark.detours, cut), asks_anew=True)) if cut else self

    def whole_mark(self) -> Mark:
        """For a copy, whose pending writes have no marks."""
        marks = (self.mark, *self.later)
        return self.mark.but(
            needs=_each_once(one.needs for one in marks),
            last=_each_once(one.last for one in marks),
            asks_anew=self.mark.asks_anew and not self.later,
        )

    def unmarked(self) -> CheckpointTuple:
        saved = self.saved
        metadata = {name: value for name, value in (saved.metadata or {}).items() if name not in (MARK, HEALED)}
        writes = saved.pending_writes and [write for write in saved.pending_writes if write[1] != MARK]
        return saved._replace(metadata=cast(CheckpointMetadata, metadata), pending_writes=writes)


class Shown(NamedTuple):
    found: Checked | None
    """None if nothing is left of the thread."""
    cut: Detour | None = None
    """Set if the thread has gone back to an earlier checkpoint."""


class Finder:
    """Make one for each question to the checkpointer."""

    def __init__(self, store: Store, checkpoints: Checkpoints) -> None:
        self.checker = MarkChecker(store)
        self._store, self._checkpoints = store, checkpoints
        self._texts: dict[str, Any] = {}
        self._recorded: dict[str, bool] = {}
        self._healed: list[Checked] | None = None

    def fetch(self, config: RunnableConfig | None) -> Calls[Checked | None]:
        saved = (yield Ask("get_tuple", (config,))) if config else None
        return (yield from self.check([saved]))[0] if saved else None

    def check(self, page: list[CheckpointTuple]) -> Calls[list[Checked]]:
        for saved in reversed(page):
            self._texts[saved.checkpoint["id"]] = yield from self._mark_text(saved)
        checked: list[Checked] = yield lambda: [self._checked(saved) for saved in page]
        return checked

    def _mark_text(self, saved: CheckpointTuple) -> Calls[Any]:
        """A process that is not attached writes no marks, and its checkpoints are no cleaner than their ancestors."""
        thread = str(saved.config["configurable"]["thread_id"])
        while (text := (saved.metadata or {}).get(MARK)) is None and saved.parent_config:
            if (parent := saved.parent_config["configurable"]["checkpoint_id"]) in self._texts:
                return self._texts[parent]
            if thread not in self._recorded:
                self._recorded[thread] = yield partial(self._is_recorded, thread)
            found = (yield Ask("get_tuple", (saved.parent_config,))) if self._recorded[thread] else None
            if found is None or found.checkpoint["id"] != parent:
                break
            saved = found
        return text

    def _is_recorded(self, thread: str) -> bool:
        return bool(self._store.lineage.thread_ends(thread, self._store.catch_up()))

    def _checked(self, saved: CheckpointTuple) -> Checked:
        checker = self.checker
        mark = checker.parse(self._texts[saved.checkpoint["id"]])
        if mark is None or MARK not in saved.metadata:
            open = unanswered(saved.checkpoint.get("channel_values"))
            mark = (mark or Mark.of(self._store.layout.log)).but(open=open, asks_anew=False)
        texts = (text for _, channel, text in saved.pending_writes or () if channel == MARK)
        later = tuple(filter(None, map(checker.parse, texts)))
        writes_flaw = next(filter(None, map(checker.flaw, later)), None)
        return Checked(saved, mark, later, checker.flaw(mark), writes_flaw, checker.ended(mark))

    def parent(self, child: Checked) -> Calls[Checked | None]:
        found = yield from self.fetch(child.saved.parent_config)
        return None if found and found.id == child.id else found

    def shown(self, head: Checked, *, is_root: bool = True) -> Calls[Shown]:
        """Only a thread's own checkpoints are healed, and come back after an undo. A subgraph's only go back."""
        if is_root and head.ended:
            return (yield from self._returned(head, head.ended))
        if head.is_whole:
            return Shown(head)
        passed: list[Checked] = []
        at: Checked | None = head
        while at:
            if is_root and (healed := (yield from self._healed_from(at))):
                shown = yield from self.shown(healed)
                if passed and shown.found and not shown.cut:
                    return (yield from self._written(partial(self._with_late_messages, shown.found, [*passed, at])))
                return shown if shown.cut is None else Shown(shown.found, _cut(head, shown.found, shown.cut))
            if not at.flaw and not at.mark.open:
                break
            passed.append(at)
            at = yield from self.parent(at)
        if at is None and is_root:
            yield partial(self.require_history, passed[-1])
        flaw = next(filter(None, [*(one.flaw for one in reversed(passed)), head.writes_flaw]))
        edit = Edit(flaw.run, flaw.number, flaw.version, None)
        cut = Detour(left=head.id, base=at.id if at else "", partition=flaw.partition, edits=(edit,))
        return Shown(at and at.alone(), cut)

    def require_history(self, oldest: Checked) -> None:
        """Raise an error if the checkpointer has dropped the checkpoints that came before this one."""
        store, thread = self._store, str(oldest.saved.config["configurable"]["thread_id"])
        if oldest.saved.metadata.get("source") != "loop" or not oldest.mark.last:
            return
        chain, is_whole = Chains(store.lineage).up_to(oldest.mark.last[0], thread, store.catch_up())
        runs = {numbered.run for entry in chain if (numbered := number_of(entry.action))}
        if oldest.saved.parent_config or (is_whole and oldest.saved.metadata["step"] > len(chain) + 1) or len(runs) > 1:
            raise UnpoisonError(
                f"the checkpointer keeps only the newest checkpoints of the thread {thread!r}, so the thread cannot go "
                "back to before the poison. Use one that keeps them all. A thread that a recovery has reached already "
                "opens again once that is undone, or the thread is deleted."
            )

    def _healed_from(self, left: Checked) -> Calls[Checked | None]:
        """A heal writes its checkpoints before it takes effect, and so must not make them the newest."""
        if self._healed is None:
            page = yield Ask("list", (place_of(left.saved),), {"filter": {HEALED: True}})
            healed = yield from self.check([saved for saved in page if HEALED in saved.metadata])
            self._healed = yield partial(self._standing, [one for one in healed if not one.ended])
        standing = (one for one in self._healed or () if one.mark.detours[-1].left == left.id)
        return max(standing, key=lambda one: one.is_whole, default=None)

    def _standing(self, healed: list[Checked]) -> list[Checked]:
        """What an undone heal had removed may have been removed again, so more is needed to show that it stands."""
        built_on = {one.mark.detours[-1].left for one in healed if one.is_whole}

        def has_amended(heal: Detour) -> bool:
            amended = (edit for edit in heal.edits if edit.after)
            return any(self.checker.version_of(heal.partition, one.run, one.number) == one.after for one in amended)

        return [one for one in healed if one.is_whole or one.id in built_on or has_amended(one.mark.detours[-1])]

    def _written(self, write: Callable[[], CheckpointTuple]) -> Calls[Shown]:
        saved = yield write
        return Shown((yield from self.check([saved]))[0])

    def _with_late_messages(self, healed: Checked, late: list[Checked]) -> CheckpointTuple:
        """What the person said while the heal was taking effect. `late` is newest first, and ends where the heal began."""
        checkpoints, mark = self._checkpoints, healed.whole_mark()
        values, before = checkpoints.values(healed.saved), checkpoints.values(late[-1].saved)
        for one in reversed(late[:-1]):
            after = checkpoints.values(one.saved)
            for name in (name for name, value in after.items() if is_conversation(value)):
                old = before.get(name, [])
                skipped = {said.id for said in (*old, *summaries_among(old, after[name]))}
                new = [said for said in after[name] if isinstance(said, HumanMessage) and said.id not in skipped]
                values[name] = [*values.get(name, ()), *new]
            if not self.checker.flaw(more := mark.but(needs=_each_once([mark.needs, one.mark.needs]))):
                mark = more
            before = after
        source = checkpoints.whole(healed.saved, paired(values, waits=False), finished=True)
        return checkpoints.put(source, healed.saved.config, next_to(late[0].id, 1), mark.but(asks_anew=True))

    def _returned(self, head: Checked, detour: Detour) -> Calls[Shown]:
        """The line that the thread had left, and on it the turns that were taken since."""
        left = yield from self.fetch(place_of(head.saved, detour.left))
        if left is None or left.id != detour.left:
            return (yield from self.shown(replace(head, ended=None)))
        old = yield from self.shown(left)
        base = (yield from self.fetch(place_of(head.saved, detour.base))) if detour.base else None
        since: list[Checked] = []
        at: Checked | None = head
        while at and at.id > detour.left and detour in at.mark.detours:
            since.append(at)
            at = yield from self.parent(at)
        new: list[Checked] = yield partial(self._clean_without, detour, since)
        states: list[Values] = yield lambda: [
            self._checkpoints.values(one.saved if one else None) for one in (base, *new)
        ]
        if all(is_same(states[0], state) for state in states):
            return old
        return (yield from self._written(partial(self._graft, old, new, states, detour, head.id)))

    def _clean_without(self, detour: Detour, since: list[Checked]) -> list[Checked]:
        """The last clean checkpoint of each run, oldest first."""

        def is_clean(*marks: Mark) -> bool:
            others = (mark.but(detours=tuple(one for one in mark.detours if one != detour)) for mark in marks)
            return not any(map(self.checker.flaw, others))

        if since and not is_clean(since[0].mark, *since[0].later):
            since = [one.alone() for one in since if is_clean(one.mark) and not one.mark.open]
        runs = groupby(since, key=lambda one: [need[1] for need in one.mark.needs[-1:]])
        return [next(checkpoints) for _, checkpoints in runs][::-1]

    def _graft(self, old: Shown, new: list[Checked], states: list[Values], ended: Detour, head: str) -> CheckpointTuple:
        checkpoints = self._checkpoints
        start = old.found.whole_mark() if old.found else Mark.of(self._store.layout.log)
        values = checkpoints.values(old.found.saved if old.found else None)
        parent = old.found.saved.config if old.found else place_of(new[0].saved)
        for one, before, after in zip(new, states, states[1:], strict=False):
            is_last, own = one is new[-1], one.whole_mark()
            values = Merge(checkpoints.sums)(values, before, after)
            values = paired(values, waits=bool(own.open))
            later = own.detours[own.detours.index(ended) + 1 :]
            mark = own.but(
                needs=_each_once([start.needs, own.needs]),
                last=_each_once([start.last, own.last]),
                detours=(*start.detours, *filter(None, [old.cut]), *later),
            )
            source = checkpoints.whole((one if is_last else one.alone()).saved, values)
            # Only the last is newer than the head, so a crash before it changes nothing.
            written = checkpoints.put(source, parent, next_to(head, 1) if is_last else next_to(one.id, -1), mark)
            parent = written.config
        return written


def _cut(head: Checked, found: Checked | None, like: Detour) -> Detour:
    return Detour(left=head.id, base=found.id if found else "", partition=like.partition, edits=like.edits)


def _each_once(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(one for group in groups for one in group))
