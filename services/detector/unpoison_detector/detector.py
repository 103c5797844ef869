"""The embedded detector: reads the log itself, with no Faust."""

from unpoison.core.layout import Positions
from unpoison.history.store import Store
from unpoison.records.findings import post_checked
from unpoison.storage.log import Fetched
from unpoison_detector.config import Config
from unpoison_detector.pipeline import BATCH_RECORDS, Pipeline

_BUSY_RECORDS = 500


class Detector:
    def __init__(self, store: Store, config: Config) -> None:
        self.ready = False
        self._store, self._pipeline = store, Pipeline(store, config, model=False)
        self._group, self._reader = store.log.group("detector", "actions"), store.log.reader("actions")
        self._reading = False
        self._batches: list[Fetched] = []
        self._posted: Positions | None = None

    def step(self, wait_seconds: float = 0) -> bool:
        """Check the records at hand. Returns whether there were any."""
        # Embedded, one process owns all shards, and keeps them until it ends.
        count = self._work() if self._group.shards() else 0
        self.ready = True
        # Waiting lets records gather: a batch costs the agents, who share the interpreter, less than many small ones.
        if wait_seconds and count < _BUSY_RECORDS:
            self._store.clock.sleep(wait_seconds)
        return count > 0

    def _work(self) -> int:
        pipeline = self._pipeline
        if not self._reading:
            pipeline.restore()
            for shard, position in pipeline.positions.items():
                self._reader.seek(shard, position)
            self._reading = True
        batches = self._batches = self._batches or self._reader.poll(0, BATCH_RECORDS)
        for batch in batches:
            if batch.trimmed:
                batch.position = self._store.log.starts("actions")[batch.shard]
                self._reader.seek(batch.shard, batch.position)
        if pipeline.process(batches):
            self._batches = []
        if (positions := tuple(pipeline.positions.values())) != self._posted:
            post_checked(self._store, positions)
            self._posted = positions
        return sum(len(batch.records) or 1 for batch in batches)

    def close(self) -> None:
        try:
            self._pipeline.close()
        finally:
            self._reader.close()
            self._group.close()
