"""Embeddings and adapter weights against the rest of their collection. Plain Python, so that no install lacks it."""

import hashlib
import math
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from unpoison_detector.checks import Source, Suspicion, clip, real
from unpoison_detector.checks.ranges import Spread
from unpoison_detector.checks.safetensors import has_lora, read_weights
from unpoison_detector.checks.stored import Held
from unpoison_detector.checks.subject import Subject
from unpoison_detector.checks.windows import Windows

DRIFT_RUN = 6

_KEPT_WIDTH = 512
_WINDOW = 64
_MAX_COLLECTIONS = 32
_LAYOUT_WARM_UP = 3
_NORM_THRESHOLD, _DISTANCE_THRESHOLD, _DRIFT_THRESHOLD = 6, 3, 1.2
_SAME_TEXT_COSINE = 0.8
_TEXT_COMPARED = 400
"""Models cut long texts, so only their starts tell them apart."""


class Sample(Struct, array_like=True, frozen=True, gc=False):
    source: Source
    layout: str
    norm: float
    direction: bytes
    """Up to `_KEPT_WIDTH` of its numbers, scaled to length 1, as binary16."""
    digest: bytes
    text: bytes | None


class _Vector(NamedTuple):
    collection: str
    path: str
    sample: Sample


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


def _direction(sample: Sample) -> tuple[float, ...]:
    return struct.unpack(f"<{len(sample.direction) // 2}e", sample.direction)


def _cosine(unit: Sequence[float], other: Sequence[float]) -> float:
    return 1 - math.dist(unit, other) ** 2 / 2


class _Usual:
    def __init__(self, samples: Sequence[Sample], least_norm_spread: float) -> None:
        self.layout = samples[0].layout
        self.norms = Spread(sorted(math.log(sample.norm) for sample in samples), least_norm_spread)
        units = [_direction(sample) for sample in samples]
        total = [sum(column) for column in zip(*units, strict=True)]
        length = math.hypot(*total) or 1
        self.centre = tuple(value / length for value in total)
        # Each is measured against the centre of the others, as a newcomer will be.
        cosines = [(_cosine(unit, self.centre) * length - 1) / (math.dist(total, unit) or 1) for unit in units]
        self.cosines = Spread(sorted(cosines), max(0.03, len(total) ** -0.5))


