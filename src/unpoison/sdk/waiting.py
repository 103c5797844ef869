"""Work that waits is written once, as a generator of pauses in seconds, and run with or without asyncio."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import closing
from typing import ParamSpec, TypeVar

from unpoison.storage.clock import Clock

P = ParamSpec("P")
T = TypeVar("T")
Pauses = Generator[float, None, None]


def wait(work: Pauses, clock: Clock) -> None:
    with closing(work):
        for seconds in work:
            clock.sleep(seconds)


async def wait_async(work: Pauses) -> None:
    def advance() -> float | None:
        return next(work, None)

    try:
        while (seconds := await uninterrupted(advance)) is not None:
            await asyncio.sleep(seconds)
    except asyncio.CancelledError:
        await uninterrupted(work.close)
        raise


async def uninterrupted(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run in a worker thread. If the task is cancelled, the work still ends before the task does."""
    running = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise
