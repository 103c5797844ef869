"""Requests for a person's approval. Agents keep them in state; only the replayer can post an answer."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from unpoison.client import producer
from unpoison.client.reader import read_prefix
from unpoison.core.action import Action, Op
from unpoison.core.own_partitions import APPROVALS
from unpoison.core.plans import Change
from unpoison.history.store import Store
from unpoison.records import quarantine
from unpoison.storage.board import notes


class Request(Struct, kw_only=True):
    v: Literal[1] = 1
    id: str
    kind: Literal["step", "effect"]
    agent: str
    name: str | None
    until: float
    changes: list[Change] = []
    key: str | None = None
    input: Any = None
    reversible: bool = True
    gate: bool = False
    """It asks no person, but the replayer: does this effect depend on a quarantined action?"""


class Answer(Struct, kw_only=True):
    v: int = 1
    approved: bool
    by: str
    why: str
    time: float


def answer_name(request: str) -> str:
    """Of the object that keeps an answer."""
    return f"answers/{request.encode().hex()[:200]}"


def answer_to(store: Store, request: str) -> Answer | None:
    note = store.board.posted(notes.answer(request))
    return msgspec.json.decode(note, type=Answer) if note else None


def requests(store: Store) -> list[Request]:
    """All that are not withdrawn yet, the most urgent first."""
    found = []
    for key, data in read_prefix(store, APPROVALS, "")[1].items():
        try:
            found.append(msgspec.structs.replace(msgspec.json.decode(data, type=Request), id=key))
        except msgspec.ValidationError:
            continue
    return sorted(found, key=lambda request: request.until)


def waiting(store: Store) -> list[Request]:
    store.catch_up()
    return [
        request
        for request in requests(store)
        if request.until > store.clock.now()
        and not answer_to(store, request.id)
        and not (request.gate and quarantine.ruling_on(store, request.id) == [])
    ]


def held_by(store: Store, request: Request) -> list[str]:
    """The quarantined findings that a request is known to wait for."""
    return (quarantine.ruling_on(store, request.id) or []) if request.gate else []


def withdraw(store: Store, request: Request) -> None:
    identity, ops = store.clock.secret()[:20], (Op("delete", request.id),)
    producer.publish(
        store, Action(v=1, id=identity, partition=APPROVALS, agent=request.agent, kind="approval", ops=ops)
    )
