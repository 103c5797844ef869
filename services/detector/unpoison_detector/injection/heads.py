"""The trained weights: a logistic regression over words, and the thresholds, stored as JSON by `training/train.py`."""

from functools import cache
from pathlib import Path

import msgspec

from unpoison_detector.injection.passages import Passage, features, weight

PATH = Path(__file__).with_name("weights.json")
VERSION = 2


class Head(msgspec.Struct):
    bias: float
    threshold: float
    weights: dict[str, float]

    def logit(self, passage: Passage) -> float:
        weights = self.weights
        return self.bias + weight(passage) * sum(
            weights[feature] for feature in features(passage) if feature in weights
        )


class Heads(msgspec.Struct):
    v: int
    words: Head
    model_threshold: float
    """For the mean of the two logits: that of the words, and that of the model."""


@cache
def heads() -> Heads:
    loaded = msgspec.json.decode(PATH.read_bytes(), type=Heads)
    if loaded.v != VERSION:
        raise ValueError(f"{PATH} has version {loaded.v}, and this release reads {VERSION}; install unpoison again")
    return loaded
