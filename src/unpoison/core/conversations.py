"""Reading recorded actions as a conversation: who said what, and in which turn."""

from typing import Any


def names_a_summary(name: Any) -> bool:
    """Frameworks have no type for a summary, but they all call it one."""
    return isinstance(name, str) and "summar" in name.lower()
