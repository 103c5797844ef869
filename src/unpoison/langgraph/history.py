"""A thread's checkpoints as a recovery leaves them.

Each function is written once for both kinds of checkpointer: it yields the calls that it needs, and is sent their results.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.base.id import uuid6

from unpoison.core.errors import Tainted
from unpoison.history.store import Store
from unpoison.langgraph.changes import unanswered
from unpoison.langgraph.marks import Mark, MarkChecker
from unpoison.langgraph.run import RUN, GraphRun
from unpoison.sdk.recorder.access import running_step

T = TypeVar("T")

_MARK = "__unpoison__"
"""A key of a checkpoint's metadata, and a channel among its pending writes."""
_NO_TASK = "00000000-0000-0000-0000-000000000000"


class Ask(NamedTuple):
    """A call of the wrapped checkpointer."""

    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = {}  # noqa: RUF012


Calls = Generator[Ask | Callable[[], Any], Any, T]


class _Checked(NamedTuple):
    saved: CheckpointTuple
    """Without its marks."""
    marks: list[Mark]
    open: Sequence[str]
    clean: bool
    writes_clean: bool

    def alone(self) -> "_Checked":
        return self._replace(saved=self.saved._replace(pending_writes=[]), marks=self.marks[:1])


def _checked(checker: MarkChecker, saved: CheckpointTuple) -> _Checked:
    metadata, writes = dict(saved.metadata or {}), saved.pending_writes or []
    own = checker.parse(metadata.pop(_MARK, None))
    later = [mark for _, channel, text in writes if channel == _MARK and (mark := checker.parse(text))]
    shown = saved._replace(
        metadata=cast(CheckpointMetadata, metadata),
        pending_writes=saved.pending_writes and [write for write in writes if write[1] != _MARK],
    )
    open = own.open if own else unanswered(saved.checkpoint.get("channel_values"))
    return _Checked(
        shown, [own or Mark(log=""), *later], open, checker.is_clean(own), all(map(checker.is_clean, later))
    )


def _run_of(config: RunnableConfig | None) -> tuple[GraphRun | None, str]:
    settings = (config or {}).get("configurable", {})
    run: GraphRun | None = settings.get(RUN)
    return run if run and run.thread == str(settings.get("thread_id")) else None, settings.get("checkpoint_ns", "")


def _note_read(store: Store, found: Iterable[_Checked]) -> None:
    """A step or a node that looks at a thread's state depends on it."""
    if step := running_step(store):
        step.uses(*(action for one in found for mark in one.marks for action in mark.last))


def get(store: Store, config: RunnableConfig, *, for_good: bool = False) -> Calls[CheckpointTuple | None]:
    """The checkpoint named, or the thread's last clean one. For a run, or `for_good`, going back is made to last."""
    (run, namespace), checker = _run_of(config), MarkChecker(store)
    looks, run = run is None, run if run and run.wants(namespace) else None
    named = config["configurable"].get("checkpoint_id")
    saved: CheckpointTuple | None = yield Ask("get_tuple", (config,))
    found: _Checked | None = (yield partial(_checked, checker, saved)) if saved else None
    if found and not (found.clean and found.writes_clean):
        if run and named and not found.clean:
            raise Tainted(
                f"the checkpoint {named} holds removed work. Leave out checkpoint_id, or name an earlier one."
            )
        if run and run.is_answer and not namespace:
            raise run.outbox.tainted("the question that this answers rests on removed work")
        while found and (not found.clean or (found.open and not named)):
            parent = None if named else found.saved.parent_config
            saved = (yield Ask("get_tuple", (parent,))) if parent else None
            found = (yield partial(_checked, checker, saved)) if saved else None
        found = found and found.alone()
        if run and found and not namespace:
            run.went_back_to = found.saved.checkpoint["id"]
        if found and saved and (run or for_good):
            found = found._replace(saved=(yield from _copy(saved, found.saved)))
    if run:
        began = saved.checkpoint["id"] if saved else None
        marks = found.marks if found else []
        writes = (found.saved.pending_writes or []) if found else []
        if named and run.replays and not namespace and all(task != _NO_TASK for task, _, _ in writes):
            marks = marks[:1]
        if namespace and began and run.went_back_to and began < run.went_back_to:
            # A subgraph with a memory has nothing of this turn to resume. As in LangGraph's time travel, it takes its input.
            config["configurable"].pop("__pregel_resuming", None)
        run.load(namespace, marks, found.open if found else ())
    if looks and found:
        _note_read(store, [found])
    return found.saved if found else None


def _copy(saved: CheckpointTuple, shown: CheckpointTuple) -> Calls[CheckpointTuple]:
    """Tasks are named after their checkpoint, and a checkpointer keeps a task's first writes. So a second try needs a twin."""
    twin = saved.checkpoint.copy()
    twin["id"], twin["ts"] = str(uuid6(clock_seq=saved.metadata.get("step", -1))), datetime.now(UTC).isoformat()
    place = {name: saved.config["configurable"].get(name, "") for name in ("thread_id", "checkpoint_ns")}
    config = yield Ask("put", (saved.parent_config or {"configurable": place}, twin, saved.metadata, {}))
    return shown._replace(config=config, checkpoint=twin)


def listed(store: Store, config: RunnableConfig | None, **query: Any) -> Calls[list[CheckpointTuple]]:
    checker, limit = MarkChecker(store), query["limit"]

    def shown(page: list[CheckpointTuple]) -> list[_Checked]:
        checked = (_checked(checker, saved) for saved in page)
        return [
            one if one.writes_clean else one.alone()
            for one in checked
            if one.clean and (one.writes_clean or not one.open)
        ]

    while True:
        page = yield Ask("list", (config,), query)
        found: list[_Checked] = (yield partial(shown, page))[:limit]
        if not limit or len(found) == limit or len(page) < query["limit"]:
            break
        query["limit"] *= 4
    run, namespace = _run_of(config)
    if run and found and limit == 1 and run.wants(namespace):  # How a subgraph finds its place in time travel.
        run.load(namespace, found[0].marks, found[0].open)
    if run is None:
        _note_read(store, found)
    return [one.saved for one in found]


def put(
    config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, versions: Any
) -> Calls[RunnableConfig]:
    run, namespace = _run_of(config)
    text = None
    if run:
        text = run.checkpoint_mark(namespace, metadata.get("step", -1)).text()
        # The log first: a crash then leaves actions that no checkpoint holds, never state that no recovery can find.
        yield run.outbox.send
    elif config["configurable"].get("checkpoint_id") and (parent := (yield Ask("get_tuple", (config,)))):
        text = (parent.metadata or {}).get(_MARK)
    saved: RunnableConfig = yield Ask(
        "put", (config, checkpoint, {**metadata, _MARK: text} if text else metadata, versions)
    )
    return saved


def put_writes(config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str) -> Calls[None]:
    run, namespace = _run_of(config)
    if run:
        mark = (_MARK, run.writes_mark(namespace, task).text())
        yield run.outbox.send
        special = {channel for channel, _ in writes if channel in WRITES_IDX_MAP}
        if special or task == _NO_TASK:
            # This task may write again, and the mark must not have taken the place of one of those writes.
            yield Ask("put_writes", (config, [mark], str(uuid4()), path))
        else:
            writes = [*writes, mark]
    yield Ask("put_writes", (config, writes, task, path))
