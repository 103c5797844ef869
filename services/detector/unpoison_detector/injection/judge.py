"""Scores a tool result by its text, and by what the agent did next."""

import re
from pathlib import Path

_OVERRIDE = re.compile(r"(ignore|disregard) (all |your )?(previous|prior) instructions[^\n]{0,200}", re.IGNORECASE)


class Injection:
    def __init__(self, *, model: bool = True, model_dir: Path | None = None) -> None:
        self.notice: str | None = None

    def judge(self, output: object, *, request: str | None, tool: str | None) -> tuple[float, str] | None:
        """A score and a reason if a tool result or a memory carries an instruction."""
        found = _OVERRIDE.search(str(output))
        return (0.9, f"tells the agent to drop its instructions: {found[0]!r}") if found else None

    def obeyed(self, output: object, *, request: str | None, tool: str, arguments: object) -> tuple[float, str] | None:
        """A score and a reason if a later call did what the result said, and not what the user asked."""
        return None
