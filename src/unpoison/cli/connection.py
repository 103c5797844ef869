"""A command's connection to the swarm."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from unpoison.cli.render import output

if TYPE_CHECKING:
    from unpoison.recovery.operator import Operator
    from unpoison.sdk.connection import Connection


class Warnings(logging.Handler):
    """Embedded services log in this process, and may quote agents."""

    def emit(self, record: logging.LogRecord) -> None:
        output.warn(record.getMessage())


def show_warnings() -> None:
    logging.lastResort = Warnings(logging.WARNING)


@contextmanager
def connection(*, fills: bool = False, view_only: bool = False, **overrides: Any) -> Iterator["Connection"]:
    """A command that `fills` a swarm expects an empty one. With `view_only`, the object store is not asked."""
    from unpoison.runtime import mixups
    from unpoison.runtime.connection import open_connection
    from unpoison.runtime.settings import load_settings

    show_warnings()
    settings = load_settings(**overrides)
    with closing(open_connection(settings)) as opened:
        if not view_only:
            mixups.require_own_history(opened.store, settings)
        for doubt in () if fills else mixups.doubts(opened.store, settings):
            output.warn(doubt)
        yield opened


@contextmanager
def connected(*, fills: bool = False, view_only: bool = False) -> Iterator["Operator"]:
    with connection(fills=fills, view_only=view_only) as opened:
        yield opened.operator
