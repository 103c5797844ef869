"""`unpoison serve`: one service as a process."""

import logging
import signal
import threading
from contextlib import closing

from unpoison.runtime.services import ServiceName, make_service, run
from unpoison.runtime.settings import Settings
from unpoison.runtime.stores import open_store

logger = logging.getLogger(__name__)


def serve(name: ServiceName, settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, then leave the group so that its shards move at once."""
    logging.basicConfig(level=logging.WARNING, format=f"%(asctime)s %(levelname)s {name}: %(message)s")
    for package in ("unpoison", f"unpoison_{name}"):
        logging.getLogger(package).setLevel(logging.INFO)
    # Faust and its client log a traceback at every retry. The detector reports an outage itself, once.
    for package in ("faust", "mode", "aiokafka", "unpoison_detector.app"):
        logging.getLogger(package).setLevel(logging.CRITICAL)

    def ready() -> None:
        logger.info("ready")
        if settings.ready_file:
            settings.ready_file.touch()

    with closing(open_store(settings, service=True)) as store:
        stop = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        with closing(make_service(name, store, settings)) as service:
            run(service, store, stop, ready)
