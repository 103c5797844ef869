"""The fields and types of a tool's output against that tool's history."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from unpoison_detector.checks import Suspicion, clip
from unpoison_detector.checks.subject import Subject
from unpoison_detector.checks.windows import WARM_UP, Windows

_WINDOW = 80
_MAX_TOOLS = 256
_MAX_BYTES = 8192
_EARLY_RESULTS = 3
_PACKED = b"z"
_JSON_OPENING = re.compile(r'\s*(\[\s*)*\{\s*"')

Shape = tuple[list[tuple[str, str, str]], list[tuple[str, tuple[str, ...]]]]
_decoder = msgspec.msgpack.Decoder(Shape)


class _Usual:
    """In how many results each path was, with which types, and with which sets of fields."""

    def __init__(self, samples: Iterable[bytes]) -> None:
        self.types: dict[str, Counter[str]] = defaultdict(Counter)
        self.fields: dict[str, set[frozenset[str]]] = defaultdict(set)
        for sample, count in Counter(samples).items():
            self.add(_decode(sample), count)

    def add(self, shape: Shape, count: int) -> None:
        values, objects = shape
        for parent, name, kind in values:
            self.types[parent + name][kind] += count
        for path, names in objects:
            self.fields[path].add(frozenset(names))

    def garbling(self, subject: Subject) -> str | None:
        """What is wrong even after a few results, because a tool's own variety hardly ever looks like it."""
        for path in sorted(subject.quoted):
            if (seen := self.types.get(path)) and seen["a number"] >= _EARLY_RESULTS and "text" not in seen:
                return f"text at {path}, where its recent results have a number"
        seen, text = self.types["output"], subject.content
        if type(text) is str and seen.total() >= _EARLY_RESULTS and "text" not in seen and _JSON_OPENING.match(text):
            return "JSON that is broken or cut short, where its recent results are whole"
        return None

    def breach(self, shape: Shape) -> str | None:
        values, objects = shape
        for parent, name, kind in values:
            seen = self.types.get(parent + name)
            # Free text may happen to read as JSON.
            if seen and kind not in seen and seen.total() >= WARM_UP and (parent or "text" not in seen):
                return f"{kind} at {parent}{name}, where its recent results have {' or '.join(sorted(seen))}"
        for path, names in objects:
            if (sets := self.fields.get(path)) and (count := self.types[path]["an object"]) >= WARM_UP:
                if missing := frozenset.intersection(*sets) - set(names):
                    return f"no {path}{min(missing)}, which its last {count} results with that object all had"
                # An object whose fields vary may be a map, or have optional ones.
                if len(sets) == 1 and (new := set(names).difference(*sets)):
                    return (
                        f"a new field {path}{min(new)}; its last {count} results with that object had the same fields"
                    )
        return None


class Shapes:
    def __init__(self) -> None:
        self.windows: Windows[bytes] = Windows(size=_WINDOW, fields=_MAX_TOOLS, rare=_rare)

    def check(self, subject: Subject) -> Suspicion | None:
        if subject.tool is None or subject.failed or not (window := self.windows.get((subject.tool, ""))):
            return None
        if window.count < _EARLY_RESULTS or _encoded(subject) in window.samples:
            return None
        window.fit = window.fit or _Usual(window.samples)
        breach = window.fit.garbling(subject) or window.fit.breach(_shape(subject))
        return Suspicion(0.6, f"{subject.tool} returned {clip(breach, 400)}") if breach else None

    def learn(self, subject: Subject) -> None:
        if subject.tool is not None and not subject.failed and (encoded := _encoded(subject)):
            self.windows.learn((subject.tool, ""), subject.origin, [encoded])

    def vouch(self, subject: Subject) -> None:
        if subject.tool is not None and (encoded := _encoded(subject)):
            self.windows.vouch((subject.tool, ""), subject.origin, [encoded])


def _rare(samples: list[bytes], old: int) -> list[int]:
    """The old shapes without which their like would be flagged."""
    recent = set(samples[old:])
    leaving = {sample: index for index, sample in enumerate(samples[:old]) if sample not in recent}
    usual, stay = _Usual(samples[old:] if leaving else ()), []
    for sample, index in reversed(leaving.items()):
        if usual.breach(shape := _decode(sample)):
            usual.add(shape, 1)
            stay.append(index)
    return stay


def _decode(sample: bytes) -> Shape:
    return _decoder.decode(zlib.decompress(sample[1:]) if sample.startswith(_PACKED) else sample)


def _shape(subject: Subject) -> Shape:
    return sorted(subject.shape), sorted(subject.objects)


def _encoded(subject: Subject) -> bytes | None:
    try:
        encoded = msgspec.msgpack.encode(_shape(subject))
    except UnicodeEncodeError:
        return None
    if len(encoded) > _MAX_BYTES:
        encoded = _PACKED + zlib.compress(encoded, 1)
    return encoded if len(encoded) <= _MAX_BYTES else None
