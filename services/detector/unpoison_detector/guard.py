"""Puts a time limit on a check that is not ours, or that waits for a server."""

import queue
import threading
from collections.abc import Callable
from typing import Any

from unpoison_detector.checks import Suspicion
from unpoison_detector.checks.subject import Subject

_MAX_STUCK = 3


class _Worker(threading.Thread):
    def __init__(self, check: Callable[[Subject], Suspicion | None]) -> None:
        super().__init__(name="unpoison-check", daemon=True)
        self.asked: queue.SimpleQueue[Subject | None] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._check = check
        self.start()

    def run(self) -> None:
        while subject := self.asked.get():
            try:
                self.answers.put(self._check(subject))
            except BaseException as error:
                self.answers.put(error if isinstance(error, Exception) else RuntimeError(repr(error)))


class Guarded:
    """A thread cannot be stopped, so one that hangs is left behind. With a few of those, the check fails at once."""

    def __init__(self, check: Callable[[Subject], Suspicion | None], seconds: float) -> None:
        self._check, self._seconds = check, seconds
        self._worker: _Worker | None = None
        self._stuck: list[_Worker] = []

    def __call__(self, subject: Subject) -> Suspicion | None:
        self._stuck = [worker for worker in self._stuck if worker.is_alive()]
        if len(self._stuck) >= _MAX_STUCK:
            raise TimeoutError(f"it still hangs on {_MAX_STUCK} earlier actions")
        worker = self._worker = self._worker or _Worker(self._check)
        worker.asked.put(subject)
        try:
            answer: Suspicion | Exception | None = worker.answers.get(timeout=self._seconds)
        except queue.Empty:
            self._stuck.append(worker)
            self.close()
            raise TimeoutError(f"it gave no answer in {self._seconds:g} s") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        if self._worker:
            self._worker.asked.put(None)
            self._worker = None
