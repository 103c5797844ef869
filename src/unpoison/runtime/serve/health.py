"""Whether a service is alive, and whether it is ready."""

import threading
import time
from collections.abc import Callable
from functools import partial

from unpoison.runtime.services import Service


def _processor_clock() -> Callable[[], int]:
    """The processor time of this thread, for any thread to read. Without such a clock, that of the whole process."""
    if hasattr(time, "pthread_getcpuclockid"):
        return partial(time.clock_gettime_ns, time.pthread_getcpuclockid(threading.get_ident()))
    return time.process_time_ns


class Health:
    """Made by the thread that does the service's work.

    One step may take an hour, so counting steps would take a long replay for a hang. But a thread that replays, idles
    or retries a server runs every few seconds, and one that is blocked for good never does.
    """

    def __init__(self, stop: threading.Event, stuck_seconds: float) -> None:
        self.service: Service | None = None
        self._stop, self._stuck_seconds = stop, stuck_seconds
        self._outage = False
        self._clock = _processor_clock()
        self._ran = (self._clock(), time.monotonic())

    def note_outage(self, outage: bool) -> None:
        self._outage = outage

    def why_dead(self) -> str | None:
        used, now = self._clock(), time.monotonic()
        if used != self._ran[0]:
            self._ran = (used, now)
        still = now - self._ran[1]
        return f"its loop has not run for {still:.0f} s" if still > self._stuck_seconds else None

    def why_unready(self) -> str | None:
        if self._stop.is_set():
            return "stopping"
        if self._outage:
            return "waiting for a server; its log says which"
        if self.service is None or not self.service.ready:
            return "starting"
        return self.why_dead()
