"""The records of a saga, and what they prove. They share one partition, so the log puts them in one order.

A saga's id is the hash of a token that only its opener has. The first record that reveals the token, a close or an
abort, decides for good. Until then the saga lasts as long as its latest lease.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Struct

from unpoison.core.action import Action, Op
from unpoison.core.own_partitions import OWN
from unpoison.core.verdicts import Entry

SAGAS = OWN + "sagas"
"""The key `<id>` is set while a saga is open, and `<id>?` while somebody waits to hear how it ended."""
ASKED = "?"

SagaEventName = Literal["open", "renew", "close", "abort", "ask", "withdraw", "clear"]
_ID = re.compile(r"saga-[0-9a-f]{64}")


class SagaEvent(Struct, kw_only=True, omit_defaults=True):
    v: Literal[1]
    event: SagaEventName
    until: float = 0
    token: str = ""


class Hint(Struct):
    """Tells the replayer when to look. Any agent can write one, so nothing is decided by it."""

    v: Literal[1]
    until: float


class Ending(Struct, kw_only=True):
    """The replayer's word on how a saga ended. Agents can read it, and cannot write it."""

    v: int = 1
    recovery: str | None = None
    """What holds it out. None if it stands."""
    reason: str = ""
    effects: list[tuple[str, str]] = []
    """The key and the intent of each effect that went with it."""


@dataclass(frozen=True)
class SagaState:
    opening: Entry
    revealed: SagaEventName | None
    until: float

    def may_be_taken_back(self, now: float) -> bool:
        return self.revealed == "abort" or (self.revealed is None and self.until < now)


def saga_id(token: str) -> str:
    return f"saga-{hashlib.sha256(token.encode()).hexdigest()}"


def is_saga(identity: str) -> bool:
    return _ID.fullmatch(identity) is not None


def until_of(hint: bytes) -> float:
    try:
        return msgspec.json.decode(hint, type=Hint).until
    except msgspec.ValidationError:
        return 0


def event_action(saga: str, identity: str, agent: str, event: SagaEvent) -> Action:
    """A renewal and a close are part of the saga, and so come too late once it is taken back. A question never does."""
    name = event.event
    key = saga + ASKED if name in ("abort", "ask", "withdraw") else saga
    return Action(
        v=1,
        id=identity,
        partition=SAGAS,
        agent=agent,
        kind="saga",
        part_of=saga if name in ("renew", "close") else None,
        input=event,
        ops=(Op("delete", key) if name in ("close", "withdraw", "clear") else Op("set", key, Hint(1, event.until)),),
    )


def state_of(saga: str, entries: Iterable[Entry]) -> SagaState | None:
    """From the accepted actions that wrote a saga's keys, in log order. None if it was never opened."""
    opening, revealed, until = None, None, 0.0
    for entry in entries:
        try:
            event = msgspec.convert(entry.action.input, SagaEvent)
        except msgspec.ValidationError:
            continue
        if event.event == "open" and entry.action.id == saga:
            opening = entry
        if event.event in ("open", "renew"):
            until = max(until, event.until)
        elif event.event in ("close", "abort") and revealed is None and saga_id(event.token) == saga:
            revealed = event.event
    return SagaState(opening, revealed, until) if opening and is_saga(saga) else None
