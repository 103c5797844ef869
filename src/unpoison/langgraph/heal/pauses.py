"""Where a turn had paused, and what let it go on. A rehearsal goes on only where the original did."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Command, StateSnapshot

from unpoison.core.action import Action
from unpoison.core.conversations import is_reply
from unpoison.core.values import from_plain
from unpoison.langgraph.changes import is_same, plain

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


@dataclass
class _Reply:
    action: Action
    askers: set[str | None]
    questions: list[Any]


class Replies:
    """The recorded answers to a turn's interrupts, each with what it had answered."""

    def __init__(self, actions: Sequence[Action]) -> None:
        self._left: list[_Reply] = []
        asked: list[Action] = []
        for action in actions:
            if action.kind == "interrupt" and isinstance(action.output, dict):
                asked.append(action)
            elif is_reply(action):
                questions = [question for one in asked for question in one.output.get("asked", ())]
                self._left.append(_Reply(action, {one.name for one in asked}, questions))
                asked = []

    def to(self, state: StateSnapshot) -> tuple[Command[Any], bool] | None:
        """The answer to the same questions, or else one to the same nodes. Also whether the questions are the same."""
        askers = {task.name for task in state.tasks if task.interrupts}
        fitting = [reply for reply in self._left if askers <= reply.askers]
        questions = [plain(one.value) for one in state.interrupts]
        same = [one for one in fitting if all(any(is_same(new, old) for old in one.questions) for new in questions)]
        if (reply := next(iter(same or fitting), None)) is None:
            return None
        self._left.remove(reply)
        resume = from_plain(reply.action.input["resume"])
        if isinstance(resume, dict) and resume and all(_INTERRUPT_ID.fullmatch(name) for name in resume):
            # It names its questions by ids, which are new in a rehearsal.
            resume = dict(zip((one.id for one in state.interrupts), resume.values(), strict=False))
        return Command(resume=resume, update=from_plain(reply.action.input["update"])), bool(same)


@dataclass(frozen=True)
class Breakpoints:
    """A turn may pause before a node, as with `interrupt_before`, and the log does not say where."""

    passed: Counter[str] = field(default_factory=Counter)
    """How often the original is known to have gone on to each node."""
    stopped_at: Collection[str] = ()
    """The nodes that it had yet to run when it ended."""

    def may_pass(self, nodes: Collection[str], so_far: Counter[str]) -> bool:
        return all(self.passed[node] > (so_far[node] if node in self.stopped_at else 0) for node in nodes)
