"""Publishes each finding once, by reading the topic before writing to it."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from unpoison.core.findings import Finding
from unpoison.history.segments import fetch
from unpoison.history.store import Store
from unpoison.records.findings import parse_finding, publish_findings

_IDS_KEPT = 100_000


class Published(NamedTuple):
    check: str
    shard: int
    offset: int


class Announcer:
    def __init__(self, store: Store) -> None:
        self._store, self._position = store, 0
        self._ids: OrderedDict[str, Published] = OrderedDict()

    def publish(self, findings: Iterable[Finding]) -> None:
        """What a crashed run, another detector or a write that seemed to fail has put there is left out."""
        self._catch_up()
        new: dict[str, Finding] = {}
        for finding in findings:
            if finding.id not in self._ids:
                new.setdefault(finding.id, finding)
        if new:
            publish_findings(self._store, list(new.values()))

    def find(self, identities: Iterable[str]) -> list[Published]:
        """Those of these findings that are among the latest on the topic."""
        self._catch_up()
        return [self._ids[identity] for identity in identities if identity in self._ids]

    def _catch_up(self) -> None:
        log = self._store.log
        end = log.ends("findings")[0]
        start = max(self._position, log.starts("findings")[0], end - _IDS_KEPT)
        for batch in fetch(self._store, "findings", 0, start, end):
            for _, record in batch.records:
                if finding := parse_finding(self._store, record):
                    self._ids[finding.id] = Published(finding.check, finding.shard, finding.offset)
            while len(self._ids) > _IDS_KEPT:
                self._ids.popitem(last=False)
            self._position = batch.position
