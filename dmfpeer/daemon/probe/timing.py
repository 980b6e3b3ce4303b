"""Round trips timed by the kernel, so that a busy process or host does not lengthen them.

The receive stamp is taken as the packet arrives. The send stamp is SOF_TIMESTAMPING_TX_SCHED: after the
ARP lookup, but before the queue, whose delay is part of the path. Where a kernel gives no stamp, as gVisor
does not, the time is read in user space: just before the send, or just after the read. Stamps are
wall-clock, so each round trip is checked against the monotonic clock.
"""

import asyncio
import contextlib
import errno
import logging
import secrets
import select
import socket
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dmfpeer.core.orders import PROBE_TIMEOUT_S
from dmfpeer.daemon.address import unmapped
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.sockets import Ancillary

log = logging.getLogger(__name__)

# Linux constants that Python lacks.
_SO_TIMESTAMPNS = 35
_SO_TIMESTAMPING = 37
_STAMP_SENDS = 1 << 8 | 1 << 4  # SOF_TIMESTAMPING_TX_SCHED | SOF_TIMESTAMPING_SOFTWARE
# Sent with a packet that is no probe, whose stamp would only wake the daemon.
UNSTAMPED = (socket.SOL_SOCKET, _SO_TIMESTAMPING, bytes(4))
_TIMESPEC = struct.Struct("@ll")
# More than any jumbo frame. Filling loopback's 65,536 would prove nothing, and crowd the receiver's buffer.
MAX_PACKET_BYTES = 16_384
_READ_BYTES = MAX_PACKET_BYTES + 512  # a send stamp comes with the packet's headers
_ANCILLARY_BYTES = 512
# Errors that say nothing of a path's health: no descriptor to spare, and path-MTU discovery at work.
_BLAMELESS = (errno.EMFILE, errno.ENFILE, errno.EMSGSIZE)
# The most packets read from one socket before the loop gets a turn, so that a flood cannot starve the rest.
_READ_BATCH = 32

# Every probe packet ends in a random token. Unlike a sequence number it never wraps and cannot be guessed.
TOKEN_BYTES = 8
# Slewing moves both clocks alike, so any larger change between them is a step.
MAX_CLOCK_STEP_NS = 100_000
_CLOCK_READ_NS = 20_000

Clock = Literal["kernel", "user"]


class Packet(NamedTuple):
    data: bytes
    host: str
    source: tuple[str, int]
    stamp_ns: int
    ancillary: Ancillary
    clock: Clock


class Outcome(NamedTuple):
    result: Literal["ok", "timeout", "refused", "error", "discarded"]
    rtt_ms: float | None = None


# What "port unreachable" and "too big" make of a probe.
_ICMP_RESULTS = {errno.ECONNREFUSED: Outcome("refused"), errno.EMSGSIZE: Outcome("discarded")}


def clock_offset_ns() -> int:
    """Wall clock less monotonic clock, read again if the process was interrupted between the two."""
    for _ in range(3):
        before, wall, after = time.monotonic_ns(), time.time_ns(), time.monotonic_ns()
        if after - before < _CLOCK_READ_NS:
            break
    return wall - (before + after) // 2


@dataclass(slots=True)
class Flight:
    """One probe packet on its way."""

    method: str
    host: str
    name: str
    token: bytes
    outcome: asyncio.Future[Outcome]
    deadline: asyncio.TimerHandle
    clock_offset_ns: int
    sent_ns: int = 0
    stamped: bool = False


class _Watched(NamedTuple):
    sock: socket.socket
    receive: Callable[[Packet], None]
    flight: Flight | None  # the only one on a connected socket, which its errors are about


