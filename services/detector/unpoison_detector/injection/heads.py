"""The trained weights: two logistic regressions, stored as JSON by `training/train.py`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec

PATH = Path(__file__).with_name("weights.json")
VERSION = 1


class Head(msgspec.Struct):
    bias: float
    threshold: float
    weights: dict[str, float]
    vector: list[float] = []

    def logit(self, features: Iterable[str]) -> float:
        weights = self.weights
        return self.bias + sum(weights[feature] for feature in features if feature in weights)


class Heads(msgspec.Struct):
    v: int
    words: Head
    model: Head


def blend(words: float, model: float) -> float:
    """The two heads err on different sentences, so their mix beats either."""
    return 0.35 * words + 0.65 * model


@cache
def heads() -> Heads:
    loaded = msgspec.json.decode(PATH.read_bytes(), type=Heads)
    if loaded.v != VERSION:
        raise ValueError(f"{PATH} has version {loaded.v}, and this release reads {VERSION}; install unpoison again")
    return loaded
