"""Time as a test wants it, so that nothing hangs on how fast the machine is."""

import itertools
import time

from unpoison.storage.clock import Clock


class WallClock:
    """Takes over `Clock.now`, by which leases and requests expire. It stands until it is skipped or started."""

    def __init__(self, monkeypatch):
        self._time, self._started, self._looks = time.time(), None, itertools.count()
        monkeypatch.setattr(Clock, "now", lambda _: self.now())

    def now(self):
        run = time.monotonic() - self._started if self._started else 0
        return self._time + run + next(self._looks) * 1e-6  # No two stamps are the same, as on a real clock.

    def skip(self, seconds):
        self._time += seconds

    def start(self):
        self._started = time.monotonic()


def wait_out_slow_rounds(monkeypatch):
    """No round is aborted because a journal or the replayer is slow."""
    monkeypatch.setattr("unpoison_journal.journal.BARRIER_SECONDS", 300)
    monkeypatch.setattr("unpoison_replayer.recovery.round._ARRIVAL_SECONDS", 300)
