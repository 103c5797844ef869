"""How a redone step is tied to its recovery and its original."""

import hashlib

import msgspec

REDO_GROUP = "$redone-"


def _digest(*names: str) -> str:
    return hashlib.sha256(msgspec.json.encode(names)).hexdigest()[:24]


def redo_group(recovery: str) -> str:
    """Every step redone for a recovery is `part_of` this id, which no action has. An undo holds them all out by it."""
    return REDO_GROUP + _digest(recovery)


def redo_id(recovery: str, partition: str, original: str) -> str:
    """Always the same, so that the log itself is the record of progress, and a second try is a duplicate."""
    return f"redo-{_digest(recovery, partition, original)}"
