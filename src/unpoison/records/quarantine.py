"""The notes by which the replayer tells agents of quarantines. Where a note is missing, the effect waits."""

import msgspec

from unpoison.history.store import Store

_NOTE = "quarantine/v1"
_NONE, _SOME = b"none", b"some"


def all_clear(store: Store) -> bool:
    """Whether the board says that no quarantine stands."""
    return store.view.posted(_NOTE) == _NONE


def post_all_clear(store: Store, clear: bool) -> None:
    store.view.post(_NOTE, _NONE if clear else _SOME)


def _ruling_name(request: str) -> str:
    return f"gates/v1/{request.encode().hex()[:200]}"


def ruling_on(store: Store, request: str) -> list[str] | None:
    """The findings that hold a gate request: none if its effect may run, and None until the replayer has looked."""
    note = store.view.posted(_ruling_name(request))
    return None if note is None else msgspec.json.decode(note, type=list[str])


def post_ruling(store: Store, request: str, findings: list[str] | None) -> None:
    store.view.post(_ruling_name(request), None if findings is None else msgspec.json.encode(findings))
