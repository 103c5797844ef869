"""The step of one node run or tool call, and the line of supersteps that a graph or a subgraph takes."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from unpoison.client import producer
from unpoison.core.action import Action, Read
from unpoison.langgraph.marks import Mark
from unpoison.langgraph.outbox import Outbox
from unpoison.sdk.step import BaseStep, Node, timestamp
from unpoison.sdk.thread import BaseThread


class Line:
    def __init__(self, start: Mark) -> None:
        self.owner: BaseStep | None = None
        """The step that called this graph."""
        self.step: int | None = None
        self.first_step: int | None = None
        """The superstep that takes over what the owner depends on."""
        self.before = list(start.last)
        """What the tasks of this superstep follow."""
        self.ended: list[str] = []
        self.handed: list[str] = []
        """What the owner has been told that it depends on."""
        self.open: dict[str, int | None] = dict.fromkeys(start.open)
        self.start = start
        self._steps: list[int] = []
        self._marks: list[Mark] = []

    def enter(self, step: int) -> None:
        if self.step is not None and step != self.step:
            self.before, self.ended = self.ended or self.before, []
        if self.first_step is None:
            self.first_step = step
        self.step = step

    def hear(self, said: Iterable[BaseMessage]) -> None:
        for message in said:
            if isinstance(message, AIMessage):
                # A call that the model has spoken past was given up.
                self.open = {call: step for call, step in self.open.items() if step == self.step}
                self.open |= {call["id"] or "": self.step for call in message.tool_calls}
            elif isinstance(message, ToolMessage):
                self.open.pop(message.tool_call_id, None)

    def note(self, mark: Mark) -> None:
        if self._steps and self._steps[-1] == self.step:
            self._marks[-1] = mark
        elif self.step is not None:
            self._steps.append(self.step)
            self._marks.append(mark)

    def mark_after(self, step: int) -> Mark:
        """Checkpoints are saved in the background, when the line may be many steps further."""
        index = bisect_right(self._steps, step)
        return self._marks[index - 1] if index else self.start


class Task(Node):
    def __init__(self, thread: BaseThread, action: Action, outbox: Outbox) -> None:
        super().__init__(thread, action)
        self.outbox = outbox
        self.owner: BaseStep | None = None
        self.line: Line | None = None
        self.namespace = ""
        self.state: dict[Any, Any] | None = None
        self.call: str | None = None
        self.results: dict[str, Any] = {}
        """The content of the tool results that were recorded inside this task, by call."""
        self.inner: set[str] = set()
        self.has_parts = False
        self._writes: list[str] = []
        self._reads_written = 0

    def inherit(self, step: BaseStep, *, but: Iterable[str] = ()) -> None:
        """Depend on all that `step` depends on so far."""
        left_out = {*but, self._action.follows}
        links = [*step._parents.copy(), step._thread._last]
        self._parents |= dict.fromkeys(link for link in links if link is not None and link not in left_out)
        self._reads |= dict.fromkeys(step._absolute_reads())

    def _publish_beside(self, action: Action) -> None:
        self._check_open()
        self._publish_part(action, self._absolute_reads(), ())

    def call_out(self) -> str:
        own, identity = self._action, self._store.clock.secret()[:20]
        self._publish_beside(
            Action(
                v=1,
                id=identity,
                partition=own.partition,
                agent=own.agent,
                thread=own.thread,
                kind="call",
                name=own.name,
            )
        )
        return identity

    def write(self, action: Action) -> None:
        """A write to the Store. It names the write before it in place of that one's reads, or a loop would be quadratic."""
        reads = self._absolute_reads()
        self._publish_part(action, reads[self._reads_written :], self._writes[-1:])
        self._reads_written = len(reads)
        self._writes.append(action.id)

    def _publish_part(self, action: Action, reads: tuple[Read, ...], after: Iterable[str]) -> None:
        self.has_parts = True
        # If the process dies, this task is never published, so its own `part_of` cannot be left to it.
        action.parents = (*self._parents.copy(), *after, *filter(None, [self._action.part_of]))
        action.part_of, action.reads = self.id, reads
        action.follows, action.time = self._action.follows, timestamp(self._store)
        if action.partition == self._action.partition:
            self.outbox.add(action)
        # Another shard can judge an action only by links that are accepted.
        self.outbox.send(wait=True)
        if action.partition != self._action.partition:
            self.outbox.raise_if_refused(action.id, producer.publish(self._store, action))

    def close(self, output: Any) -> Action:
        """`output` is JSON already."""
        self._ended, action = True, self._action
        # What the node wrote was in its context, so naming a write takes the node too.
        action.parents = (*self._parents, *self._writes)
        action.reads, action.ops = tuple(self._reads), tuple(self._ops)
        action.output, action.time = output, timestamp(self._store)
        return action
