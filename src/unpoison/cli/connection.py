"""A command's connection to the swarm."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from unpoison.cli.render import output

if TYPE_CHECKING:
    from unpoison.history.store import Store
    from unpoison.sdk.swarm import Swarm


class Warnings(logging.Handler):
    """Embedded services log in this process, and may quote agents."""

    def emit(self, record: logging.LogRecord) -> None:
        output.warn(record.getMessage())


@contextmanager
def connected_swarm(*, fills: bool = False, view_only: bool = False, **overrides: Any) -> Iterator["Swarm"]:
    """A command that `fills` a swarm expects an empty one. With `view_only`, the object store is not asked."""
    from unpoison.runtime import mixups
    from unpoison.runtime.connection import open_swarm
    from unpoison.runtime.settings import load_settings

    logging.lastResort = Warnings(logging.WARNING)
    settings = load_settings(**overrides)
    with open_swarm(settings) as swarm:
        if not view_only:
            mixups.require_own_history(swarm._store, settings)
        for doubt in () if fills else mixups.doubts(swarm._store, settings):
            output.warn(doubt)
        yield swarm


@contextmanager
def connected(*, fills: bool = False, view_only: bool = False) -> Iterator["Store"]:
    with connected_swarm(fills=fills, view_only=view_only) as swarm:
        yield swarm._store
