"""The console's HTTP: who may ask, and how they are answered."""

import hmac
import ipaddress
import logging
import socket
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from unpoison.console.api import Api
from unpoison.console.jobs import explained
from unpoison.console.lists import Fields
from unpoison.core.errors import Refused, Unavailable

_BODY_BYTES = 64 * 1024
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

logger = logging.getLogger(__name__)


class _Denied(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, token: str) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.names, self.token = {"localhost", host.lower()}, token
        self.api: Api | None = None
        """None until the swarm is reached."""
        self.files = {
            f"/{file.name}": (file.read_bytes(), kind)
            for file in (files(__package__) / "static").iterdir()
            if (kind := _TYPES.get(file.name.rpartition(".")[2]))
        }
        self.files["/"] = self.files.pop("/index.html")
        super().__init__((host, port), _Handler)

    def is_own(self, host: str) -> bool:
        """A stranger's name can be pointed at this machine; an address cannot. A forwarded port may have any number."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self.names or ipaddress.ip_address(name) is not None
        except ValueError:
            return False

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exception(), OSError):  # Browsers drop connections all the time.
            logger.error("the console failed: %r", error)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def version_string(self) -> str:
        return "unpoison"

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: their filters may quote agents. The admin topic has every command."""

    def do_GET(self) -> None:
        try:
            status, (body, kind) = HTTPStatus.OK, self._answer()
        except Exception as error:
            reason = str(error) if isinstance(error, _Denied) else explained(error)
            status, body, kind = _status(error), msgspec.json.encode({"error": reason}), "application/json"
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": f"{kind}; charset=utf-8", "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def _answer(self) -> tuple[bytes, str]:
        path, _, query = self.path.partition("?")
        if path == "/readyz" and self.server.api is None:
            raise Unavailable("not ready")
        if path in ("/healthz", "/readyz"):
            return b"ok\n", "text/plain"
        if not self.server.is_own(self.headers.get("Host", "")):
            raise _Denied(HTTPStatus.FORBIDDEN, "open the console as localhost, or by its IP address.")
        if self.command == "GET" and path in self.server.files:
            return self.server.files[path]
        if path.startswith("/api/"):
            self._admit()
            fields = self._body() if self.command == "POST" else dict(parse_qsl(query))
            if self.server.api is None:
                raise Unavailable("the console has not reached the swarm yet. Its output says why.")
            if (answer := self.server.api.answer(self.command, path.split("/")[2:], fields)) is not None:
                return msgspec.json.encode(answer), "application/json"
        raise _Denied(HTTPStatus.NOT_FOUND, "there is no such page.")

    def _admit(self) -> None:
        own = [f"{scheme}://{self.headers['Host']}" for scheme in ("http", "https")]
        # The browser's own word holds behind a proxy too. It gives that only over HTTPS and on loopback.
        site = self.headers["Sec-Fetch-Site"]
        if not (site == "same-origin" if site else self.headers["Origin"] in (None, *own)):
            raise _Denied(HTTPStatus.FORBIDDEN, "the console takes no request from another site.")
        given = self.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {self.server.token}".encode()):
            raise _Denied(HTTPStatus.UNAUTHORIZED, "the token is missing or wrong.")

    def _body(self) -> Fields:
        if self.headers.get_content_type() != "application/json":
            raise _Denied(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "the body must be application/json.")
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            raise _Denied(HTTPStatus.LENGTH_REQUIRED, "the body needs a Content-Length.")
        if len(length) > 9 or int(length) > _BODY_BYTES:
            raise _Denied(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is larger than {_BODY_BYTES:,} bytes.")
        try:
            return msgspec.json.decode(self.rfile.read(int(length)), type=Fields)
        except (ValueError, RecursionError, TimeoutError):
            raise Refused("the body is not one whole JSON object.") from None


def _status(error: Exception) -> HTTPStatus:
    if isinstance(error, _Denied):
        return error.status
    if isinstance(error, Refused):
        return HTTPStatus.BAD_REQUEST
    return HTTPStatus.SERVICE_UNAVAILABLE if isinstance(error, Unavailable) else HTTPStatus.INTERNAL_SERVER_ERROR
