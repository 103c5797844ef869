"""Work that waits is written once, as a generator of pauses in seconds, and run with or without asyncio."""

import asyncio
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from unpoison.storage.clock import Clock

P = ParamSpec("P")
T = TypeVar("T")
Pauses = Generator[float, None, None]

_WORKERS = 32
_POOLS: WeakKeyDictionary[asyncio.AbstractEventLoop, ThreadPoolExecutor] = WeakKeyDictionary()
"""Not the loop's own pool: a worker may wait for a user's `undo` or `check`, which needs that one to look up a host."""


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
    """Run in a worker thread. However often the task is cancelled, the work still ends before the task does."""
    loop, cancellation = asyncio.get_running_loop(), None
    if loop not in _POOLS:
        _POOLS[loop] = ThreadPoolExecutor(_WORKERS, "unpoison-worker")
    running = loop.run_in_executor(_POOLS[loop], copy_context().run, partial(work, *args, **kwargs))
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from running.exception()
    return running.result()
