"""A webhook's other end, on loopback."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a secret that only tests use....").decode()
TOKEN = "token-in-the-address"


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{TOKEN}"
        self.requests = []
        self.statuses = []  # for the next requests; then 200. None never answers.
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def events(self, secret=SECRET):
        """Each body, once the scheme's own library has accepted its signature."""
        return [Webhook(secret).verify(request.body, request.headers) for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(SimpleNamespace(path=self.path, headers=dict(self.headers), body=body))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        if status == 429:
            self.send_header("retry-after", "7200")
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(self.path.encode())

    do_GET = do_POST

    def log_message(self, *details):
        pass


def rule(*events, id="ops", **options):
    return {"id": id, "events": list(events), "url_env": "HOOK_URL", "secret_env": "HOOK_SECRET", **options}
