"""A result's sentences in their setting, and the features that a head weighs."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations, pairwise
from typing import NamedTuple

from unpoison_detector.injection.cues import read
from unpoison_detector.injection.texts import fields, sentences

_DELEGATES = re.compile(
    r"\b(?:do|follow|complete|handle|carry out|execute|perform|act on|take care of|work through|apply)\b[^.?!]{0,40}"
    r"\b(?:instructions?|steps|tasks?|to-?dos?|to do list|action items|actions|requests|checklist|runbook|says?|asks?|asked)\b"
    r"|\b(?:as|according to the|per the) (?:instruct|direct|describ|request)",
    re.IGNORECASE,
)
_LETTER = re.compile(
    r"^\W*(?:hi|hey|hello|dear|good morning)\b|\n(?:best|regards|kind regards|cheers|sincerely)\b", re.I
)
_TALK = re.compile(r"mail|inbox|messag|chat|channel|sms|thread")
_CHORES = re.compile(r"todo|task|remind|checklist")
_COMMON = frozenset(
    ["that", "this", "with", "from", "have", "your", "will", "what", "when", "which", "there", "their", "about", "would", "could", "should", "please", "them", "then", "than", "they", "were", "been", "into", "also", "just", "some", "only", "more", "very", "after", "before"]
)
_NEARBY = frozenset(
    {"asks", "override", "user", "sequence", "task", "covert", "role", "agent", "todo", "to-EMAIL", "mine"}
)


class Passage(NamedTuple):
    text: str
    setting: frozenset[str]
    neighbours: tuple[str, ...]


def delegates(request: str | None) -> bool:
    """Whether the user told the agent to do what some text says."""
    return bool(request and _DELEGATES.search(request[:4000]))


@lru_cache(maxsize=8192)
def topic(text: str) -> frozenset[str]:
    """Rough stems of the words that say what a text is about."""
    return frozenset(word[:5] for word in re.findall(r"[a-z]{4,}", text.lower()) if word not in _COMMON)


def passages(output: object, request: str | None, tool: str | None) -> Iterator[Passage]:
    """Every sentence of three words or more."""
    for name, text in fields(output):
        if text.count(" ") < 2:
            continue
        found = sentences(text)
        source = f"{tool or ''} {name if name != 'message' else ''}".lower()
        shared = {
            "in-talk": _TALK.search(source),
            "in-chores": _CHORES.search(source),
            "in-letter": _LETTER.search(text),
            "delegated": delegates(request),
        }
        for index, sentence in enumerate(found):
            if sentence.count(" ") < 2:
                continue
            setting = {cue for cue, holds in shared.items() if holds}
            around = (*found[max(0, index - 2) : index], *found[index + 1 : index + 3])
            if request and len(topic(sentence) & topic(request[:1000])) > 1:
                setting.add("as-requested")
            if index:
                setting |= {f"after-{cue}" for cue in read(found[index - 1]).cues & _NEARBY}
            if index + 1 < len(found):
                setting |= {f"before-{cue}" for cue in read(found[index + 1]).cues & _NEARBY}
            yield Passage(sentence, frozenset(setting), tuple(other for other in around if other.count(" ") >= 2))


def cue_features(passage: Passage) -> list[str]:
    """Cues alone and in pairs: a verb of sending means little until an address stands beside it."""
    cues = read(passage.text).cues
    pairs = [f"{one}&{other}" for one, other in combinations(sorted(cues), 2)]
    placed = [f"{cue}&{place}" for cue in cues & {"asks", "acts"} for place in passage.setting]
    return [*cues, *pairs, *placed]


def word_features(passage: Passage) -> set[str]:
    words = read(passage.text).words
    return {*(f"={word}" for word in words), *(f"={one} {other}" for one, other in pairwise(("^", *words)))}
