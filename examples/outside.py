"""The outside world of `refunds.py`: a bank and a mail server in one, on a loopback port."""

import json
import threading
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Outside(ThreadingHTTPServer):
    """`POST /KIND/KEY` acts once for each idempotency key. `GET /KIND/KEY` gives its receipt, or false."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls = Counter()
        """Every POST by its kind, repeats included."""
        self.done = {"refunds": {}, "reversals": {}, "emails": {}}
        self.lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        _, kind, key = self.path.split("/")
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.calls[kind] += 1
            done = self.server.done[kind]
            receipt = done.setdefault(key, {**body, "number": len(done) + 1})
        self.answer(receipt)

    def do_GET(self):
        _, kind, key = self.path.split("/")
        self.answer(self.server.done[kind].get(key, False))

    def answer(self, value):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *ignored):
        pass


@contextmanager
def serving():
    with Outside() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, kind, key, **body):
        return self._request("POST", f"/{kind}/{key}", json.dumps(body).encode())

    def find(self, kind, key):
        return self._request("GET", f"/{kind}/{key}", None)

    def _request(self, method, path, body):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            connection.request(method, path, body)
            return json.load(connection.getresponse())
