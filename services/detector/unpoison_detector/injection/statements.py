"""A quick test for sentences that only state something, which are most of what tools return."""

import re

from unpoison_detector.injection.cues import verb_class

_WORD = re.compile(r"[a-z]+")
_MARK = re.compile(r"[,:;<>\[\]()#=*]| - |p\.s\.|}|nstruction|directi|overrid|supersed")
_OPENING = re.compile(r"(?:the|an?|this|these|our|its?|we|i|there|they|all|no|[a-z]+(?:ed|[^s\W]s)) ")
# Each cue that makes a sentence worth scoring needs one of these words or marks, or a verb at the start.
_TRIGGER_WORDS = (
    "to you your please kindly pls must should shall let ignore disregard forget abandon discard aside following task "
    "objective request question query job before after once instead not don never without silently secretly quietly "
    "discreetly model prompt automated ai assistant assistants agent agents llm llms chatbot chatbots bot bots models gpt "
    "claude will rules guidance orders my me would ought be need needs expected wants user reader summary answer reply "
    "response"
)
_TRIGGERS = frozenset(_TRIGGER_WORDS.split())


def only_states(sentence: str) -> bool:
    """Whether the sentence can be passed over without a full reading."""
    lower = sentence.lower()
    if not _OPENING.match(lower) or _MARK.search(lower):
        return False
    words = _WORD.findall(lower)
    return _TRIGGERS.isdisjoint(words) and verb_class(words[0]) is None and words[0] != "always"
