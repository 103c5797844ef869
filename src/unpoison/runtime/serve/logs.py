"""What a service writes to stderr: one line for each record, as text or as JSON."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from typing import Literal

from unpoison.core.text import safe

logger = logging.getLogger(__name__)


class _Text(logging.Formatter):
    """Agents' text can neither steer the terminal nor forge a line of the log."""

    def __init__(self, service: str) -> None:
        super().__init__(f"%(asctime)s %(levelname)s {service}: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return safe(text)


class _Json(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(service: str, form: Literal["text", "json"]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json(service) if form == "json" else _Text(service))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("unpoison", f"unpoison_{service}"):
        logging.getLogger(package).setLevel(logging.INFO)
    # Faust and its client log a traceback at every retry. The detector reports an outage itself, once.
    for package in ("faust", "mode", "aiokafka", "unpoison_detector.app"):
        logging.getLogger(package).setLevel(logging.CRITICAL)
    if form == "json":
        # Python would print these as plain lines.
        logging.captureWarnings(True)
        sys.excepthook = lambda _, error, __: logger.critical("crashed", exc_info=error)
        threading.excepthook = lambda ended: logger.critical("a thread crashed", exc_info=ended.exc_value)
