"""An agent that takes SDK steps, one at a time."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.figures import check
from unpoison import Swarm

_NOTE = "x" * 60


class Agent:
    """Each step reads a key, sets one and increments one, in about 400 bytes."""

    def __init__(self, swarm: Swarm) -> None:
        self.seconds: list[float] = []
        self._swarm, self._partition = swarm, f"agent/{uuid.uuid4().hex[:8]}"
        self._thread = swarm.thread("clerk", partition=self._partition)

    def step(self) -> None:
        began = time.perf_counter()
        with self._thread.step("quote", kind="tool_result") as step:
            step.output = _NOTE
            step.set("last", step.get("steps", 0))
            step.incr("steps")
        self.seconds.append(time.perf_counter() - began)

    def run(self, steps: int) -> list[float]:
        for _ in range(steps):
            self.step()
        self._check()
        return self.seconds[-steps:]

    def _check(self) -> None:
        check(
            "the agent's state",
            self._swarm.state(self._partition),
            {"last": len(self.seconds) - 1, "steps": len(self.seconds)},
        )

    @contextmanager
    def working(self) -> Iterator[None]:
        """Take steps without a break for as long as the block runs."""
        stop = threading.Event()

        def work() -> None:
            while not stop.is_set():
                self.step()

        self.step()
        thread = threading.Thread(target=work)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        self._check()
