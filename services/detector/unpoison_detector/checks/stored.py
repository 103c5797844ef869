"""Finds the vectors in an action, by their names or their looks, with the collection and the text of each."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

from unpoison.core.action import Op
from unpoison_detector.checks import clip, real

_NUMBERS = frozenset((float, int, type(None)))
"""JavaScript writes NaN as null."""
_EMBEDDING = re.compile(r"(?<![a-z])(?:(embed(?:dings?)?)|embs?|vec(?:tors?)?)(?![a-z])", re.IGNORECASE)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_STEM = re.compile(r"[^/:]*(?=[/:])|[^\W\d_]{3,}(?=[-_.# ]?\d)")
_TEXTS = ("text", "content", "page_content", "document", "chunk")
_WRAPPED = (".values", ".float", ".dense")
_LEAST_UNNAMED = 32


class Held(NamedTuple):
    """A vector, or bytes that may be an adapter."""

    collection: str
    path: str
    value: Any
    text: str | None
    sure: bool = True
    """If not, it is a vector only where its collection already has some."""


@lru_cache(4096)
def least_width(name: str) -> int | None:
    """None unless the name is one for a vector. A short `vector` is more likely a direction than an embedding."""
    match = _EMBEDDING.search(_HUMP.sub("_", name))
    # `embedding_ids` holds no embedding.
    if match is None or name.lower().endswith(("ids", "shape", "dims")):
        return None
    return 1 if match[1] else 8


class Holder:
    """An action's output, or the value of one of its ops. `called` is the tool or the key, and `given` the input."""

    __slots__ = ("called", "given", "op", "root")

    def __init__(self, root: Any, called: str, given: Any, op: Op | None) -> None:
        self.root, self.called, self.given, self.op = root, called, given, op

    def blob(self, value: bytes, path: str, owner: Any) -> Held:
        return Held(self._model(owner) or self._group(""), path, value, self._text(path, owner))

    def vectors(self, value: list[Any], path: str, field: str, owner: Any) -> list[Held]:
        """`field` is the last part of the path, and empty at the root."""
        if value and type(value[0]) in (str, dict):
            return []
        least = least_width(field or self.called)
        # With `indices` it is a sparse vector, which has no one width.
        if least is None and field in _WRAPPED and "indices" not in owner:
            least = least_width(self.called if owner is self.root else path.removesuffix(field).rpartition(".")[2])
        rows = value if value and type(value[0]) is list else [value]
        for row in rows:
            if type(row) is not list or (len(row) < (least or _LEAST_UNNAMED) and (row or not least)):
                return []
            if not _NUMBERS.issuperset(map(type, row)):
                return []
        collection = self._model(owner) or self._group(field)
        texts = self._texts(owner, len(rows)) if rows is value else [self._text(path, owner)]
        return [
            Held(collection, path, row, text, bool(row) if least else _looks_embedded(row))
            for row, text in zip(rows, texts, strict=True)
            # With no text, an empty list is no failed embedding: it may be a search that found nothing.
            if row or text
        ]

    def _model(self, owner: Any) -> str | None:
        named = (holder.get("model") for holder in (owner, self.root) if type(holder) is dict)
        return next((clip(name) for name in named if type(name) is str), None)

    def _group(self, field: str) -> str:
        called = self.called
        if self.op is None:
            return called + field
        if (stem := _STEM.match(called)) is None:
            # Keys such as `alice` and `refund-policy` each hold one record of the same kind.
            return ("*" if field and self.op.op == "set" else called) + field
        last = called.replace(":", "/").rpartition("/")[2]
        kind = f"/{last}" if least_width(last) and not any(map(str.isdigit, last)) else ""
        return stem[0] + (field or kind)

    def _text(self, path: str, owner: Any) -> str | None:
        near = (owner, owner.get("metadata"), owner.get("payload")) if owner else ()
        beside = [holder.get(name) for holder in near if type(holder) is dict for name in _TEXTS]
        given = self.given
        asked = [given.get(name) for name in (*_TEXTS, "input", "prompt")] if type(given) is dict else [given]
        if "[]" in path:
            # The items of a list are hits of a search, not embeddings of the input, unless they say which input.
            index = owner.get("index") if owner and len(owner.keys() - {"object"}) == 2 else None
            lists = [one if type(one) is list else [one] for one in asked]
            asked = [one[index] for one in lists if type(index) is int and 0 <= index < len(one)]
        return next((text for text in (*beside, *asked) if type(text) is str), None)

    def _texts(self, owner: Any, count: int) -> list[str | None]:
        holders = [holder for holder in (owner, self.given) if type(holder) is dict]
        for texts in (*(one.get(name) for one in holders for name in ("texts", "documents", "input")), self.given):
            if type(texts) is list and len(texts) == count:
                return [text if type(text) is str else None for text in texts]
        return [None] * count


def _looks_embedded(row: list[Any]) -> bool:
    """Most models give a length of 1, with both signs. Other data hardly ever has that."""
    return None not in row and min(row) < 0 < max(row) and abs(math.hypot(*map(real, row)) - 1) < 1e-3
