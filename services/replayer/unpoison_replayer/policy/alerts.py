"""Sends alerts to a webhook, from a thread of its own. Only the URL's host and port ever reach a message."""

import logging
import re
import threading
from queue import Empty, Full, Queue
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from unpoison.core.findings import Finding

Event = Literal["finding", "quarantine", "recovery", "limit"]

_QUEUED_ALERTS = 1000
_BACKOFF_SECONDS = (0, 0.5, 2, 8)
_TIMEOUT_SECONDS = 5
_CLOSING_SECONDS = 2

logger = logging.getLogger(__name__)


class Webhook:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or not re.fullmatch("[!-~]+", url):
            raise ValueError("not a web address")
        self._url, self._host, self._port = url, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
        self._host.encode("idna")

    def __repr__(self) -> str:
        return f"{self._host}:{self._port}"

    def post(self, identity: str, body: bytes) -> tuple[str, bool] | None:
        """What went wrong, if anything, and whether trying again may help."""
        from unpoison.client.http import NoReply, post_json

        try:
            status = post_json(self._url, body, {"Idempotency-Key": identity}, seconds=_TIMEOUT_SECONDS).status
        except NoReply as error:
            return str(error), True
        return None if 200 <= status < 300 else (f"status {status}", status in (408, 429) or status >= 500)


class Alerts:
    def __init__(self, webhook: Webhook | None) -> None:
        self._webhook = webhook
        self._queue: Queue[tuple[str, bytes]] = Queue(_QUEUED_ALERTS)
        self._closing, self._dropping = threading.Event(), False
        self._thread: threading.Thread | None = None

    @property
    def idle(self) -> bool:
        """Whether each alert so far was delivered or given up."""
        return not self._queue.unfinished_tasks

    def send(self, event: Event, finding: Finding, **fields: object) -> None:
        """Never waits."""
        if self._webhook is None:
            return
        if self._thread is None:
            self._thread = threading.Thread(
                target=self._work, args=(self._webhook,), name="unpoison-alerts", daemon=True
            )
            self._thread.start()
        identity = f"{event}-{finding.id}"
        body = msgspec.json.encode({"v": 1, "id": identity, "event": event, "finding": finding, **fields})
        try:
            self._queue.put_nowait((identity, body))
            self._dropping = False
        except Full:
            if not self._dropping:
                logger.warning("%d alerts wait for %r, so new ones are dropped.", _QUEUED_ALERTS, self._webhook)
            self._dropping = True

    def _work(self, webhook: Webhook) -> None:
        while not (self._closing.is_set() and self._queue.empty()):
            try:
                identity, body = self._queue.get(timeout=0.1)
            except Empty:
                continue
            for seconds in _BACKOFF_SECONDS:
                if seconds and self._closing.wait(seconds):
                    return
                problem = webhook.post(identity, body)
                if problem is None or not problem[1]:
                    break
            if problem:
                logger.warning("the alert %r was not delivered to %r: %s.", identity, webhook, problem[0])
            self._queue.task_done()

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join(_CLOSING_SECONDS)
