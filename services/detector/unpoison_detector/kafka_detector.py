"""The detector on Kafka: a Faust application feeds the pipeline.

Faust's loop has a thread of its own, so that a slow check or a server that is down never stalls the group.
"""

import asyncio
import queue
import threading
import time
from contextlib import suppress

from faust import EventT

from unpoison.core.errors import Unavailable
from unpoison.history.store import Store
from unpoison.storage.credentials import KafkaAccess
from unpoison.storage.log import Fetched
from unpoison_detector.app import make_app
from unpoison_detector.config import Config
from unpoison_detector.pipeline import BATCH_RECORDS, Pipeline

_POLL_SECONDS = 0.05
_STOP_SECONDS = 10


class _Feed(threading.Thread):
    """One run of the application, until it is stopped or crashes."""

    def __init__(self, servers: str, name: str, access: KafkaAccess) -> None:
        super().__init__(name="unpoison-faust", daemon=True)
        self.events: queue.Queue[EventT[bytes]] = queue.Queue(2 * BATCH_RECORDS)
        self.checked: queue.SimpleQueue[list[EventT[bytes]]] = queue.SimpleQueue()
        self.joined = self.stopping = False
        self.failure: BaseException | None = None
        self._servers, self._swarm, self._access = servers, name, access

    def run(self) -> None:
        try:
            asyncio.run(self._serve())
        except (Exception, asyncio.CancelledError) as error:
            self.failure = self.failure or error

    async def _serve(self) -> None:
        app = make_app(self._servers, self._swarm, self._access, self._take)
        app.on_partitions_assigned.connect(self._assigned)
        starting = asyncio.create_task(app.start())
        try:
            while not self.stopping:
                await asyncio.sleep(_POLL_SECONDS)
                self._acknowledge()
                self.failure = app.crash_reason or (starting.exception() if starting.done() else None)
                if self.failure:
                    return
            self._acknowledge()
        finally:
            await asyncio.wait_for(app.stop(), _STOP_SECONDS)

    async def _assigned(self, *_: object, **__: object) -> None:
        self.joined = True

    async def _take(self, event: EventT[bytes]) -> None:
        while self.events.full():
            if self.stopping:
                return
            await asyncio.sleep(_POLL_SECONDS)
        self.events.put_nowait(event)

    def _acknowledge(self) -> None:
        while not self.checked.empty():
            for event in self.checked.get():
                event.ack()


class StreamingDetector:
    def __init__(self, store: Store, config: Config, *, servers: str, name: str, access: KafkaAccess) -> None:
        self.ready = False
        self._servers, self._name, self._access = servers, name, access
        self._pipeline = Pipeline(store, config)
        self._feed: _Feed | None = None
        self._outage = ""
        self._events: list[EventT[bytes]] = []

    def step(self, wait_seconds: float = 0) -> bool:
        """Check the records at hand, after waiting for some. Returns whether there were any."""
        feed = self._running()
        self.ready = feed.joined
        if not self._events:
            with suppress(queue.Empty):
                self._events.append(feed.events.get(timeout=wait_seconds))
                if feed.events.qsize() < BATCH_RECORDS:
                    time.sleep(wait_seconds)  # Each batch costs requests to the servers, so let this one fill.
                while len(self._events) < BATCH_RECORDS:
                    self._events.append(feed.events.get_nowait())
        events = self._events
        if self._pipeline.process(_batches(events)) and events:
            feed.checked.put(events)
            self._events = []
        return bool(events)

    def _running(self) -> _Feed:
        if self._feed is None:
            self._pipeline.restore()
            self._feed = _Feed(self._servers, self._name, self._access)
            self._feed.start()
        elif not self._feed.is_alive():
            failure, self._feed, self._events = self._feed.failure, None, []
            self._outage = f"the detector's stream from Kafka at {self._servers} has stopped ({failure!r})."
        if self._feed is None or (self._outage and not self._feed.joined):
            raise Unavailable(self._outage)
        self._outage = ""
        return self._feed

    def close(self) -> None:
        try:
            self._pipeline.close()
        finally:
            if self._feed:
                self._feed.stopping = True
                self._feed.join(_STOP_SECONDS + 1)


def _batches(events: list[EventT[bytes]]) -> list[Fetched]:
    # After a rebalance, Faust delivers again what was not yet committed.
    shards: dict[int, dict[int, bytes]] = {}
    for event in events:
        shards.setdefault(event.message.partition, {})[event.message.offset] = event.message.value or b""
    return [Fetched(shard, sorted(records.items()), max(records) + 1) for shard, records in shards.items()]
