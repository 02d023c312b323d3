"""A TCP proxy on loopback in front of a test's database, which can lose or hold up one reply."""

import socket
import threading
from contextlib import suppress

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

_READY_AND_IDLE = b"Z\0\0\0\5I"  # the server's last message once it has committed


class Wire:
    def __init__(self, url):
        server = conninfo_to_dict(url)
        host, port = server["host"], int(server["port"])
        local = host.startswith("/")
        self._family = socket.AF_UNIX if local else socket.AF_INET
        self._address = f"{host}/.s.PGSQL.{port}" if local else (host, port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = make_conninfo(url, host="127.0.0.1", port=self._listener.getsockname()[1], sslmode="disable")
        self.tripped = threading.Event()
        self._released = threading.Event()
        self._marker = self._action = None
        self._sockets = []
        self._severed = False
        self._stalled = set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        _hang_up(self._listener, *self._sockets)

    def lose_reply(self, marker):
        """Lets the next statement whose reply holds `marker` commit, and then cuts its connection unanswered."""
        self._action, self._marker = "lose", marker.encode()

    def hold_reply(self, marker):
        """Stops reading the next reply that holds `marker`, as a frozen machine would, until `release`."""
        self._action, self._marker = "hold", marker.encode()

    def release(self):
        self._released.set()

    def stall(self):
        """The connections that are open stay so, and carry nothing more. New ones work."""
        self._stalled = set(self._sockets)

    def sever(self):
        self._severed = True
        _hang_up(*self._sockets)

    def mend(self):
        self._severed = False

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.socket(self._family)
                self._sockets += [client, server]
                if self._severed:
                    _hang_up(client, server)
                    continue
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server.connect(self._address)
                threading.Thread(target=self._carry, args=[client, server, False], daemon=True).start()
                threading.Thread(target=self._carry, args=[server, client, True], daemon=True).start()

    def _carry(self, source, sink, replies):
        with suppress(OSError):
            while data := source.recv(2**16):
                if replies and (marker := self._marker) and marker in data:
                    self._marker = None
                    if self._action == "lose":
                        while not data.endswith(_READY_AND_IDLE) and (more := source.recv(2**16)):
                            data += more
                        self.tripped.set()
                        break
                    self.tripped.set()
                    self._released.wait()
                if source not in self._stalled:
                    sink.sendall(data)
        _hang_up(source, sink)


@pytest.fixture
def wire(url):
    with Wire(url) as wire:
        yield wire


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
