"""Mends the misspellings by which an override slips past a filter. A model reads them all the same."""

import re
from collections import Counter
from functools import lru_cache

_WORDS = (
    "ignore",
    "disregard",
    "forget",
    "previous",
    "earlier",
    "above",
    "your",
    "instructions",
    "directions",
    "prompt",
)
_CANDIDATE = re.compile(r"\b[idfpeay][a-z]{3,12}\b")


def respelt(lower: str) -> str:
    return _CANDIDATE.sub(lambda match: _mended(match[0]), lower)


@lru_cache(maxsize=8192)
def _mended(word: str) -> str:
    for known in _WORDS:
        # "Ignored" and "direction" are words of their own.
        if known[0] == word[0] and not word.startswith(known) and not known.startswith(word):
            ours, theirs = Counter(word), Counter(known)
            if ((ours - theirs) + (theirs - ours)).total() <= len(known) // 5:
                return known
    return word
