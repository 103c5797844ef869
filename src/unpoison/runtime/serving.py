"""`unpoison serve`: one service as a process."""

import gc
import logging
import os
import signal
import threading
import time
from contextlib import ExitStack, closing

from unpoison.runtime.health import Health
from unpoison.runtime.logs import start_logging
from unpoison.runtime.services import ServiceName, make_service, outlasting, run
from unpoison.runtime.settings import Settings
from unpoison.runtime.stores import needing, open_store

_STOP_SECONDS = 10

logger = logging.getLogger(__name__)


def _exit_if_stuck(stop: threading.Event) -> None:
    # Kafka's client can wait long for a broker that is gone. Ending here is a crash, which every service survives.
    stop.wait()
    time.sleep(_STOP_SECONDS)
    logger.warning("still busy %d s after being told to stop; leaving the rest to the next owner", _STOP_SECONDS)
    os._exit(0)


def serve(name: ServiceName, settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, then leave the group so that its shards move at once."""
    start_logging(name, settings.log_format)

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
    health = Health(stop, settings.stuck_seconds)
    with ExitStack() as running:
        if settings.http:
            with needing("servers"):
                from unpoison.runtime.endpoints import listening

            running.enter_context(listening(settings.http, name, health))
        if (store := outlasting(lambda: open_store(settings, service=True), stop, health.note_outage)) is None:
            return
        running.enter_context(closing(store))
        if service := outlasting(lambda: make_service(name, store, settings), stop, health.note_outage):
            health.service = running.enter_context(closing(service))
            run(service, store, stop, ready, health.note_outage)
