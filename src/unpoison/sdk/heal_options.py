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
    return plain_function(choice, "judge", '"trace", "model" or a function')


def plain_function(given: Any, name: str, allowed: str = "a function") -> Callable[..., bool] | None:
    """A coroutine, or an answer such as "no", would count as true, and so keep everything."""
    if given is None:
        return None
    if not callable(given):
        raise Refused(f"{name} is {allowed}, not {given!r:.80}.")
    if inspect.iscoroutinefunction(given):
        raise Refused(f"{name} cannot be async. Write it with a plain `def`.")

    def checked(*arguments: Any) -> bool:
        answer = given(*arguments)
        if type(answer).__name__ not in ("bool", "bool_"):  # NumPy has its own.
            raise Refused(f"{name} must return True or False, and returned {answer!r:.80}; nothing was changed.")
        return bool(answer)

    return checked


def count_of(given: object, name: str, least: int) -> int:
    if type(given) is not int or given < least:
        raise Refused(f"{name} must be a whole number of at least {least}, not {given!r:.80}.")
    return given