class Stopwatch:
    """Reads the probe sockets and matches replies to flights. Each flight ends exactly once."""

    def __init__(self, counters: Counters) -> None:
        self.clock: Clock | None = None  # which timed the latest reply
        self._counters = counters
        self._loop = asyncio.get_running_loop()
        self._flights: dict[bytes, Flight] = {}
        self._sockets: dict[int, _Watched] = {}
        # A send stamp makes a socket poll as failed, which uvloop takes as final. Behind an epoll
        # descriptor of our own it is just something to read.
        self._epoll = select.epoll()
        self._loop.add_reader(self._epoll.fileno(), self._poll)

    def watch(
        self, sock: socket.socket, receive: Callable[[Packet], None], flight: Flight | None = None
    ) -> None:
        sock.setblocking(False)
        with contextlib.suppress(OSError):  # sandboxed kernels lack these
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPING, _STAMP_SENDS)
        self._sockets[sock.fileno()] = _Watched(sock, receive, flight)
        self._epoll.register(sock, select.EPOLLIN)

    def release(self, sock: socket.socket) -> None:
        if self._sockets.pop(sock.fileno(), None):
            self._epoll.unregister(sock)
        sock.close()

    def close(self) -> None:
        for watched in list(self._sockets.values()):
            self.release(watched.sock)
        for flight in self._flights.values():
            flight.deadline.cancel()
        self._loop.remove_reader(self._epoll.fileno())
        self._epoll.close()

    def launch(
        self, method: str, host: str, name: str, send: Callable[[Flight], int]
    ) -> asyncio.Future[Outcome]:
        """`send` puts the token on the wire and returns the wall time just before; it may raise OSError."""
        token = secrets.token_bytes(TOKEN_BYTES)
        deadline = self._loop.call_later(PROBE_TIMEOUT_S, self._expire, token)
        flight = Flight(method, host, name, token, self._loop.create_future(), deadline, clock_offset_ns())
        self._flights[token] = flight
        try:
            flight.sent_ns = send(flight)
        except OSError as error:
            if error.errno != errno.EMSGSIZE:
                log.warning("cannot send a probe (%s) to %s: %s", method, host, error)
            self._end(flight, Outcome("discarded" if error.errno in _BLAMELESS else "error"))
        return flight.outcome

    def flight_of(self, method: str, packet: Packet) -> Flight | None:
        """The flight that `packet` answers: None for a duplicate, a latecomer or another host's reply."""
        flight = self._flights.get(packet.data[-TOKEN_BYTES:])
        return flight if flight and flight.method == method and flight.host == packet.host else None

    def land(self, flight: Flight, packet: Packet, held_ns: int | None = 0) -> None:
        """`held_ns` is how long the other end kept the packet, or None if it could not tell."""
        self.clock = packet.clock
        elapsed_ns = packet.stamp_ns - flight.sent_ns - (held_ns or 0)
        stepped = abs(clock_offset_ns() - flight.clock_offset_ns) > MAX_CLOCK_STEP_NS
        if stepped or held_ns is None or not 0 < elapsed_ns <= PROBE_TIMEOUT_S * 1e9:
            self._end(flight, Outcome("discarded"))
        else:
            self._end(flight, Outcome("ok", elapsed_ns / 1e6))

    def _expire(self, token: bytes) -> None:
        self._poll(_READ_BATCH)  # after a stall the reply may be waiting, with a good stamp
        if flight := self._flights.get(token):
            self._end(flight, Outcome("timeout"))

    def _end(self, flight: Flight, outcome: Outcome) -> None:
        del self._flights[flight.token]
        flight.deadline.cancel()
        self._counters.probes[flight.method, outcome.result] += 1
        if not flight.outcome.done():
            flight.outcome.set_result(outcome)

    def _poll(self, most: int = 1) -> None:
        """A further packet makes the loop call again, which is cheaper than always looking for one."""
        for descriptor, events in self._epoll.poll(0):
            watched = self._sockets[descriptor]
            if events & select.EPOLLERR:
                for packet in self._read(watched, socket.MSG_ERRQUEUE, _READ_BATCH):
                    # Bridges and tunnels stamp the packet again; the first stamp is the start.
                    flight = self._flights.get(packet.data[-TOKEN_BYTES:])
                    if flight and not flight.stamped and packet.clock == "kernel":
                        flight.sent_ns, flight.stamped = packet.stamp_ns, True
            for packet in self._read(watched, 0, most):
                watched.receive(packet)

    def _read(self, watched: _Watched, flags: int, most: int) -> list[Packet]:
        packets = []
        for _ in range(most):
            try:
                data, ancillary, _flags, source = watched.sock.recvmsg(_READ_BYTES, _ANCILLARY_BYTES, flags)
            except OSError as error:
                # Otherwise nothing more, or an ICMP error that the probe's timeout will stand for.
                result = _ICMP_RESULTS.get(error.errno or 0)
                if result and watched.flight and watched.flight.token in self._flights:
                    self._end(watched.flight, result)
                break
            packets.append(_stamped(data, ancillary, source))
        return packets


def _stamped(data: bytes, ancillary: Ancillary, source: tuple[str, int]) -> Packet:
    host = unmapped(source[0]) if source else ""
    for level, kind, value in ancillary:
        if (level, kind) == (socket.SOL_SOCKET, _SO_TIMESTAMPNS):
            seconds, nanoseconds = _TIMESPEC.unpack(value)
            return Packet(data, host, source, seconds * 1_000_000_000 + nanoseconds, ancillary, "kernel")
    return Packet(data, host, source, time.time_ns(), ancillary, "user")
