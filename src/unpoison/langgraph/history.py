"""A thread's checkpoints as a recovery leaves them.

Each function is written once for both kinds of checkpointer: it yields the calls that it needs, and is sent their results.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointMetadata, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.base.id import uuid6

from unpoison.core.errors import Tainted
from unpoison.core.runs import RUNS
from unpoison.history.store import Store
from unpoison.langgraph.checkpoints import Checkpoints, next_to, place_of, renamed
from unpoison.langgraph.detours import Ask, Calls, Checked, Finder, Shown
from unpoison.langgraph.marks import MARK, Mark
from unpoison.langgraph.run import RUN, GraphRun
from unpoison.sdk.recorder.access import record_scan, refuse_in_rehearsal, running_step

_NO_TASK = "00000000-0000-0000-0000-000000000000"


def _run_of(config: RunnableConfig | None) -> tuple[GraphRun | None, str]:
    settings = (config or {}).get("configurable", {})
    run: GraphRun | None = settings.get(RUN)
    return run if run and run.thread == str(settings.get("thread_id")) else None, settings.get("checkpoint_ns", "")


def _note_read(store: Store, found: Iterable[Checked]) -> Calls[None]:
    """A step or a node that looks at a thread's state depends on it."""
    if step := running_step(store):
        refuse_in_rehearsal(step, "it reads the state of a thread, which a rehearsal cannot show as it was")
        marks = [mark for one in found for mark in (one.mark, *one.later)]
        step.uses(*(action for mark in marks if not mark.is_healed for action in mark.last))
        # To name a healed action as a parent is to rest on it as it was before.
        for partition in {detour.partition for mark in marks for detour in mark.detours if detour.is_heal}:
            yield partial(record_scan, step, partition, RUNS)


def get(
    store: Store, checkpoints: Checkpoints, config: RunnableConfig, *, for_good: bool = False
) -> Calls[CheckpointTuple | None]:
    """The checkpoint named, or the one that the thread shows. For a run, or `for_good`, that is made its newest."""
    (run, namespace), finder = _run_of(config), Finder(store, checkpoints)
    looks, run = run is None, run if run and run.wants(namespace) else None
    named, is_root = config["configurable"].get("checkpoint_id"), not namespace
    head = yield from finder.fetch(config)
    if run and named and head and head.flaw:
        raise Tainted(f"the checkpoint {named} holds removed work. Leave out checkpoint_id, or name an earlier one.")
    if head is None or named:
        shown = Shown(None if head is None or head.flaw else head if head.is_whole else head.alone())
    else:
        shown = yield from finder.shown(head, is_root=is_root)
    found, is_cut = shown.found, bool(shown.cut or (named and head and not head.is_whole))
    if run and is_root and run.is_answer and is_cut:
        raise run.outbox.tainted("the question that this answers rests on removed work")
    if run and is_root and found:
        was_cut = found.mark.asks_anew and not found.later and found.mark.detours
        run.went_back_to = found.id if is_cut else found.mark.detours[-1].base if was_cut else None
    cuts = (shown.cut,) if shown.cut and is_root else ()
    if head and found and (run or for_good) and (is_cut or found.id < head.id):
        mark = found.whole_mark()
        mark = mark.but(detours=(*mark.detours, *cuts), asks_anew=mark.asks_anew or is_cut)
        identity = str(uuid6(clock_seq=found.saved.metadata.get("step", -1))) if run else next_to(head.id, 1)
        twin = yield from _twin(checkpoints, found.saved, identity, mark)
        (found,), cuts = (yield from finder.check([twin])), ()
    if run:
        if is_root and run.is_answer and found and found.mark.asks_anew and not found.later:
            raise run.outbox.tainted("the question that this answers rests on removed work")
        marks = [found.mark, *found.later] if found else [Mark.of(store.layout.log, detours=cuts)]
        writes = (found.unmarked().pending_writes or []) if found else []
        if named and run.replays and is_root and all(task != _NO_TASK for task, _, _ in writes):
            marks = marks[:1]
        if namespace and head and run.went_back_to and (shown.found or head).id < run.went_back_to:
            # A subgraph with a memory has nothing of this turn to resume. As in LangGraph's time travel, it takes its input.
            config["configurable"].pop("__pregel_resuming", None)
        run.load(namespace, marks, finder.checker.round)
    if looks and found and not for_good:
        yield from _note_read(store, [found])
    return found.unmarked() if found else None


