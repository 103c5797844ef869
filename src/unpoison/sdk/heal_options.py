"""Checks the arguments of `Swarm.heal` that choose how it decides."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from unpoison.core.errors import Refused
from unpoison.recovery.heal.request import Judge
from unpoison.recovery.judges.trace import TraceJudge

JudgeChoice = Judge | Literal["trace", "model"] | None


def judge_of(choice: JudgeChoice, config: Path | None) -> Judge | None:
    if choice == "trace":
        return TraceJudge()
    if choice == "model":
        from unpoison.recovery.judges.model import model_judge

        return model_judge(config)
    return plain_function(choice, 'judge is "trace", "model" or a function that is not async')


def plain_function(given: Any, rule: str) -> Callable[..., bool] | None:
    """A coroutine would count as true, and so keep everything."""
    if given is not None and (not callable(given) or inspect.iscoroutinefunction(given)):
        raise Refused(f"{rule}, and {given!r:.80} is none.")
    function: Callable[..., bool] | None = given
    return function


def count_of(given: object, name: str, least: int) -> int:
    if type(given) is not int or given < least:
        raise Refused(f"{name} must be a whole number of at least {least}, not {given!r:.80}.")
    return given
