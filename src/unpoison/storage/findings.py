"""The findings topic, and how far the embedded detector has got."""

import logging
from collections.abc import Sequence

import msgspec

from unpoison.core.errors import Unavailable
from unpoison.core.findings import Finding
from unpoison.core.routing import Cut
from unpoison.storage.history.records import fetch
from unpoison.storage.store import Store

_CHECKED = "detector/checked/v1"
_POLL_SECONDS = 0.01
_decode = msgspec.json.Decoder(Finding).decode

logger = logging.getLogger(__name__)


def publish_findings(store: Store, findings: Sequence[Finding]) -> None:
    store.log.append("findings", [(0, finding.id, msgspec.json.encode(finding)) for finding in findings])


def post_checked(store: Store, cut: Cut) -> None:
    """Say that every finding below `cut` is published."""
    store.view.post(_CHECKED, msgspec.json.encode(cut))


def read_findings(store: Store) -> list[Finding]:
    """Each finding once, oldest first. Embedded, this first waits until all that is in the log has been checked."""
    if store.drive is not None:
        _wait_until_checked(store, store.log.ends("actions"))
    findings: dict[str, Finding] = {}
    skipped = []
    for batch in fetch(store, "findings", 0, store.log.starts("findings")[0], store.log.ends("findings")[0]):
        for offset, record in batch.records:
            if finding := _parse(record):
                findings.setdefault(finding.id, finding)
            else:
                skipped.append(offset)
    if skipped:
        logger.warning(
            "skipped %d record(s) of the findings topic that are not version 1 findings, the first at offset %d.",
            len(skipped),
            skipped[0],
        )
    return list(findings.values())


def _parse(record: bytes) -> Finding | None:
    try:
        finding = _decode(record)
    except (ValueError, RecursionError):
        return None
    return finding if finding.v == 1 else None


def _wait_until_checked(store: Store, cut: Cut) -> None:
    clock = store.clock
    last, moved = None, clock.ticks()
    while True:
        note = store.view.posted(_CHECKED)
        checked = msgspec.json.decode(note, type=Cut) if note else (0,) * len(cut)
        if not (behind := sum(max(end - position, 0) for position, end in zip(checked, cut, strict=True))):
            return
        if behind != last:
            last, moved = behind, clock.ticks()
        elif clock.ticks() - moved > store.timeout_seconds:
            raise Unavailable(
                f"the detector has stood still for {store.timeout_seconds:g} s, with {behind:,} records unchecked. "
                "It runs in one of the processes that share this folder: check that none is suspended."
            )
        clock.sleep(_POLL_SECONDS)
