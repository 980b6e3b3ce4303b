"""Listening sockets."""

import contextlib
import errno
import resource
import socket

from dmfpeer.daemon.address import Address, family_of, socket_address, unmapped, zoned_host
from dmfpeer.daemon.resolver import look_up
from dmfpeer.errors import DmfpeerError

BACKLOG = 1024
MAX_CONNECTIONS = 256
# What a daemon holds open at rest, and a few for its state file and DNS.
OWN_DESCRIPTORS = 32
PKTINFO_BYTES = socket.CMSG_SPACE(20)
_IP_PKTINFO = 8  # Python 3.11 lacks the constant
_TCP_NOTSENT_LOWAT = 25  # some builds of Python lack the constant
_ADVICE = {
    errno.EADDRINUSE: "stop the program that has the port, or choose another",
    errno.EADDRNOTAVAIL: "give an address of this host",
    errno.EACCES: "choose a port above 1023",
}

Ancillary = list[tuple[int, int, bytes]]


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


def connection_limit() -> int:
    """For each port. All four together leave a fifth of the spare descriptors for outgoing connections."""
    spare = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - OWN_DESCRIPTORS
    return max(2, min(spare // 5, MAX_CONNECTIONS))


def is_local(host: str) -> bool:
    try:
        with socket.socket(family_of(host), socket.SOCK_DGRAM) as sock:
            sock.bind(socket_address(host, 0))
            sock.connect(sock.getsockname())  # it sends nothing, and fails after a bind by ip_nonlocal_bind
    except OSError:
        return False
    return True


def note_destinations(sock: socket.socket) -> None:
    """Have each datagram come with the address that it was sent to."""
    if sock.family == socket.AF_INET6:
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    else:
        sock.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)


def dialed_host(ancillary: Ancillary) -> str:
    for level, _, value in ancillary:
        if level == socket.IPPROTO_IP:
            return socket.inet_ntoa(value[4:8])
        return unmapped(socket.inet_ntop(socket.AF_INET6, value[:16]))
    return "127.0.0.1"


def reply_source(ancillary: Ancillary) -> Ancillary:
    """Reply from the address that was asked, on a host with several; routing picks the interface."""
    for level, kind, value in ancillary:
        if (level, kind) == (socket.IPPROTO_IP, _IP_PKTINFO):
            return [(level, kind, bytes(4) + value[4:])]
        if (level, kind) == (socket.IPPROTO_IPV6, socket.IPV6_PKTINFO):
            link_local = value[:2] == b"\xfe\x80"
            return [(level, kind, value if link_local else value[:16] + bytes(4))]
    return []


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
