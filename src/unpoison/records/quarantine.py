"""The notes by which the replayer tells agents of quarantines. Where a note is missing, the effect waits."""

import msgspec

from unpoison.history.store import Store
from unpoison.storage.board import notes

_NONE, _SOME = b"none", b"some"


def all_clear(store: Store) -> bool:
    """Whether the board says that no quarantine stands."""
    return store.board.posted(notes.QUARANTINE) == _NONE


def post_all_clear(store: Store, clear: bool) -> None:
    store.board.post(notes.QUARANTINE, _NONE if clear else _SOME)


def ruling_on(store: Store, request: str) -> list[str] | None:
    """The findings that hold a gate request: none if its effect may run, and None until the replayer has looked."""
    note = store.board.posted(notes.gate_ruling(request))
    return None if note is None else msgspec.json.decode(note, type=list[str])


def post_ruling(store: Store, request: str, findings: list[str] | None) -> None:
    store.board.post(notes.gate_ruling(request), None if findings is None else msgspec.json.encode(findings))
