"""ICMP echo, on a ping socket or else a raw one."""

import asyncio
import contextlib
import itertools
import secrets
import socket
import struct
import time

import icmplib

from dmfpeer.core.orders import PROBE_TIMEOUT_S
from dmfpeer.daemon.address import family_of, unzoned
from dmfpeer.daemon.probe.timing import Flight, Outcome, Packet, Stopwatch

# A socket that loses a probe is replaced, since a firewall may have turned against its echo id. This is
# the least age for that, which keeps a lossy path from churning sockets.
MIN_SOCKET_AGE_S = 2 * PROBE_TIMEOUT_S

_SOCKET_CLASS = {socket.AF_INET: icmplib.ICMPv4Socket, socket.AF_INET6: icmplib.ICMPv6Socket}
_ECHO_REPLY = {socket.AF_INET: 0, socket.AF_INET6: 129}
# ICMP_FILTER and ICMP6_FILTER, set to pass echo replies only: a raw socket sees all of the host's ICMP.
_ALL_BUT_REPLIES_6 = struct.pack("@8I", *(~(2 * (n == 4)) & 0xFFFFFFFF for n in range(8)))
_REPLIES_ONLY = {
    socket.AF_INET: (255, 1, struct.pack("@I", 0xFFFFFFFE)),
    socket.AF_INET6: (socket.IPPROTO_ICMPV6, 1, _ALL_BUT_REPLIES_6),
}


class _Channel:
    """A socket and its echo id."""

    def __init__(self, family: socket.AddressFamily, source: str | None) -> None:
        try:
            self.icmp = _SOCKET_CLASS[family](source, privileged=False)
        except icmplib.ICMPSocketError:
            self.icmp = _SOCKET_CLASS[family](source, privileged=True)
            with contextlib.suppress(OSError):
                self.icmp.sock.setsockopt(*_REPLIES_ONLY[family])
        self.family = family
        self.echo_id = secrets.randbits(16)
        self.opened_at = time.monotonic()


class Pinger:
    def __init__(self, stopwatch: Stopwatch, source: str) -> None:
        """`source` is the address to send from, or empty to let the kernel choose."""
        self._stopwatch = stopwatch
        self._source = source
        self._sequence = itertools.count()
        self._channels: dict[socket.AddressFamily, _Channel] = {}
        self._errors: dict[socket.AddressFamily, str] = {}
        for family in _SOCKET_CLASS:
            self._open(family)

    def can_ping(self, host: str) -> bool:
        return family_of(host) in self._channels

    def why_not(self, family: socket.AddressFamily) -> str | None:
        return None if family in self._channels else self._errors[family]

    def socket_kind(self, family: socket.AddressFamily) -> str | None:
        channel = self._channels.get(family)
        return None if channel is None else "raw" if channel.icmp.is_privileged else "ping"

    def ping(self, host: str) -> asyncio.Future[Outcome]:
        channel = self._channels[family_of(host)]

        def send(flight: Flight) -> int:
            # The host as bytes spares the daemon the IDNA codec and its tables.
            request = icmplib.ICMPRequest(
                host.encode(), channel.echo_id, next(self._sequence), payload=flight.token
            )
            try:
                channel.icmp.send(request)
            except icmplib.SocketBroadcastError:  # icmplib's name for any EPERM or EACCES
                raise OSError("not permitted by this host's firewall or routes") from None
            except icmplib.ICMPSocketError as error:
                raise OSError(str(error)) from None
            return int(request.time * 1e9)

        outcome = self._stopwatch.launch("icmp", unzoned(host), "", send)
        outcome.add_done_callback(lambda done: self._renew_after_loss(channel, done))
        return outcome

    def _renew_after_loss(self, channel: _Channel, outcome: asyncio.Future[Outcome]) -> None:
        if outcome.cancelled() or outcome.result().result not in ("timeout", "error"):
            return
        in_use = self._channels[channel.family] is channel
        if in_use and time.monotonic() - channel.opened_at >= MIN_SOCKET_AGE_S and self._open(channel.family):
            # Other probes may still be out on the old socket.
            asyncio.get_running_loop().call_later(
                PROBE_TIMEOUT_S, lambda: self._stopwatch.release(channel.icmp.sock)
            )

    def _open(self, family: socket.AddressFamily) -> bool:
        source = self._source if self._source and family_of(self._source) == family else None
        try:
            channel = self._channels[family] = _Channel(family, source)
        except icmplib.SocketPermissionError:
            self._errors[family] = (
                "no permission for ICMP: add this process's group to net.ipv4.ping_group_range, "
                "or grant CAP_NET_RAW"
            )
            return False
        except icmplib.ICMPSocketError as error:
            self._errors[family] = f"cannot open an ICMP socket: {error}"
            return False
        # Only a raw IPv4 socket delivers the IP header too.
        has_header = channel.icmp.is_privileged and family == socket.AF_INET

        def receive(packet: Packet) -> None:
            start = (packet.data[0] & 0xF) * 4 if has_header else 0
            is_reply = packet.data[start : start + 1] == bytes([_ECHO_REPLY[family]])
            if is_reply and (flight := self._stopwatch.flight_of("icmp", packet)):
                self._stopwatch.land(flight, packet)

        self._stopwatch.watch(channel.icmp.sock, receive)
        return True
