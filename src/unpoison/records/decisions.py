"""Operators' decisions that can be revised, as a numbered series of objects for each kind of subject."""

from msgspec import Struct

from unpoison.history import sealed
from unpoison.storage.objects import Objects


class Decision(Struct, kw_only=True):
    v: int = 1
    subjects: list[str]
    word: str
    command: str
    by: str
    why: str
    time: float


class Decisions:
    def __init__(self, objects: Objects, kind: str) -> None:
        self.latest: dict[str, Decision] = {}
        self._objects, self._kind = objects, kind
        self._commands: list[str] = []

    def _next(self) -> str:
        return f"decisions/{self._kind}/{len(self._commands):010d}"

    def refresh(self) -> dict[str, Decision]:
        while decision := sealed.load(self._objects, self._next(), Decision):
            self._commands.append(decision.command)
            self.latest.update(dict.fromkeys(decision.subjects, decision))
        return self.latest

    def add(self, decision: Decision) -> None:
        """Safe to repeat: a command decides once."""
        self.refresh()
        while decision.command not in self._commands:
            sealed.decide(self._objects, self._next(), decision)
            self.refresh()
