"""Listening sockets."""

import contextlib
import errno
import socket

from dmfpeer.daemon.address import Address, family_of, socket_address, zoned_host
from dmfpeer.daemon.resolver import look_up
from dmfpeer.errors import DmfpeerError

BACKLOG = 1024
_TCP_NOTSENT_LOWAT = 25  # some builds of Python lack the constant
_ADVICE = {
    errno.EADDRINUSE: "stop the program that has the port, or choose another",
    errno.EADDRNOTAVAIL: "give an address of this host",
    errno.EACCES: "choose a port above 1023",
}


def bind(address: Address, kind: socket.SocketKind, flag: str) -> socket.socket:
    """A bound, non-blocking socket. An empty host takes IPv4, and IPv6 where the kernel has it."""
    sock = None
    try:
        host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        # Of a name's addresses IPv4 comes first, so that "localhost" is where clients look by default.
        host = min(look_up(host), key=family_of)
        sock = socket.socket(family_of(host), kind | socket.SOCK_NONBLOCK)
        if host == "::":
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        if kind == socket.SOCK_STREAM:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(socket_address(host, address.port))
        if kind == socket.SOCK_STREAM:
            sock.listen(BACKLOG)
    except OSError as error:
        if sock:
            sock.close()
        advice = _ADVICE.get(error.errno or 0, "check the address")
        protocol = "TCP" if kind == socket.SOCK_STREAM else "UDP"
        raise DmfpeerError(
            f"cannot listen on {address} ({protocol}): {error.strerror}; {advice} with {flag}"
        ) from None
    return sock


def delay_acks(sock: socket.socket) -> None:
    """Let acknowledgments ride on the request and the reply, which follow at once: two packets fewer."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)


def send_as_read(sock: socket.socket) -> None:
    """Queue little for a client: behind megabytes of kernel buffer, a slow reader looks stalled."""
    with contextlib.suppress(OSError):  # sandboxed kernels lack it
        sock.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, 128 << 10)


def local_address(sock: socket.socket) -> Address:
    bound = sock.getsockname()
    return Address(zoned_host(bound), bound[1])
