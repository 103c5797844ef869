"""What the replayer says on the events topic."""

import logging
from typing import Any

import msgspec

from unpoison.client.admin import REPAIRED, Result
from unpoison.core.errors import Unavailable
from unpoison.history.store import Store

_EVENT_BYTES = 512 * 1024
_TEXT_CHARACTERS = 4096
_PROGRESS_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Events:
    """The events of one command."""

    def __init__(self, store: Store, command: str | None) -> None:
        self._store, self._command = store, command
        self._said: float | None = None

    def _say(self, fields: dict[str, Any]) -> None:
        data = msgspec.json.encode({"v": 1, "id": self._command, **fields})
        if len(data) > _EVENT_BYTES:
            short = {
                name: value[:_TEXT_CHARACTERS] if isinstance(value, str) else value
                for name, value in fields.items()
                if not isinstance(value, list | dict)
            }
            data = msgspec.json.encode({"v": 1, "id": self._command, **short, "truncated": True})
        self._store.log.append("events", [(0, self._command, data)])

    def running(self, activity: str, done: int = 0, total: int = 0) -> None:
        now = self._store.clock.ticks()
        if self._said is None or now - self._said >= _PROGRESS_SECONDS or activity == REPAIRED:
            self._said = now
            try:
                self._say({"status": "running", "stage": activity, "done": done, "total": total})
            except Unavailable as error:
                logger.warning("progress was not published: %s", error)

    def end(self, result: Result) -> None:
        self._say({"status": result.status, **result.fields})
