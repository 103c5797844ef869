"""The finding: a claim that an action is poison, with the reason."""

import hashlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct


class Finding(Struct, kw_only=True, frozen=True):
    v: int = 1
    id: str
    """See `finding_id`."""
    action: str
    partition: str
    agent: str
    check: str
    score: Annotated[float, Meta(ge=0, le=1)]
    reason: str
    shard: int
    offset: int


def finding_id(partition: str, action: str, check: str) -> str:
    """The same whenever one check flags one action, so that a finding published twice counts once."""
    return "f-" + hashlib.sha256(msgspec.json.encode((partition, action, check))).hexdigest()[:20]
