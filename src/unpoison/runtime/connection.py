"""`connect()`."""

import inspect
import os
from typing import TYPE_CHECKING

from unpoison.core.errors import UnpoisonError
from unpoison.core.redaction import Redact
from unpoison.recovery.explanation import Costs
from unpoison.runtime.embedded import Embedded
from unpoison.runtime.settings import Settings, load_settings
from unpoison.runtime.stores import open_store
from unpoison.sdk.options import Options
from unpoison.sdk.swarm import Swarm

if TYPE_CHECKING:
    from unpoison.sdk.aio import Connecting


def open_swarm(settings: Settings, redact: Redact | None = None) -> Swarm:
    if redact is not None and (not callable(redact) or inspect.iscoroutinefunction(redact)):
        raise UnpoisonError("`redact` must be a plain function that takes an action and returns it.")
    store = open_store(settings)
    store.redact = redact
    try:
        costs = Costs(settings.failure_cost, settings.step_cost, settings.second_cost)
        options = Options(costs, settings.approve_irreversible, settings.approval_seconds)
        return Swarm(store, options, store.close if settings.kafka else Embedded(store, settings).close)
    except BaseException:
        store.close()
        raise


def connect(*, dir: str | os.PathLike[str] | None = None, redact: Redact | None = None) -> Swarm:
    """Connect to the swarm that the environment names. With `dir`, run embedded in that folder whatever it says.

    `redact` is given each action as a dict before anything is stored, and returns the one to publish.
    """
    return open_swarm(load_settings() if dir is None else load_settings(kafka=None, dir=dir), redact)


def connect_async(*, dir: str | os.PathLike[str] | None = None, redact: Redact | None = None) -> "Connecting":
    """As `connect`, for asyncio: `async with unpoison.connect_async() as swarm`."""
    from unpoison.sdk.aio import Connecting

    return Connecting(lambda: connect(dir=dir, redact=redact))
