"""Time and chance, behind one seam so that a simulation can supply its own."""

import secrets
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Clock:
    def now(self) -> float:
        """Seconds since the epoch, for stamps that people read."""
        return time.time()

    def ticks(self) -> float:
        """Seconds that never run backwards, for deadlines."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def secret(self) -> str:
        return secrets.token_hex(16)

    def wait_until(self, condition: Callable[[], T], seconds: float, poll_seconds: float) -> T:
        """The first true result of `condition`, or its last one if the time runs out."""
        deadline = self.ticks() + seconds
        while not (result := condition()) and self.ticks() < deadline:
            self.sleep(poll_seconds)
        return result
