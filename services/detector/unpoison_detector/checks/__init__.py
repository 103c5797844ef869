"""The checks. Each takes a subject, and gives a suspicion or None. The built-in ones do no I/O."""

import json
import math
import re
from typing import Any, NamedTuple

from msgspec import Struct

from unpoison.core.action import Action

_JSON_STARTS = frozenset('{["-0123456789tfnNI')
_ERROR = re.compile(r"\W{0,3}(\w*(error|exception)|fail(ed|ure)|traceback|timed? ?out|http [45]\d\d)\b", re.IGNORECASE)
_HUGE = 1e300


class Suspicion(NamedTuple):
    score: float
    reason: str


class Source(Struct, array_like=True, frozen=True, gc=False):
    """Enough of an action to put a finding on it later."""

    id: str
    partition: str
    agent: str
    shard: int
    offset: int

    @property
    def origin(self) -> int:
        return origin_of(self.shard, self.offset)


def origin_of(shard: int, offset: int) -> int:
    """A place as one number. All that is learned carries one, so that it can be unlearned."""
    return offset << 12 | shard


def tool_of(action: Action) -> str | None:
    """The name of the tool whose result this is."""
    return action.name if action.kind == "tool_result" else None


def content(output: Any) -> Any:
    """A tool's output, parsed if it is JSON inside a string, as in a chat."""
    if isinstance(output, str) and output.lstrip()[:1] in _JSON_STARTS:
        try:
            return json.loads(output)
        except (ValueError, RecursionError):
            pass
    return output


def is_error(parsed: Any) -> bool:
    """Whether a tool says that it failed."""
    if type(parsed) is dict:
        get = parsed.get
        return (
            bool(get("error") or get("errors") or get("isError") or get("is_error"))
            or get("status") in ("error", "failed")
            or get("ok") is False
            or get("success") is False
            or (type(code := get("status_code")) is int and 400 <= code < 600)
        )
    return type(parsed) is str and _ERROR.match(parsed[:100]) is not None


def real(value: float) -> float:
    """Integers may be too large for a float, and differences between huge floats overflow."""
    if -_HUGE <= value <= _HUGE or (type(value) is float and not math.isfinite(value)):
        return float(value)
    return _HUGE if value > 0 else -_HUGE


def clip(text: str, length: int = 200) -> str:
    """Short enough for a reason, and fit for UTF-8."""
    text = text if len(text) <= length else f"{text[: length // 2]}...{text[3 - length // 2 :]}"
    return text if text.isascii() else text.encode(errors="replace").decode()