def settle(store: Store, checkpoints: Checkpoints, config: RunnableConfig) -> Calls[None]:
    """Make what a thread shows its newest checkpoint, which is the one that a reader who is not attached sees."""
    finder = Finder(store, checkpoints)
    if (yield from get(store, checkpoints, config, for_good=True)) is None and (
        head := (yield from finder.fetch(config))
    ):
        cut = (yield from finder.shown(head, is_root=not config["configurable"].get("checkpoint_ns"))).cut
        mark = Mark.of(store.layout.log, detours=(cut,) if cut else (), asks_anew=True)
        metadata = {"source": "update", "step": -1, "parents": {}, MARK: mark.text()}
        yield Ask("put", (config, empty_checkpoint() | {"id": next_to(head.id, 1)}, metadata, {}))


def _twin(checkpoints: Checkpoints, saved: CheckpointTuple, identity: str, mark: Mark) -> Calls[CheckpointTuple]:
    """Tasks are named after their checkpoint, and a checkpointer keeps a task's first writes. So a second try needs a twin."""
    twin = renamed(saved, identity)
    writes = (yield partial(checkpoints.moved_writes, saved, twin)) if saved.pending_writes else []
    metadata: Any = {**twin.metadata, MARK: mark.but(asks_anew=mark.asks_anew or writes is None).text()}
    config = yield Ask("put", (saved.parent_config or place_of(saved), twin.checkpoint, metadata, {}))
    twin = twin._replace(config=config, metadata=metadata, pending_writes=[])
    return (yield partial(checkpoints.with_writes, twin, writes)) if writes else twin


def listed(
    store: Store, checkpoints: Checkpoints, config: RunnableConfig | None, **query: Any
) -> Calls[list[CheckpointTuple]]:
    finder, limit = Finder(store, checkpoints), query["limit"]
    while True:
        page = yield Ask("list", (config,), query)
        found = [
            one if one.is_whole else one.alone()
            for one in (yield from finder.check(page))
            if not one.flaw and (one.is_whole or not one.mark.open)
        ][:limit]
        if not limit or len(found) == limit or len(page) < query["limit"]:
            break
        query["limit"] *= 4
    run, namespace = _run_of(config)
    if run and found and limit == 1 and run.wants(namespace):  # How a subgraph finds its place in time travel.
        run.load(namespace, [found[0].mark, *found[0].later], finder.checker.round)
    if run is None:
        yield from _note_read(store, found)
    return [one.unmarked() for one in found]


def put(
    config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, versions: Any
) -> Calls[RunnableConfig]:
    run, namespace = _run_of(config)
    text = None
    if run:
        text = run.checkpoint_mark(namespace, metadata.get("step", -1)).text()
        # The log first: a crash then leaves actions that no checkpoint holds, never state that no recovery can find.
        yield run.outbox.send
    saved: RunnableConfig = yield Ask(
        "put", (config, checkpoint, {**metadata, MARK: text} if text else metadata, versions)
    )
    return saved


def put_writes(config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str) -> Calls[None]:
    run, namespace = _run_of(config)
    if run:
        mark = (MARK, run.writes_mark(namespace, task).text())
        yield run.outbox.send
        special = {channel for channel, _ in writes if channel in WRITES_IDX_MAP}
        if special or task == _NO_TASK:
            # This task may write again, and the mark must not have taken the place of one of those writes.
            yield Ask("put_writes", (config, [mark], str(uuid4()), path))
        else:
            writes = [*writes, mark]
    yield Ask("put_writes", (config, writes, task, path))
