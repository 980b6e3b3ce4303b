"""A new source port for each echo, so that probes take all of the parallel routes that connections take.

Each socket is connected, so the kernel knows its route's MTU and hands it the ICMP errors about its packet.
"""

import errno
import resource
import socket
from collections.abc import Callable

from dmfpeer.daemon.address import Address, family_of, socket_address
from dmfpeer.daemon.probe.timing import MAX_PACKET_BYTES, Flight, Packet, Stopwatch

# A socket is open until its reply or its timeout. They may take this share of the process's descriptors.
DESCRIPTOR_SHARE = 1 / 8
MAX_SOCKETS = 256

# Linux constants that Python lacks: the level, IP_MTU_DISCOVER and IP_MTU.
_MTU_OPTIONS = {socket.AF_INET: (socket.IPPROTO_IP, 10, 14), socket.AF_INET6: (socket.IPPROTO_IPV6, 23, 24)}
_NEVER_FRAGMENT = 2  # IP_PMTUDISC_DO
_HEADER_BYTES = {socket.AF_INET: 20 + 8, socket.AF_INET6: 40 + 8}


class SourcePorts:
    def __init__(self, stopwatch: Stopwatch, source: str, receive: Callable[[Packet], None]) -> None:
        """`source` is the address to send from, or empty to let the kernel choose."""
        self._stopwatch = stopwatch
        self._source = source
        self._receive = receive
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._spare = min(int(descriptors * DESCRIPTOR_SHARE), MAX_SOCKETS)

    def lend(self, address: Address, flight: Flight) -> socket.socket:
        """A socket connected to `address`, which is closed once the flight has ended. Raises OSError."""
        if self._spare <= 0:
            raise OSError(errno.EMFILE, "too many probes are out")
        sock = socket.socket(family_of(address.host), socket.SOCK_DGRAM)
        self._spare -= 1
        flight.outcome.add_done_callback(lambda _: self._take_back(sock))
        if self._source:
            sock.bind(socket_address(self._source, 0))
        sock.connect(socket_address(*address))
        self._stopwatch.watch(sock, self._receive, flight)
        return sock

    def _take_back(self, sock: socket.socket) -> None:
        self._stopwatch.release(sock)
        self._spare += 1


def fill_route(sock: socket.socket) -> int:
    """Forbid fragments on a connected socket, and give the largest payload that its route takes."""
    level, discovery, mtu = _MTU_OPTIONS[sock.family]
    try:
        sock.setsockopt(level, discovery, _NEVER_FRAGMENT)
        return min(sock.getsockopt(level, mtu) - _HEADER_BYTES[sock.family], MAX_PACKET_BYTES)
    except OSError:  # sandboxed kernels lack these
        raise OSError(errno.EMSGSIZE, "the route's MTU is not known") from None
