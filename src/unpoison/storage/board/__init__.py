"""The board: small named notes by which the services tell each other, and agents, how things stand.

It is stored with the view and lost with it, so whoever posts a note must be able to post it again. `notes` has every name.
"""

from typing import Protocol


class Board(Protocol):
    def post(self, name: str, value: bytes | None) -> None:
        """Put a note on the board, or with None take it off."""

    def posted(self, name: str) -> bytes | None: ...
