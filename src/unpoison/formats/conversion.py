"""What every format has in common."""

import hashlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec

from unpoison.formats.documents import Document, Unreadable

_MAX_NOTICES = 100


class Notices:
    """Gives each warning once, with the line where it first applies."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._given: set[str] = set()

    def once(self, line: int, message: str) -> None:
        if message not in self._given and len(self._given) < _MAX_NOTICES:
            self._given.add(message)
            self._warn(f"line {line}: {message}")

    def unknown_fields(self, line: int, fields: dict[str, Any], known: Collection[str], of: str = "") -> None:
        for name in fields:
            if name not in known:
                self.once(line, f"the unknown field {name!r:.80}{of} is ignored")


def fingerprint(value: Any) -> str:
    """A name for content that has none. It ends up in ids, so it must never change."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


Converter = Callable[[Document, Notices], Iterator[dict[str, Any] | Unreadable]]
"""Turns one object of a file into actions."""
