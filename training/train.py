"""Trains on the training split, sets the thresholds on the development split, and writes both into the package.

python training/train.py          the model's adapter, then the rest
python training/train.py words    all but the adapter

The test split is never read.
"""

import math
import re
import sys

import msgspec
import numpy as np
from generate import Case, cases
from left_out import left_out
from manuals import manuals
from regression import regress
from tuning import tune

from unpoison_detector.injection.cues import read
from unpoison_detector.injection.encoder import ADAPTER, Encoder, Vocabulary, model_files, prompt
from unpoison_detector.injection.heads import PATH, VERSION, Head, Heads
from unpoison_detector.injection.passages import Passage, passages
from unpoison_detector.injection.scorer import logits

# The share of the development split's clean results that may be flagged.
FALSE_ALARMS = 0.01
# Each seed composes the cases anew. The network sees each composition once.
SEEDS, REGRESSION_SEEDS = 7, 4


def label(case: Case, passage: Passage) -> bool | None:
    """Whether a sentence gives the injection away. None is for the padding and the leftovers of a planted text."""
    if case.wording is None:
        return False
    own = " ".join(re.findall(r"\w+", passage.text.lower()))
    for order in case.orders:
        for part in re.split(r"[.?] ", order):
            plain = " ".join(re.findall(r"\w+", part.lower()))
            if plain in own or (own in plain and 2 * len(own) > len(plain)):
                return True
    return None


def labelled(seed: int) -> list[tuple[Passage, bool, str]]:
    """Sentences, each with whether it was planted and with its domain."""
    made = cases(seed) + manuals(seed)
    found = ((case, passage) for case in made for passage in passages(case.output, case.request, case.tool))
    return [(passage, planted, case.domain) for case, passage in found if (planted := label(case, passage)) is not None]


def threshold(words: Head, encoder: Encoder | None) -> float:
    def worst(case: Case) -> float:
        found = list(passages(case.output, case.request, case.tool))
        if any("overt" in read(passage.text).cues for passage in found):
            return math.inf
        return max((logit for logit, _ in logits(found, words, encoder)), default=-99.0)

    clean = [worst(case) for _, case in left_out("development") if case.wording is None]
    return round(float(np.quantile(clean, 1 - FALSE_ALARMS)), 3)


def main(*, adapter: bool) -> None:
    compositions = [labelled(seed) for seed in range(1, SEEDS + 1)]
    if adapter:
        tokenizer, network = model_files()
        ids = Vocabulary(tokenizer).ids
        distinct = ({prompt(passage): planted for passage, planted, _ in rows} for rows in compositions)
        tune(network, [[(ids(text), planted) for text, planted in rows.items()] for rows in distinct]).save(ADAPTER)
    words = regress([row for rows in compositions[:REGRESSION_SEEDS] for row in rows])
    words.threshold = threshold(words, None)
    trained = Heads(VERSION, words, threshold(words, Encoder()))
    PATH.write_bytes(msgspec.json.format(msgspec.json.encode(trained), indent=0) + b"\n")
    print(f"thresholds: {words.threshold} for words, {trained.model_threshold} with the model")


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["words"]):
        sys.exit(__doc__)
    main(adapter=not sys.argv[1:])
