"""Listening sockets served on threads, and a port forward into the emulated network."""

import contextlib
import socket
import threading
from collections.abc import Callable

CHUNK_BYTES = 65_536


class Server:
    """Calls `handle` with each connection, on a thread of its own, and then closes the connection."""

    def __init__(self, listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
        self.listener = listener
        self._handle = handle
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)  # wakes the thread in accept()
        self.listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            self._handle(connection)


def forward(listener: socket.socket, connect: Callable[[], socket.socket]) -> Server:
    """Join each connection on `listener` to a new one from `connect`."""

    def handle(outside: socket.socket) -> None:
        with connect() as inside:
            upstream = threading.Thread(target=_copy, args=[outside, inside], daemon=True)
            upstream.start()
            _copy(inside, outside)
            upstream.join()

    return Server(listener, handle)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(CHUNK_BYTES):
            sink.sendall(chunk)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
