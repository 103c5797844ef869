"""A command's connection to the swarm."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from unpoison.cli import output

if TYPE_CHECKING:
    from unpoison.sdk.swarm import Swarm
    from unpoison.storage.store import Store


class Warnings(logging.Handler):
    """Embedded services log in this process, and may quote agents."""

    def emit(self, record: logging.LogRecord) -> None:
        output.warn(record.getMessage())


@contextmanager
def connected_swarm(**overrides: Any) -> Iterator["Swarm"]:
    from unpoison.runtime.connection import open_swarm
    from unpoison.runtime.settings import load_settings

    logging.lastResort = Warnings(logging.WARNING)
    with open_swarm(load_settings(**overrides)) as swarm:
        yield swarm


@contextmanager
def connected() -> Iterator["Store"]:
    with connected_swarm() as swarm:
        yield swarm._store