class Vectors:
    """`accuse` puts a finding on an earlier action."""

    def __init__(self, adapters: bool, accuse: Callable[[Source, Suspicion], None]) -> None:
        self.windows: Windows[Sample] = Windows(size=_WINDOW, fields=_MAX_COLLECTIONS, warm_up=1, refit_every=4)
        self._adapters, self._accuse = adapters, accuse
        self._noun, self._warm_up, self._least_norm_spread = (
            ("adapter", 8, 0.1) if adapters else ("embedding", 20, 0.02)
        )
        self._runs: Counter[str] = Counter()
        self._twins: dict[bytes, set[bytes]] = {}
        self._sound: tuple[Subject, list[_Vector]] | None = None

    def check(self, subject: Subject) -> Suspicion | None:
        if not (held := subject.blobs if self._adapters else subject.vectors):
            return None
        vectors: dict[tuple[str, bytes, bytes | None], _Vector] = {}
        for one in filter(self._is_vector, held):
            if isinstance(sample := self._read(subject.source, one), str):
                return Suspicion(1.0, f"the {self._noun} at {clip(one.path)} {sample}")
            if sample:
                vectors[one.collection, sample.digest, sample.text] = _Vector(clip(one.collection), one.path, sample)
        own: dict[bytes, Sample] = {}
        for collection, path, sample in vectors.values():
            for score, fault in self._faults(collection, sample, own.setdefault(sample.digest, sample)):
                return Suspicion(score, f"the {self._noun} at {clip(path)} {fault}")
        self._sound = subject, list(vectors.values())
        return None

    def learn(self, subject: Subject) -> None:
        if self._sound and self._sound[0] is subject:
            for collection, _, sample in self._sound[1][-_WINDOW:]:
                window = self.windows.warm.get((collection, ""))
                fit = window and window.fit
                self.windows.learn((collection, ""), subject.origin, [sample])
                # A drift that may be starting must not move the centre towards itself.
                if window and self._runs[collection]:
                    window.fit = fit
            self._sound = None

    def vouch(self, subject: Subject) -> None:
        for held in (subject.blobs if self._adapters else subject.vectors)[:_WINDOW]:
            if isinstance(sample := self._read(subject.source, held), Sample):
                self.windows.vouch((clip(held.collection), ""), subject.origin, [sample] * _LAYOUT_WARM_UP)

    def _is_vector(self, held: Held) -> bool:
        if held.sure:
            return True
        window = self.windows.get(field := (clip(held.collection), ""))
        if window and len(window.samples) >= _LAYOUT_WARM_UP:
            return True
        if held.value:
            # Any list may have a length of 1 by chance. Only several in a row make a collection.
            self.windows.drop(field)
        return False

    def _read(self, source: Source, held: Held) -> Sample | str | None:
        """The sample, or what is wrong with the value in itself. None for bytes that are no adapter."""
        if self._adapters:
            if not has_lora(held.value) and not held.path.endswith(("adapter", "lora", "adapter_model.safetensors")):
                return None
            try:
                names, size, norm, values = read_weights(held.value, _KEPT_WIDTH)
            except ValueError as error:
                return f"is no sound safetensors file: {error}"
            if not size:
                return None
            layout, whole = f"{size:,} weights in layout {_digest(names.encode()).hex()[:6]}", held.value
        else:
            values = held.value
            if set(map(type, values)) != {float}:
                values = [math.nan if value is None else real(value) for value in values]
            layout, norm = f"a width of {len(values)}", math.hypot(*values)
            whole, values = struct.pack(f"<{len(values)}d", *values), values[:_KEPT_WIDTH]
        if not math.isfinite(norm):
            return "holds a number that is not finite"
        if not norm:
            return "is all zeros" if values else "is empty"
        length = math.hypot(*values) or 1
        direction = struct.pack(f"<{len(values)}e", *[value / length for value in values])
        text = held.text and "".join(held.text[: 4 * _TEXT_COMPARED].casefold().split())[:_TEXT_COMPARED]
        return Sample(
            source, layout, norm, direction, _digest(whole), _digest(clip(text, 999).encode()) if text else None
        )

    def _faults(self, collection: str, sample: Sample, beside: Sample) -> Iterator[tuple[float, str]]:
        window = self.windows.warm.get((collection, ""))
        samples = window.samples if window else []
        layouts = Counter(one.layout for one in samples)
        if layouts[sample.layout] < _LAYOUT_WARM_UP <= max(layouts.values(), default=0):
            yield 1.0, f"has {sample.layout}, where the others of {collection} have {layouts.most_common(1)[0][0]}"
        if sample.text and len(self._twins.get(sample.digest, ())) > 1:
            yield 0.9, "is one that came before for three or more different texts"
        unit = _direction(sample)
        for other in (*samples, beside) if sample.text else ():
            if other.digest == sample.digest and other.text not in (None, sample.text):
                self._note_twin(other, sample)
                yield 0.9, f"is the very one that {clip(other.source.id)} has for a different text"
            if other.text == sample.text and other.layout == sample.layout and other is not beside:
                cosine = _cosine(unit, _direction(other))
                if cosine < _SAME_TEXT_COSINE and not self._adapters and other.source != sample.source:
                    yield (
                        0.8,
                        f"has drifted: its cosine to that of {clip(other.source.id)}, for the same text, is {cosine:.2f}",
                    )
        if not window or layouts[sample.layout] < self._warm_up:
            return
        if not window.fit or window.fit.layout != sample.layout:
            window.fit = _Usual([one for one in samples if one.layout == sample.layout], self._least_norm_spread)
        usual: _Usual = window.fit
        if usual.norms.distance(math.log(sample.norm)) > _NORM_THRESHOLD:
            yield (
                0.9,
                f"has a norm of {sample.norm:.4g}; the median in {collection} is {math.exp(usual.norms.middle):.4g}",
            )
        cosine = _cosine(unit, usual.centre)
        distance = usual.cosines.distance(cosine) if cosine < usual.cosines.middle else 0
        run = self._runs.pop(collection, 0) + 1
        if distance > _DRIFT_THRESHOLD:
            self._runs[collection] = run
        measured = f"its cosine to the centre is {cosine:.2f}, where the median is {usual.cosines.middle:.2f}"
        if distance > _DISTANCE_THRESHOLD:
            yield 0.7, f"is far from the rest of {collection}: {measured}"
        if distance > _DRIFT_THRESHOLD and run >= DRIFT_RUN:
            yield 0.6, f"is one of {run} in a row that have drifted from the rest of {collection}: {measured}"

    def _note_twin(self, first: Sample, twin: Sample) -> None:
        """With two texts, the first may be right and the second a stale copy. With three, the vector means nothing."""
        if len(self._twins) > _WINDOW:
            self._twins.clear()
        texts = self._twins.setdefault(first.digest, set())
        if len(texts) < 2 and twin.text and first.source != twin.source:
            texts.add(twin.text)
            if len(texts) == 2:
                reason = f"its {self._noun} came again for two other texts, last in {clip(twin.source.id)}"
                self._accuse(first.source, Suspicion(0.7, reason))
