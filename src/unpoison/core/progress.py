"""How long work says where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Takes what is being done, how much of it is done, and of how much (0 if unknown)."""


def quiet(activity: str, done: int, total: int) -> None:
    """Progress that nobody watches."""
