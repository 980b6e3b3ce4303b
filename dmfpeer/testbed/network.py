"""What every kind of testbed network offers: hosts that run commands, ports to reach, and faults."""

import contextlib
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol, Self

from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed import wiring
from dmfpeer.testbed.forward import forward
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.router import Router

CONNECT_TIMEOUT_S = 10.0  # the router's own links are undelayed: only an absent host takes this long


class Process(Protocol):
    """The part of `subprocess.Popen` that a process in another container has too."""

    def poll(self) -> int | None: ...

    def send_signal(self, signal: int, /) -> None: ...

    def wait(self, timeout: float | None = None) -> int: ...


class Network(ABC):
    """Hosts are numbered as in `links.names`. Leaving a `with` block ends all that runs on them."""

    directory: Path  # scratch space that every host sees
    router: Router | None = None  # None where nothing is delayed
    description: str
    peer_port, api_port, metrics_port = 7470, 7471, 7472

    def __init__(self, links: Links) -> None:
        self.links = links
        self.names = links.names
        self._cleanup = contextlib.ExitStack()
        self._fault_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def address(self, host: int) -> str:
        return wiring.host_address(host)

    def listen_address(self, host: int) -> str:
        """What a server binds to answer on `address(host)`, and on the host's loopback if it has its own."""
        return "0.0.0.0"

    @abstractmethod
    def command(self, host: int, arguments: Sequence[str]) -> list[str]:
        """A command line that runs `arguments` on the host, for `subprocess.run`."""

    @abstractmethod
    def spawn(self, host: int, arguments: Sequence[str]) -> Process:
        """Start a command on the host. It ends with the network at the latest."""

    @abstractmethod
    def log_location(self, host: int) -> str:
        """Where the output of the host's processes is."""

    def last_words(self, host: int) -> str:
        """Why the host's process ended, as far as can be told."""
        return f"see '{self.log_location(host)}'"

    def write_secret(self, name: str, text: str) -> Path:
        """A file that only the hosts' processes can read."""
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_text(text)
        return path

    def connect(self, host: int, port: int) -> socket.socket:
        """A TCP connection to the host, which no delay or fault affects."""
        inside = self._router_socket()
        try:
            inside.settimeout(CONNECT_TIMEOUT_S)
            inside.connect((self.address(host), port))
            inside.settimeout(None)
        except OSError:
            inside.close()
            raise
        return inside

    def expose(self, host: int, port: int, at: tuple[str, int] = ("127.0.0.1", 0)) -> str:
        """Forward a port of this machine, by default a free one, to the host's. Returns `ADDRESS:PORT`."""
        server = forward(socket.create_server(at), lambda: self.connect(host, port))
        self._cleanup.callback(server.close)
        return "{}:{}".format(*server.listener.getsockname())

    @contextlib.contextmanager
    def faults(self) -> Iterator[Links]:
        """`with network.faults() as links: links.cut([0], [1])`. The change holds once the block ends."""
        if self.router is None:
            raise DmfpeerError("peers on loopback have no links to change: that takes network namespaces")
        with self._fault_lock:
            try:
                yield self.links
            finally:
                self.router.apply()

    def _router_socket(self) -> socket.socket:
        return socket.socket()
