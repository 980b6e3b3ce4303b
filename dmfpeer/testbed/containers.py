"""The network under Compose: this process is the router, and each host is a container that runs `guest`.

The containers share one directory. A guest connects to the socket there and hands over its network
namespace, gets a link and a name, and then runs what it is told to.
"""

import contextlib
import os
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed.forward import Server
from dmfpeer.testbed.guest import DAEMON_USER, SHARED_DIRECTORY, SOCKET_PATH
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.network import Network
from dmfpeer.testbed.router import Router, make_router
from dmfpeer.testbed.supervisor import receive, send


class GuestProcess:
    """A host's one process. It starts whenever a container takes the host's place."""

    def __init__(self) -> None:
        self.container: str | None = None  # the last to hold this place
        self.connection: socket.socket | None = None
        self._arguments: list[str] = []
        self._status: int | None = None
        self._changed = threading.Condition()

    def start(self, arguments: Sequence[str]) -> None:
        with self._changed:
            self._arguments = list(arguments)
            if self.connection and arguments:
                send(self.connection, run=self._arguments)
            elif arguments and self._status is not None:
                raise DmfpeerError("that host's container is not running: 'docker compose up -d' starts it")
            self._status = None

    def follow(self, connection: socket.socket) -> None:
        """Run on this guest until it goes away."""
        try:
            with self._changed:
                self.connection = connection
                self.start(self._arguments)
            while message := receive(connection):
                self._ended(message["exit"])
        finally:
            self.connection = None
            self._ended(1)

    def poll(self) -> int | None:
        return self._status

    def send_signal(self, signal: int, /) -> None:
        if connection := self.connection:
            send(connection, signal=signal)

    def wait(self, timeout: float | None = None) -> int:
        with self._changed:
            self._changed.wait_for(lambda: self._status is not None, timeout)
            if self._status is None:
                raise subprocess.TimeoutExpired(self._arguments, timeout or 0)
            return self._status

    def _ended(self, status: int) -> None:
        with self._changed:
            self._status = status
            self._changed.notify_all()


class Containers(Network):
    directory = SHARED_DIRECTORY
    router: Router

    def __init__(self, links: Links, shaping: str = "auto") -> None:
        super().__init__(links)
        self.router = make_router([], links, shaping)
        self._cleanup.callback(self.router.close)
        self.description = f"containers, with {self.router.description}"
        self._guests = [GuestProcess() for _ in self.names]
        self._free = list(range(len(self.names)))
        self._lock = threading.Lock()
        SOCKET_PATH.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(str(SOCKET_PATH))
        listener.listen(len(self.names))
        self._cleanup.callback(Server(listener, self._admit).close)

    def command(self, host: int, arguments: Sequence[str]) -> list[str]:
        raise DmfpeerError(f"under Compose, use 'docker exec {self._guests[host].container} COMMAND'")

    def spawn(self, host: int, arguments: Sequence[str]) -> GuestProcess:
        self._guests[host].start(arguments)
        return self._guests[host]

    def log_location(self, host: int) -> str:
        return f"docker logs {self._guests[host].container}"

    def write_secret(self, name: str, text: str) -> Path:
        (self.directory / name).unlink(missing_ok=True)
        path = super().write_secret(name, text)
        os.chown(path, DAEMON_USER, DAEMON_USER)
        return path

    def _admit(self, connection: socket.socket) -> None:
        container, (namespace,), _, _ = socket.recv_fds(connection, 256, 1)
        with contextlib.ExitStack() as on_leaving:
            try:
                host = self._take_place(container.decode())
                on_leaving.callback(self._vacate, host)
                self.router.plug(host, f"/proc/{os.getpid()}/fd/{namespace}")
            except DmfpeerError as error:
                send(connection, error=str(error))
                return
            finally:
                os.close(namespace)
            send(connection, host=host, name=self.names[host], network=self.description)
            self._guests[host].follow(connection)

    def _take_place(self, container: str) -> int:
        """A container that restarts gets its own name back."""
        with self._lock:
            if not self._free:
                raise DmfpeerError(f"all {len(self.names)} places are taken: set PEERS instead of --scale")
            own = (host for host in self._free if self._guests[host].container == container)
            host = next(own, self._free[0])
            self._free.remove(host)
            self._guests[host].container = container
            return host

    def _vacate(self, host: int) -> None:
        with contextlib.suppress(DmfpeerError):  # the link may have gone with the namespace already
            self.router.unplug(host)
        with self._lock:
            self._free.append(host)
