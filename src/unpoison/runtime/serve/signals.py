"""How a long-running process ends."""

import logging
import os
import signal
import threading
import time

_STOP_SECONDS = 10


def stop_on_signals(logger: logging.Logger, last_words: str) -> threading.Event:
    """An event that SIGTERM and SIGINT set. A process that is still busy soon after logs `last_words`, and exits.

    `last_words` has one `%d`, for the seconds waited.
    """
    stop = threading.Event()

    def exit_if_stuck() -> None:
        # Kafka's client can wait long for a broker that is gone. Ending here is a crash, which every service survives.
        stop.wait()
        time.sleep(_STOP_SECONDS)
        logger.warning(last_words, _STOP_SECONDS)
        os._exit(0)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    threading.Thread(target=exit_if_stuck, name="unpoison-stop", daemon=True).start()
    return stop
