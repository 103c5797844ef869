"""Runs a workflow with or without asyncio. It yields pauses, as in `waiting`, and calls of the user's functions."""

import asyncio
import inspect
from collections.abc import Generator
from functools import partial
from typing import Any, Generic, TypeVar, cast

from unpoison.core.errors import Refused
from unpoison.sdk.pauses import uninterrupted
from unpoison.sdk.workflow.stages import Call
from unpoison.storage.clock import Clock

T = TypeVar("T")
Work = Generator[float | Call, Any, T]


class Misuse(Refused):
    """No other strategy would help."""


class _Driven(Generic[T]):
    def __init__(self, work: Work[T]) -> None:
        self.answer: Any = None
        self.error: BaseException | None = None
        self.wanted: float | Call | None = None
        self._work = work

    def advance(self) -> None:
        """Raises nothing: neither `StopIteration` nor a cancellation can pass through a future."""
        error, self.error, self.wanted = self.error, None, None
        try:
            self.wanted = self._work.send(self.answer) if error is None else self._work.throw(error)
            self.answer = None
        except StopIteration as stop:
            self.answer = stop.value
        except BaseException as raised:
            self.error = raised

    def result(self) -> T:
        if self.error is not None:
            raise self.error
        return cast(T, self.answer)


def drive(work: Work[T], clock: Clock) -> T:
    driven = _Driven(work)
    driven.advance()
    while (wanted := driven.wanted) is not None:
        try:
            driven.answer = (wanted if callable(wanted) else partial(clock.sleep, wanted))()
            if inspect.iscoroutine(driven.answer):
                driven.answer.close()
                raise Misuse("a stage or a validator is a coroutine function, which needs `connect_async()`.")
        except BaseException as error:
            driven.error = error
        driven.advance()
    return driven.result()


async def drive_async(work: Work[T]) -> T:
    driven = _Driven(work)
    while True:
        try:
            await uninterrupted(driven.advance)
            if (wanted := driven.wanted) is None:
                break
            answer = wanted() if callable(wanted) else asyncio.sleep(wanted)
            driven.answer = await answer if inspect.isawaitable(answer) else answer
        except GeneratorExit:
            raise
        except BaseException as error:
            if driven.wanted is None:
                raise
            driven.error = error
    return driven.result()
