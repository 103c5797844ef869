"""A stand-in for a model's endpoint, on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def completion(text):
    return json.dumps({"choices": [{"message": {"content": text}}]}).encode()


@contextmanager
def endpoint(reply):
    """`reply(request)` gives a status and the body's parts. Every reply names a redirect. `requests` has what came."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            requests.append(request := SimpleNamespace(path=self.path, key=self.headers["Authorization"], body=body))
            status, parts = reply(request)
            with suppress(OSError):  # The client may have left.
                self.send_response(status, request.key)  # Some servers echo the key.
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                for part in parts:
                    self.wfile.write(part)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()
