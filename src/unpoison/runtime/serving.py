"""`unpoison serve`: one service as a process."""

import gc
import logging
import os
import signal
import threading
import time
from contextlib import closing

from unpoison.runtime.services import ServiceName, make_service, outlasting, run
from unpoison.runtime.settings import Settings
from unpoison.runtime.stores import open_store

_STOP_SECONDS = 10

logger = logging.getLogger(__name__)


class _EscapingFormatter(logging.Formatter):
    """Agents' text can neither steer the terminal nor forge a line of the log."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _exit_if_stuck(stop: threading.Event) -> None:
    # Kafka's client can wait long for a broker that is gone. Ending here is a crash, which every service survives.
    stop.wait()
    time.sleep(_STOP_SECONDS)
    logger.warning("still busy %d s after being told to stop; leaving the rest to the next owner", _STOP_SECONDS)
    os._exit(0)


def serve(name: ServiceName, settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, then leave the group so that its shards move at once."""
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter(f"%(asctime)s %(levelname)s {name}: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("unpoison", f"unpoison_{name}"):
        logging.getLogger(package).setLevel(logging.INFO)
    # Faust and its client log a traceback at every retry. The detector reports an outage itself, once.
    for package in ("faust", "mode", "aiokafka", "unpoison_detector.app"):
        logging.getLogger(package).setLevel(logging.CRITICAL)

    def ready() -> None:
        logger.info("ready")
        if settings.ready_file:
            settings.ready_file.touch()

    # Batches make many short-lived objects with no cycles. A full collection could also fall into a pause.
    gc.set_threshold(50_000, 20, 100)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    threading.Thread(target=_exit_if_stuck, args=(stop,), name="unpoison-stop", daemon=True).start()
    if (store := outlasting(lambda: open_store(settings, service=True), stop)) is None:
        return
    with closing(store):
        if service := outlasting(lambda: make_service(name, store, settings), stop):
            with closing(service):
                run(service, store, stop, ready)
