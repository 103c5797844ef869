"""A thread: one agent's line of work, in which each step follows the last."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from unpoison.client import producer
from unpoison.core.action import Action, Read
from unpoison.core.errors import Refused, Tainted
from unpoison.core.values import from_plain, to_plain
from unpoison.core.verdicts import Verdict
from unpoison.history.store import Store
from unpoison.sdk.approval import approval
from unpoison.sdk.bounds import Bounds
from unpoison.sdk.effects.compensator import Compensator
from unpoison.sdk.options import Options
from unpoison.sdk.pauses import Pauses, wait
from unpoison.sdk.saga import Saga, running
from unpoison.sdk.step import CURRENT, BaseStep, Step, bounded, find_node, name_of, partition_of

_Step = TypeVar("_Step", bound=BaseStep)


class BaseThread:
    id: str
    """Give it to `thread(resume=...)` to go on in another process."""

    def __init__(
        self,
        store: Store,
        options: Options,
        compensator: Compensator,
        agent: str,
        partition: str | None,
        resume: str | None,
        bounds: Bounds,
    ) -> None:
        self._options, self._compensator, self._bounds = options, compensator, bounds
        self._saga: Saga | None = None
        self.id = store.clock.secret()[:20] if resume is None else name_of(resume, "thread to resume")
        self._store, self._agent = store, name_of(agent, "agent")
        self._partition = self._agent if partition is None else name_of(partition, "partition")
        self._last: str | None = None
        self._resuming = resume is not None
        self._tainted: str | None = None
        # What failed steps took in is still in the agent's context, so the next action answers for it.
        self._carried_reads: dict[Read, None] = {}
        self._carried_parents: dict[str, None] = {}
        self._turn = threading.Lock()
        """Steps and tools may end at the same time, but a thread's actions are a line."""

    def _begin(
        self, make: type[_Step], name: str | None, partition: str | None, kind: str | None, input: Any, id: str | None
    ) -> _Step:
        if self._tainted:
            raise Tainted(self._tainted)
        action = Action(
            v=1,
            id=self._store.clock.secret()[:20] if id is None else bounded(id, "id"),
            partition=partition_of(self._partition if partition is None else partition),
            agent=self._agent,
            thread=self.id,
            kind=kind,
            name=name if name is None else name_of(name, "step's name"),
            input=from_plain(to_plain(input, "the step's input")),
        )
        self._bounds.check_partition(action.partition)
        step, outer = make(self, action), CURRENT.get()
        step._outer = outer if outer and outer._thread is self else None
        step._node, step._may_repeat = find_node(self._store), id is not None
        if self._saga:
            self._saga.enlist(step)
        return step

    def _join(self, step: BaseStep) -> None:
        """Tie a step to the node around it. A saga does that for all its steps at once, and only if it stands."""
        if step._node and not self._saga:
            step.uses(step._node.call_out())

    @contextmanager
    def _running(self, step: BaseStep) -> Iterator[None]:
        """Around a step's body."""
        outer = CURRENT.get()
        CURRENT.set(step)
        try:
            yield
        except BaseException:
            self._abandon(step)
            raise
        finally:
            CURRENT.set(outer)

    def _approval(self, step: BaseStep, asked: bool | float) -> Pauses:
        yield from approval(
            step, self._options.approval(asked), kind="step", name=step._action.name, changes=step._changes()
        )

    def _abandon(self, step: BaseStep) -> None:
        step._ended = True
        self._carried_reads.update(dict.fromkeys(step._absolute_reads()))
        self._carried_parents.update(step._parents)
        step._hand_over(None if self._saga else step._node, published=False)

    def _link(self, action: Action, step: BaseStep) -> Action:
        """Add all that the thread's context holds, to the step's action or to one beside it."""
        if self._resuming:
            self._last, self._resuming = _last_action(self._store, self.id), False
        action.follows = self._last
        reads, parents, outer = [*self._carried_reads], [*self._carried_parents], step._outer
        while outer and not outer._ended:
            reads += outer._absolute_reads()
            parents += outer._parents
            outer = outer._outer
        action.reads += tuple(reads)
        if parents:
            action.parents = tuple(dict.fromkeys([*action.parents, *parents]))
        return action

    def _commit(self, step: BaseStep) -> None:
        with self._turn:
            record, carried = None, (self._carried_reads.copy(), self._carried_parents.copy())
            try:
                record = producer.record_of(self._store, self._link(step._finished(), step))
                ref = producer.send(self._store, record)
                verdict = producer.own_verdict(self._store, ref, record)
            except BaseException:
                self._abandon(step)
                if record:
                    # It may have arrived or not. Following it could break the chain, so it becomes a parent.
                    self._carried_parents[step.id] = None
                raise
            if step._may_repeat and verdict.status == "duplicate":
                # The first copy knows nothing of what this thread has taken in since.
                self._abandon(step)
                self._carried_parents.update({} if step.id == self._last else {step.id: None})
            else:
                step._ended, self._last = True, step.id
                # Another step may have failed meanwhile.
                for read in carried[0]:
                    self._carried_reads.pop(read, None)
                for parent in carried[1]:
                    self._carried_parents.pop(parent, None)
        for owner in (step._outer, None if self._saga else step._node):
            step._hand_over(owner, published=True)
        self._raise_if_refused(step.id, verdict.first or verdict)

    def _raise_if_refused(self, action: str, verdict: Verdict) -> None:
        if verdict.reason == "tainted":
            self._tainted = (
                f"the step {action!r} was refused: {verdict.detail}. This thread's context is poisoned: "
                "drop it, and start a new thread."
            )
            raise Tainted(self._tainted)
        if verdict.status == "refused":
            raise Refused(f"the step {action!r} was refused as {verdict.explain()}")
        for misfit in verdict.misfits:
            warnings.warn(f"in step {action!r}, the {misfit}, and changed nothing", RuntimeWarning, stacklevel=5)


def _last_action(store: Store, thread: str) -> str | None:
    """Each shard knows the thread's last action there. The very last is one that nothing in the thread follows."""
    lineage, positions = store.lineage, store.catch_up()
    ends = lineage.thread_ends(thread, positions)
    if len(ends) > 1:
        followers = lineage.entries(
            {ref for ref, kind, _ in lineage.children(ends, positions) if kind == "follows"}, positions
        )
        followed = {entry.action.follows for entry in followers if entry.action.thread == thread}
        ends = [end for end in ends if end not in followed] or ends
    return ends[-1] if ends else None


class Thread(BaseThread):
    """Its steps are a line, in the order in which they end."""

    def saga(self, name: str, *, lease: float = 30) -> AbstractContextManager[str]:
        """Steps that are taken back, effects included, if the block raises or its process is silent for `lease` seconds."""
        return running(self, name, lease)

    @contextmanager
    def step(
        self,
        name: str | None = None,
        *,
        partition: str | None = None,
        kind: str | None = None,
        input: Any = None,
        id: str | None = None,
        approval: bool | float = False,
    ) -> Iterator[Step]:
        """One action. Nothing is written if the body raises. Leaving waits for the verdict, and may raise `Tainted`.

        With `approval` (True, or seconds to wait), leaving first waits for a person to approve the step's diff.
        """
        step = self._begin(Step, name, partition, kind, input, id)
        self._join(step)
        with self._running(step):
            yield step
            if approval:
                wait(self._approval(step, approval), self._store.clock)
        self._commit(step)
