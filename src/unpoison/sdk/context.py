"""A thread's context: what its agent has taken in so far, which the thread's next action must depend on."""

import threading
import warnings
from collections.abc import Iterable

from unpoison.core.action import Action, Read
from unpoison.core.errors import Refused, Tainted
from unpoison.core.verdicts import Verdict
from unpoison.history.store import Store
from unpoison.sdk.bounds import Bounds
from unpoison.sdk.effects.compensator import Compensator
from unpoison.sdk.options import Options

Point = tuple[str | None, str | None, dict[Read, None], dict[str, None]]
"""A context as it was, to go back to."""


class ThreadContext:
    """Shared by a thread, its steps and its sagas. It knows none of them."""

    def __init__(self, store: Store, options: Options, compensator: Compensator, agent: str, bounds: Bounds) -> None:
        self.store, self.options, self.compensator, self.agent, self.bounds = store, options, compensator, agent, bounds
        self.last: str | None = None
        """The action that the next one follows."""
        self.resumes: str | None = None
        """The id of a resumed thread, until its last action has been looked up."""
        self.tainted: str | None = None
        """Why the thread may take no more steps."""
        # What failed steps took in is still in the agent's context, so the next action answers for it.
        self.carried_reads: dict[Read, None] = {}
        self.carried_parents: dict[str, None] = {}
        self.turn = threading.Lock()
        """Steps and tools may end at the same time, but a thread's actions are a line."""

    def point(self) -> Point:
        return self.last, self.resumes, dict(self.carried_reads), dict(self.carried_parents)

    def go_back(self, point: Point) -> None:
        self.last, self.resumes, self.carried_reads, self.carried_parents = point

    def link(self, action: Action, reads: Iterable[Read], parents: Iterable[str]) -> Action:
        """Make an action depend on all that the context holds, and on these reads and parents."""
        if self.resumes is not None:
            self.last, self.resumes = _last_action(self.store, self.resumes), None
        action.follows = self.last
        action.reads += (*self.carried_reads, *reads)
        if parents := [*self.carried_parents, *parents]:
            action.parents = tuple(dict.fromkeys([*action.parents, *parents]))
        return action

    def raise_if_refused(self, action: str, verdict: Verdict) -> None:
        if verdict.reason == "tainted":
            self.tainted = (
                f"the step {action!r} was refused: {verdict.detail}. This thread's context is poisoned: "
                "drop it, and start a new thread."
            )
            raise Tainted(self.tainted)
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
