"""The socket of `runlane serve`, `dev` and `decisions serve`. It is bound early, so a busy port is a clear error."""

import os
import socket

from runlane.schemas.errors import Unavailable


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Unavailable(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from None
    # asyncio sets this only on sockets of its own making; without it each reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
