"""An outside system on loopback, which counts its calls."""

import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Bank(ThreadingHTTPServer):
    """POST /NAME counts a call, and GET /NAME gives the count. A payment is answered only while `answering` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Teller)
        self.port = self.server_address[1]
        self.calls = Counter()
        self.declines = 0
        self.answering = threading.Event()
        self.answering.set()
        self.counting = threading.Lock()


class _Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        bank, name = self.server, self.path[1:]
        with bank.counting:
            if bank.calls["declined"] < bank.declines:
                name = "declined"
            bank.calls[name] += 1
        if name == "pay":
            bank.answering.wait()
        self._answer(402 if name == "declined" else 200, name)

    def do_GET(self):
        self._answer(200, self.path[1:])

    def _answer(self, status, name):
        with suppress(OSError):  # the caller may have been killed
            self.send_response(status)
            self.end_headers()
            self.wfile.write(str(self.server.calls[name]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def bank():
    with Bank() as bank:
        threading.Thread(target=bank.serve_forever, args=[0.02], daemon=True).start()
        yield bank
        bank.answering.set()
        bank.shutdown()
