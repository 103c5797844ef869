"""`/healthz`, `/readyz` and `/metrics`. None of them waits for a server."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, ProcessCollector, generate_latest

from unpoison.core.errors import UnpoisonError
from unpoison.runtime.serve.health import Health

logger = logging.getLogger(__name__)


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, health: Health, registry: CollectorRegistry) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.health, self.registry = health, registry
        super().__init__((host, port), _Handler)

    def handle_error(self, request: object, client_address: object) -> None:
        logger.debug("a request from %s failed", client_address, exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        path, health = self.path.partition("?")[0], self.server.health
        if path == "/metrics":
            self._answer(200, generate_latest(self.server.registry), CONTENT_TYPE_PLAIN_0_0_4)
        elif path in ("/healthz", "/readyz"):
            problem = health.why_dead() if path == "/healthz" else health.why_unready()
            self._answer(503 if problem else 200, f"{problem or 'ok'}\n".encode())
        else:
            self._answer(404, b"There are /healthz, /readyz and /metrics.\n")

    def _answer(self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Probes come every few seconds, and would drown the log."""


@contextmanager
def listening(address: str, service: str, health: Health) -> Iterator[CollectorRegistry]:
    """Answer at `host:port`. Gives the registry that `/metrics` shows."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    ready = Gauge("unpoison_ready", "Whether this process has joined and works.", ["role"], registry=registry)
    ready.labels(service).set_function(lambda: health.why_unready() is None)
    host, _, port = address.rpartition(":")
    try:
        server = _Server(host.strip("[]"), int(port), health, registry)
    except OSError as error:
        raise UnpoisonError(f"cannot listen on {address} ({error.strerror}). Check UNPOISON_HTTP.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="unpoison-http", daemon=True).start()
        try:
            yield registry
        finally:
            server.shutdown()
