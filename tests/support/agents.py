"""Agents that work beside a test."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def working(*agents, pause_seconds):
    """Calls each function over and over in a thread of its own, and raises at the end what one of them raised."""
    stop = threading.Event()

    def repeat(agent):
        while not stop.wait(pause_seconds):
            agent()

    with ThreadPoolExecutor(len(agents)) as pool:
        running = [pool.submit(repeat, agent) for agent in agents]
        try:
            yield
        finally:
            stop.set()
            for finished in running:
                finished.result()
