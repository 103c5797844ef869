"""Runs a user's handler as a rehearsal: its step reads from a scene, and nothing that it does is published."""

import asyncio
import inspect
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from unpoison.client import producer
from unpoison.core.action import Action
from unpoison.core.fold import ABSENT
from unpoison.core.runs import number_of
from unpoison.core.values import from_plain
from unpoison.recovery.heal.scene import Scene
from unpoison.sdk.bounds import Bounds
from unpoison.sdk.context import Shared, ThreadContext
from unpoison.sdk.current import CURRENT
from unpoison.sdk.redo import Handlers, check_returned, handler_of
from unpoison.sdk.step import AsyncStep, Step


@dataclass(frozen=True)
class HandlerPerformer:
    shared: Shared
    handlers: Handlers
    loop: asyncio.AbstractEventLoop | None
    """Where coroutines run, for a connection that has one."""

    def has_handler(self, action: Action) -> bool:
        is_own = number_of(action) is None and not action.is_store_write
        return is_own and handler_of(self.handlers, action) is not None

    def perform(self, scene: Scene, correction: Any) -> Action:
        """Called in a context of its own, so what it sets there ends with it."""
        original, handler = scene.action, handler_of(self.handlers, scene.action)
        if handler is None:
            raise ValueError(f"the step {original.id!r} has no handler")
        action = structs.replace(original, input=from_plain(original.input), parents=(), blob=None)
        make = AsyncStep if self.loop or inspect.iscoroutinefunction(handler) else Step
        step = make(ThreadContext(self.shared, original.agent, Bounds()), action)
        step._scene, step.output = scene, None if correction is ABSENT else from_plain(correction)
        CURRENT.set(step)
        producer.FORBIDDEN.set(scene.refuse_publishing)
        try:
            returned = handler(step)
            check_returned(self._await(returned) if inspect.isawaitable(returned) else returned, step, original)
        finally:
            step._ended = True
        return producer.as_stored(self.shared.store, step._finished())

    def _await(self, running: Awaitable[Any]) -> Any:
        async def awaited() -> Any:
            return await running

        return asyncio.run_coroutine_threadsafe(awaited(), self.loop).result() if self.loop else asyncio.run(awaited())
