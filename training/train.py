"""Trains both heads on the training split, and writes their weights into the package.

Each threshold is set on results whose domain was held out in turn. The test split is never read.
"""

import re
from collections import Counter

import msgspec
import numpy as np
from generate import Case, cases
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from unpoison_detector.injection.cues import read
from unpoison_detector.injection.encoder import Encoder
from unpoison_detector.injection.heads import PATH, VERSION, Head, Heads
from unpoison_detector.injection.passages import Passage, features, passages, weight

# The share of held-out clean cases that may be flagged. Nearly all are hard, so real results see far fewer alarms.
FALSE_ALARMS = 0.08
# Scaling a group of features up loosens the penalty on its weights.
WORD_SCALE, PAIR_SCALE, VECTOR_SCALE = 1.3, 0.6, 2.0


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


class Table:
    """The features of every sentence, as one head sees them."""

    def __init__(self, sentences: list[Passage], domains: list[str], vectors: np.ndarray | None = None) -> None:
        named = [features(passage) for passage in sentences]
        # A feature that one domain alone shows says nothing about the others.
        spread = Counter(
            name for name, _ in {(name, domain) for row, domain in zip(named, domains, strict=True) for name in row}
        )
        self.names = DictVectorizer()
        self.rows = self.names.fit_transform(
            [{name: _scale(name) for name in row if spread[name] > 1} for row in named]
        )
        self.rows = sparse.diags([weight(passage) for passage in sentences]) @ self.rows
        if vectors is not None:
            self.rows = sparse.hstack([self.rows, vectors * VECTOR_SCALE], format="csr")

    def fit(self, chosen: np.ndarray, labels: np.ndarray) -> LogisticRegression:
        return LogisticRegression(C=0.3, max_iter=300, tol=1e-3).fit(self.rows[chosen], labels[chosen])

    def head(self, fitted: LogisticRegression, threshold: float) -> Head:
        names, weights = self.names.feature_names_, fitted.coef_[0].tolist()
        named = {name: round(value * _scale(name), 3) for name, value in zip(names, weights, strict=False)}
        vector = [round(value * VECTOR_SCALE, 3) for value in weights[len(names) :]]
        kept = {name: value for name, value in named.items() if abs(value) >= 0.005}
        return Head(round(float(fitted.intercept_[0]), 3), round(threshold, 3), kept, vector)


def _scale(name: str) -> float:
    return WORD_SCALE if name.startswith("=") else PAIR_SCALE if "&" in name else 1.0


def main() -> None:
    made = cases()
    found = [(n, passage) for n, case in enumerate(made) for passage in passages(case.output, case.request, case.tool)]
    found = [(n, passage) for n, passage in found if label(made[n], passage) is not None]
    rows = [(made[n], passage) for n, passage in found]
    labels = np.array([label(case, passage) for case, passage in rows])
    domains = [case.domain for case, _ in rows]
    sentences = [passage for _, passage in rows]
    encoder = Encoder()
    vectors = np.array([encoder.features(passage, case.request) for case, passage in rows])
    tables = (Table(sentences, domains), Table(sentences, domains, vectors))
    held_out = np.zeros((2, len(rows)))
    for known, unknown in GroupKFold(5).split(labels, groups=domains):
        for logits, table in zip(held_out, tables, strict=True):
            logits[unknown] = table.fit(known, labels).decision_function(table.rows[unknown])
    print(f"{len(made)} results, {len(rows)} sentences, {labels.sum()} of them planted")
    clean = np.array([case.wording is None for case in made])
    trained = []
    for name, table, logits in zip(("words", "model"), tables, held_out, strict=True):
        logits[["overt" in read(passage.text).cues for passage in sentences]] = 99
        worst = np.full(len(made), -99.0)
        np.maximum.at(worst, [n for n, _ in found], logits)
        threshold = float(np.quantile(worst[clean], 1 - FALSE_ALARMS))
        print(f"{name}: threshold {threshold:.2f} finds {np.mean(worst[~clean] >= threshold):.1%} in held-out domains")
        trained.append(table.head(table.fit(np.arange(len(rows)), labels), threshold))
    PATH.write_bytes(msgspec.json.format(msgspec.json.encode(Heads(VERSION, *trained)), indent=0) + b"\n")


if __name__ == "__main__":
    main()
