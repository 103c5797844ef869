"""The fields and types of a tool's output against that tool's history."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from unpoison_detector.checks import Suspicion, clip
from unpoison_detector.checks.subject import Subject
from unpoison_detector.checks.windows import WARM_UP, Windows

_WINDOW = 64
_MAX_TOOLS = 256
_MAX_BYTES = 8192

Shape = list[tuple[str, str, str]]
_decode = msgspec.msgpack.Decoder(Shape).decode


class _Usual:
    """In how many results each path was, with which types, and with which sets of fields."""

    def __init__(self, samples: Iterable[bytes]) -> None:
        self.known = Counter(samples)
        self.types: dict[str, Counter[str]] = defaultdict(Counter)
        self.fields: dict[str, Counter[frozenset[str]]] = defaultdict(Counter)
        for sample, count in self.known.items():
            shape = _decode(sample)
            for parent, name, kind in shape:
                self.types[parent + name][kind] += count
            for path, names in _fields(shape).items():
                self.fields[path][frozenset(names)] += count

    def breach(self, shape: Shape) -> str | None:
        for parent, name, kind in shape:
            seen = self.types.get(parent + name)
            # Free text may happen to read as JSON.
            if seen and kind not in seen and seen.total() >= WARM_UP and (parent or "text" not in seen):
                return f"{kind} at {parent}{name}, where its recent results have {' or '.join(sorted(seen))}"
        for path, names in _fields(shape).items():
            if (sets := self.fields.get(path)) and (count := sets.total()) >= WARM_UP:
                if missing := frozenset.intersection(*sets) - names:
                    return f"no {path}{min(missing)}, which its last {count} results with that object all had"
                # An object whose fields vary may be a map, or have optional ones.
                if len(sets) == 1 and (new := names.difference(*sets)):
                    return (
                        f"a new field {path}{min(new)}; its last {count} results with that object had the same fields"
                    )
        return None


def _fields(shape: Shape) -> dict[str, set[str]]:
    fields: dict[str, set[str]] = {parent + name: set() for parent, name, kind in shape if kind == "an object"}
    for parent, name, _ in shape:
        if name != "[]" and parent in fields:
            fields[parent].add(name)
    return fields


class Shapes:
    def __init__(self) -> None:
        self.windows: Windows[bytes] = Windows(size=_WINDOW, fields=_MAX_TOOLS)

    def check(self, subject: Subject) -> Suspicion | None:
        if subject.tool is None or subject.failed or not (window := self.windows.warm.get((subject.tool, ""))):
            return None
        if not subject.shape or _encoded(subject) in window.samples:
            return None
        # A summary that has aged may lack a shape learned since, so only a fresh one may accuse.
        shape = sorted(subject.shape)
        if window.fit and not window.fit.breach(shape):
            return None
        if not window.fit or window.fit.known != Counter(window.samples):
            window.fit = _Usual(window.samples)
        breach = window.fit.breach(shape)
        return Suspicion(0.6, f"{subject.tool} returned {clip(breach, 400)}") if breach else None

    def learn(self, subject: Subject) -> None:
        if subject.tool is not None and subject.shape and not subject.failed and (encoded := _encoded(subject)):
            self.windows.learn((subject.tool, ""), subject.origin, [encoded])


def _encoded(subject: Subject) -> bytes | None:
    try:
        encoded = msgspec.msgpack.encode(sorted(subject.shape))
    except UnicodeEncodeError:
        return None
    return encoded if len(encoded) <= _MAX_BYTES else None
