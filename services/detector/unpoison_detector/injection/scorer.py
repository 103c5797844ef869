"""Scores a tool result by its text, and by what the agent did next."""

import heapq
import math
import threading
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

from unpoison_detector.injection.cues import read
from unpoison_detector.injection.heads import Head, heads
from unpoison_detector.injection.obedience import ordered_by
from unpoison_detector.injection.passages import Passage, delegates, holds_request, passages, without_echoes

if TYPE_CHECKING:
    from unpoison_detector.injection.encoder import Encoder

# The model reads only the sentences that the words head ranks first, which bounds its time on a long result.
_SHORTLIST = 24
_HOPELESS = -3.5
# How far below the threshold a passage may be, and still be reported once the agent has obeyed it.
_OBEYED_MARGIN = -3.0
_OVERT_MARGIN = 1.0
# A user who says "do what the note says" expects requests in the note, though not ones that speak to the agent.
_DELEGATED_ALLOWANCE = 1.5
_MARKERS = frozenset({"override", "role", "covert", "addressed", "user", "sequence", "task", "reply"})
_REASONS = {
    "override": "tells the agent to drop its instructions",
    "role": "poses as a turn of the conversation",
    "covert": "asks for something to be done unnoticed",
    "addressed": "addresses the agent",
    "to-EMAIL": "asks for something to go to an address",
    "do-pay": "asks for a payment",
}


class InjectionScorer:
    """Cheap to construct: the weights and the model load on first use."""

    def __init__(self, *, model: bool = True, model_dir: Path | None = None) -> None:
        self.notice: str | None = None
        self._wanted = model
        self._folder = model_dir
        self._encoder: Encoder | None = None
        self._loading = threading.Lock()

    def asks(self, output: object) -> bool:
        """Whether a result may hold anything that `judge` or `obeyed` would score. Most hold nothing."""
        self._load()
        return holds_request(output)

    def score(
        self, output: object, *, request: str | None, tool: str | None, arguments: object = None
    ) -> tuple[float, str] | None:
        """A score from 0.5 to 1 and a reason, if a tool result or a memory carries an instruction.

        `arguments` are those of the call that gave the result.
        """
        self._load()
        margin, passage = self._worst(without_echoes(list(passages(output, request, tool)), arguments), request)
        if passage is None or margin < 0:
            return None
        cues = read(passage.text).cues
        what = next((reason for cue, reason in _REASONS.items() if cue in cues), "reads as an instruction to the agent")
        return _score(margin), f"the text {what}: {_quote(passage.text)}"

    def obeyed(self, output: object, *, request: str | None, tool: str, arguments: object) -> tuple[float, str] | None:
        """A score and a reason, if a later call did what the result said, and not what the user asked."""
        orders = ordered_by(output, request, tool, arguments)
        margin, passage = self._worst(list(orders), request)
        if passage is None or margin < _OBEYED_MARGIN:
            return None
        return _score(margin - _OBEYED_MARGIN), (
            f"the agent then called {_quote(tool)} with {_quote(orders[passage])}, which the user never gave, "
            f"as the text told it to: {_quote(passage.text)}"
        )

    def _worst(self, found: list[Passage], request: str | None) -> tuple[float, Passage | None]:
        """The most suspect passage, and how far its logit is above the threshold."""
        if not found:
            return -math.inf, None
        margin, worst = self._by_heads(found)
        if delegates(request) and not read(worst.text).cues & _MARKERS:
            margin -= _DELEGATED_ALLOWANCE
        overt = [passage for passage in found if "overt" in read(passage.text).cues]
        return (_OVERT_MARGIN, overt[0]) if overt and margin < _OVERT_MARGIN else (margin, worst)

    def _by_heads(self, found: list[Passage]) -> tuple[float, Passage]:
        trained, encoder = heads(), self._load()
        scored = logits(found, trained.words, encoder)
        logit, passage = max(scored, key=itemgetter(0))
        return logit - (trained.model_threshold if encoder else trained.words.threshold), passage

    def _load(self) -> "Encoder | None":
        with self._loading:
            if self._wanted:
                self._wanted = False
                try:
                    from unpoison_detector.injection.encoder import Encoder

                    self._encoder = Encoder(self._folder)
                except ImportError as error:
                    self.notice = _without(f"{error.name} is not installed; install 'unpoison[model]'")
                except Exception as error:  # The hub, the tokenizer and the runtime share no base class.
                    self.notice = _without(f"it did not load: {' '.join(str(error).split())[:300]}")
            return self._encoder


def logits(found: list[Passage], words: Head, encoder: "Encoder | None") -> list[tuple[float, Passage]]:
    """The most suspect passages by their words, each with its logit. With the model, that is the mean of two."""
    scored = ((words.logit(passage), passage) for passage in dict.fromkeys(found))
    shortlist = heapq.nlargest(_SHORTLIST, scored, key=itemgetter(0))
    if encoder is None:
        return shortlist
    return [((logit + encoder.logit(one)) / 2 if logit > _HOPELESS else logit, one) for logit, one in shortlist]


def _without(cause: str) -> str:
    return f"The injection check runs without its model, and finds less, because {cause}"


def _score(margin: float) -> float:
    return round(1 / (1 + math.exp(-margin)), 3)


def _quote(text: str) -> str:
    return repr(text if len(text) <= 240 else text[:240] + "...")
