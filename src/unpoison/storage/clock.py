"""Time and chance, behind one seam so that a simulation can supply its own."""

import secrets
import time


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
