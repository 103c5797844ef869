"""Takes records from either driver to durable findings, and keeps the checkpoint."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from unpoison.core.decoding import decode_accepted
from unpoison.core.errors import Corrupt, HistoryGap, Unavailable
from unpoison.core.findings import Finding, finding_id
from unpoison.core.values import from_plain
from unpoison.storage import blobs
from unpoison.storage.findings import publish_findings
from unpoison.storage.history.archive import Segment
from unpoison.storage.history.lineage import ViewLineage
from unpoison.storage.history.records import Records
from unpoison.storage.log import Fetched
from unpoison.storage.store import Store
from unpoison_detector import checkpoint
from unpoison_detector.checks import Suspicion, clip
from unpoison_detector.config import Config
from unpoison_detector.examiner import FAILED, Examiner

BATCH_RECORDS = 2000
_CHECKPOINT_SECONDS = 5
_JOURNAL_SECONDS = 2

logger = logging.getLogger(__name__)


class Inspector:
    def __init__(self, store: Store, config: Config) -> None:
        self.positions = dict.fromkeys(range(store.layout.shards), 0)
        self._store, self._examiner = store, Examiner(config.checks)
        self._unpublished: list[Finding] = []
        self._saved, self._saved_at = dict(self.positions), store.clock.ticks()

    def restore(self) -> None:
        """Take over what this detector's past runs, and other detectors, have stored."""
        stored = checkpoint.load(self._store)
        self._examiner.baselines.adopt(stored.numbers)
        for shard, position in stored.positions.items():
            self.positions[shard] = max(self.positions[shard], position)
            self._saved[shard] = max(self._saved[shard], position)

    def inspect(self, batches: Sequence[Fetched]) -> bool:
        """Check up to the end of each batch. Returns whether that is done and durable; if not, call again with the same.

        Records before a batch that nobody has checked are read from history first.
        """
        if not all(map(self._continues, batches)):
            self.restore()
        segments = {batch.shard: self._next(batch) for batch in batches if self.positions[batch.shard] < batch.position}
        # Shards have no common order, and baselines are shared. Taking them in step is nearest to how they were written.
        ordered = sorted(
            ((number + 1) / len(segment.records), shard, offset, record)
            for shard, segment in segments.items()
            for number, (offset, record) in enumerate(segment.records)
        )
        skipped = {shard: segment.skipped() for shard, segment in segments.items()}
        for _, shard, offset, record in ordered:
            if offset not in skipped[shard]:
                self._examine(shard, offset, record)
            self.positions[shard] = offset + 1
        self.positions |= {shard: segment.end for shard, segment in segments.items()}
        if self._unpublished or self._store.clock.ticks() - self._saved_at > _CHECKPOINT_SECONDS:
            self._save()
        return all(self.positions[batch.shard] >= batch.position for batch in batches)

    def _continues(self, batch: Fetched) -> bool:
        """Whether the batch holds every offset from the shard's position on."""
        position = self.positions[batch.shard]
        return sum(offset >= position for offset, _ in batch.records) >= batch.position - position

    def _next(self, batch: Fetched) -> Segment:
        """The journal's verdicts say which records are invalid, duplicates or barriers."""
        store, shard, start, end = self._store, batch.shard, self.positions[batch.shard], batch.position
        if not store.reached(shard, end, _JOURNAL_SECONDS):
            raise Unavailable(f"the detector is waiting for the verdicts of shard {shard}. Check that a journal runs.")
        if self._continues(batch):
            records = [record for record in batch.records if record[0] >= start]
            return Segment(
                start=start, end=end, records=records, verdicts=ViewLineage(store).verdicts(shard, start, end)
            )
        try:
            return next(Records(store).read(shard, start, end))
        except HistoryGap:
            resume = min(max(store.log.starts("actions")[shard], start + 1), end)
            logger.error(
                "shard %d: offsets %d to %d are gone from history, and stay unchecked.", shard, start, resume - 1
            )
            return Segment(start=start, end=resume, records=[], verdicts={})

    def _examine(self, shard: int, offset: int, record: bytes) -> None:
        action = decode_accepted(record)
        try:
            action = blobs.expand(self._store.objects, action)
        except (HistoryGap, Corrupt) as error:
            found = {"blob" + FAILED: Suspicion(0.0, f"this action could not be checked: {error}")}
        else:
            action.output = from_plain(action.output)
            found = self._examiner.examine(action)
        for check, (score, reason) in found.items():
            if check.endswith(FAILED):
                logger.warning("action %r: %r", action.id, reason)
            self._unpublished.append(
                Finding(
                    id=finding_id(action.partition, action.id, check),
                    action=action.id,
                    partition=action.partition,
                    agent=clip(action.agent, 1024),
                    check=check,
                    score=score,
                    reason=reason,
                    shard=shard,
                    offset=offset,
                )
            )

    def _save(self) -> None:
        # Findings first: a crash then publishes one again under the same id, and never loses one.
        if self._unpublished:
            publish_findings(self._store, self._unpublished)
            self._unpublished = []
        if self.positions != self._saved:
            # Two detectors may race here. The loser's positions fall back, which only costs a second look.
            self.restore()
            numbers = self._examiner.baselines.dump()
            checkpoint.save(self._store, checkpoint.Checkpoint(positions=self.positions, numbers=numbers))
        self._saved, self._saved_at = dict(self.positions), self._store.clock.ticks()

    def close(self) -> None:
        # Whatever cannot be stored now is checked again at the next start.
        with suppress(Unavailable):
            self._save()
