"""An action, taken apart once for all the checks."""

import math
import re
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from unpoison.core.action import Action
from unpoison_detector.checks import Source, clip, content, is_error, tool_of

_MAX_VALUES = 100_000
_MAX_PATH = 200
_HUGE = 1e300
_MIN_PROSE = 20
_NUMBERS = frozenset((float, int, type(None)))
"""JavaScript writes NaN as null."""
_ANY = ".*"
_ID = re.compile(r"\d{4}")
_TEXTS = ("text", "content", "page_content")
_EMBEDDING = re.compile(r"(?<![a-z])(?:(embed(?:dings?)?)|vec(?:tors?)?)(?![a-z])", re.IGNORECASE)
_TYPES = {dict: "an object", list: "a list", float: "a number", int: "a number", bool: "a boolean", type(None): "null"}


class Held(NamedTuple):
    """A vector, or bytes that may be an adapter."""

    collection: str
    path: str
    value: Any
    text: str | None


class Subject:
    def __init__(self, action: Action, shard: int, offset: int) -> None:
        self.action = action
        self.source = Source(action.id, action.partition, clip(action.agent, 1024), shard, offset)
        self.origin = self.source.origin
        self.tool = None if (tool := tool_of(action)) is None else clip(tool)
        self.message = _message(action)
        self.content = content(action.output)
        self.failed = is_error(self.content)
        self.numbers: dict[str, list[float]] = {}
        """Of the output, by path. The items of a list share one."""
        self.shape: set[tuple[str, str, str]] = set()
        """For each value of the output: the path of its container, its name there, and its type."""
        self.objects: set[tuple[str, tuple[str, ...]]] = set()
        """The path and the fields of each object of the output."""
        self.vectors: list[Held] = []
        self.blobs: list[Held] = []
        self.prose: dict[str, list[str]] = {}
        """What the ops write, by key."""

    def survey(self) -> None:
        action = self.action
        if self.content is not None:
            name = clip(action.name or "output")
            self._walk(self.content, "output", name, name, None)
        if self.message is None:
            for op in action.ops:
                if type(op.value) in (str, dict, list, bytes):
                    key = clip(op.key)
                    self._walk(op.value, f"key {key}", key, key.partition("/")[0], key)

    def _walk(self, root: Any, label: str, called: str, collection: str, key: str | None) -> None:
        pending: list[tuple[str, str, Any, Any]] = [("", label, root, None)]
        for parent, name, value, owner in pending:
            kind = type(value)
            if key is None:
                self.shape.add((parent, name, _TYPES.get(kind, "text")))
            if kind is str:
                if key is not None and len(value) >= _MIN_PROSE and value.count(" ", 0, 2000) > 2:
                    self.prose.setdefault(key, []).append(value)
                continue
            if len(path := parent + name) > _MAX_PATH:
                path = clip(path, _MAX_PATH)
            room = max(_MAX_VALUES - len(pending), 0)
            if kind is float or kind is int:
                if key is None:
                    self.numbers.setdefault(path, []).append(
                        value if kind is float and abs(value) < _HUGE else real(value)
                    )
            elif kind is dict:
                names = [_field(inner[:_MAX_PATH]) for inner in islice(value, room)]
                pending += [(path, inner, item, value) for inner, item in zip(names, value.values(), strict=False)]
                if key is None:
                    self.objects.add((path, tuple(sorted(set(names) - {_ANY}))))
            elif kind is bytes:
                self.blobs.append(Held(_model(owner) or collection, path, value, self._text(owner)))
            elif kind is list:
                if vectors := _vectors(value, name if parent else called):
                    texts = [self._text(owner)] if vectors[0] is value else self._texts(owner, len(vectors))
                    group = _model(owner) or (f"{collection}{name}" if parent else collection)
                    self.vectors += [Held(group, path, *pair) for pair in zip(vectors, texts, strict=True)]
                else:
                    pending += [(path, "[]", item, None) for item in value[:room]]

    def _text(self, owner: Any) -> str | None:
        given = self.action.input
        beside = [holder.get(name) for holder in (owner, given) if type(holder) is dict for name in _TEXTS]
        return next((text for text in (*beside, given) if type(text) is str), None)

    def _texts(self, owner: Any, count: int) -> list[str | None]:
        given = self.action.input
        for texts in (*(holder.get("texts") for holder in (owner, given) if type(holder) is dict), given):
            if type(texts) is list and len(texts) == count:
                return [text if type(text) is str else None for text in texts]
        return [None] * count


def real(value: float) -> float:
    """Integers may be too large for a float, and differences between huge floats overflow."""
    if -_HUGE <= value <= _HUGE or (type(value) is float and not math.isfinite(value)):
        return float(value)
    return _HUGE if value > 0 else -_HUGE


@lru_cache(4096)
def _field(name: str) -> str:
    """Names with an id or a date in them are the keys of a map, and share one path."""
    return _ANY if _ID.search(name) and _least_width(name) is None else "." + name


def _model(owner: Any) -> str | None:
    return clip(owner["model"]) if owner and type(owner.get("model")) is str else None


@lru_cache(4096)
def _least_width(name: str) -> int | None:
    """A short `vector` is more likely a direction than an embedding."""
    return None if (match := _EMBEDDING.search(name)) is None else 1 if match[1] else 8


def _vectors(value: list[Any], name: str) -> list[list[Any]]:
    if not value or (least := _least_width(name)) is None:
        return []
    rows = value if type(value[0]) is list else [value]
    fit = all(type(row) is list and len(row) >= least and _NUMBERS.issuperset(map(type, row)) for row in rows)
    # `embedding_ids` holds no embedding.
    return rows if fit and not name.lower().endswith(("ids", "shape", "dims")) else []


def _message(action: Action) -> dict[str, Any] | None:
    """The chat message that this action stands for."""
    if len(action.ops) == 1 and (op := action.ops[0]).key == "messages" and op.op == "append":
        return op.value if type(op.value) is dict and op.value.get("role") == action.agent else None
    return None
