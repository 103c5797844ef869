"""The attempts at the stage in hand. They are written outside the attempts' sagas, and so outlive them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct, structs

from unpoison.core.errors import Tainted
from unpoison.core.fold import same
from unpoison.core.values import Unstorable, to_plain
from unpoison.sdk.workflow.changes import Change, between
from unpoison.sdk.workflow.stages import Invalid, Stage

_REASON_CHARACTERS = 2000


class Tried(Struct, kw_only=True, omit_defaults=True):
    """An attempt's record. A later one with the same saga replaces it."""

    v: Literal[1]
    saga: str
    after: str | None
    """The saga of the checkpoint that it started from."""
    strategy: Any = None
    degraded: bool = False
    end: Literal["failed", "interrupted", "void"] | None = None
    """A `void` attempt says nothing of its strategy: it gave way to another process, or an operator removed it."""
    reason: str = ""
    partial: list[Change] = []

    def ended_by(self, error: Exception, before: dict[str, Any], state: Any) -> "Tried":
        reason = str(error) if isinstance(error, Invalid) else f"{type(error).__name__}: {error}"
        reason = " ".join([reason[:_REASON_CHARACTERS], *getattr(error, "__notes__", ())])
        partial: list[Change] = []
        with suppress(Unstorable):
            if isinstance(plain := to_plain(state, "the state"), dict):
                partial = list(between(before, plain))
        # A recovery that cuts an attempt short is no verdict on its strategy.
        end = "interrupted" if isinstance(error, Tainted) else "failed"
        return structs.replace(self, end=end, reason=reason.encode(errors="replace").decode(), partial=partial)


@dataclass(frozen=True)
class Choice:
    strategy: Any = None
    degraded: bool = False

    def is_open(self, tried: list[Tried], interruptions: int) -> bool:
        ends = [one.end for one in tried if one.degraded == self.degraded and same(one.strategy, self.strategy)]
        return len(ends) <= interruptions and "failed" not in ends


def choose(stage: Stage, tried: list[Tried], max_attempts: int | None) -> Choice | None:
    """What is untried goes first. What was only cut short, by a crash, then gets one more chance."""
    capped = max_attempts is not None and sum(not one.degraded for one in tried) >= max_attempts
    strategies = [] if capped else [Choice(strategy) for strategy in stage._plain_strategies()]
    for choices in (strategies, [Choice(degraded=True)] if stage.degrade else []):
        for interruptions in (0, 1):
            for choice in choices:
                if choice.is_open(tried, interruptions):
                    return choice
    return None
