"""The authenticated UDP echo: a probe that needs no privilege, and that only the named daemon can answer.

    packet = MAC (16 bytes) | version (1) | kind (1) | nanoseconds held (4) | greeting | token (8)

A reply is never larger than its request, so the echo amplifies nothing. The MAC also covers the name of the
peer that is probed. The responder says how long it held the packet, and that time is taken off the RTT.

Only a greeting request has the core's greeting. A padded request fills the route's MTU after its token. Both
get the usual small reply, and go only to a peer whose replies say that it takes them: to older peers they are
malformed, while those take any kind but 0 as a reply.
"""

import asyncio
import contextlib
import hmac
import secrets
import socket
import struct
import time
from collections.abc import Callable

from dmfpeer.core.gossip.greetings import GREETING
from dmfpeer.daemon.address import Address, family_of, mapped, socket_address, unzoned
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.probe.ports import SourcePorts, fill_route
from dmfpeer.daemon.probe.timing import (
    MAX_CLOCK_STEP_NS,
    TOKEN_BYTES,
    UNSTAMPED,
    Flight,
    Outcome,
    Packet,
    Stopwatch,
    clock_offset_ns,
)
from dmfpeer.daemon.sockets import local_address, note_destinations, reply_source
from dmfpeer.daemon.transport.keys import Key, Keyring
from dmfpeer.recent import Recent

ECHO_VERSION = 1
# Peers remembered. A forgotten one gets no padded request until it has answered a plain one.
MAX_PEERS = 1024
_REQUEST, _REPLY, _PADDED_REQUEST, _GREETING_REQUEST = 0, 2, 3, 4  # 1 is the reply of an older peer
_MAC_BYTES = 16
_FIELDS = struct.Struct("!BBI")
_HEADER_BYTES = _MAC_BYTES + _FIELDS.size
PACKET_BYTES = _HEADER_BYTES + TOKEN_BYTES
_HELD_UNKNOWN = 0xFFFFFFFF
_MSG_PROBE = 0x10  # look the route up, and send nothing


class Echo:
    """Both ends of the echo, on the peer port's UDP socket and from new source ports."""

    def __init__(
        self,
        sock: socket.socket,
        name: str,
        keyring: Keyring,
        is_member: Callable[[str], bool],
        greeted: Callable[[bytes], None],
        stopwatch: Stopwatch,
        counters: Counters,
    ) -> None:
        self._sock = sock
        self._name = name
        self._keyring = keyring
        self._is_member, self._greeted = is_member, greeted
        self._stopwatch = stopwatch
        self._rejected = counters.rejected
        self._clock_offset_ns = clock_offset_ns()
        self._takes_padding: Recent[str, bool] = Recent(MAX_PEERS)
        listening = local_address(sock)
        self._ports = SourcePorts(stopwatch, "" if listening.wildcard else listening.host, self._receive)
        note_destinations(sock)
        stopwatch.watch(sock, self._receive)

    def ping(self, name: str, address: Address, greeting: bytes = b"") -> asyncio.Future[Outcome]:
        """From the peer port."""

        def send(flight: Flight) -> int:
            self._check_family(address)
            host = mapped(address.host) if self._sock.family == socket.AF_INET6 else address.host
            packet = self._request(name, greeting, flight.token)
            destination = socket_address(host, address.port)
            sent_ns = time.time_ns()
            self._sock.sendto(packet, destination)
            return sent_ns

        return self._stopwatch.launch("udp", unzoned(address.host), name, send)

    def ping_afresh(
        self, name: str, address: Address, greeting: bytes = b"", *, full_size: bool = False
    ) -> asyncio.Future[Outcome]:
        """From a new source port."""

        def send(flight: Flight) -> int:
            self._check_family(address)
            sock = self._ports.lend(address, flight)
            if full_size:  # random, so that no tunnel can compress it
                padding = secrets.token_bytes(max(0, fill_route(sock) - PACKET_BYTES - TOKEN_BYTES))
                packet = _pack(self._keyring.keys[0], name, _PADDED_REQUEST, 0, flight.token)
                packet += padding + flight.token
            else:
                packet = self._request(name, greeting, flight.token)
            sent_ns = time.time_ns()
            sock.send(packet)
            return sent_ns

        return self._stopwatch.launch("udp", unzoned(address.host), name, send)

    def takes_padding(self, name: str) -> bool:
        return self._takes_padding.get(name, False)

    def _request(self, name: str, greeting: bytes, token: bytes) -> bytes:
        if greeting and self.takes_padding(name):
            return _pack(self._keyring.keys[0], name, _GREETING_REQUEST, 0, greeting + token)
        return _pack(self._keyring.keys[0], name, _REQUEST, 0, token)

    def _check_family(self, address: Address) -> None:
        if self._sock.family == socket.AF_INET and family_of(address.host) != socket.AF_INET:
            raise OSError("--listen is an IPv4 address")

    def _receive(self, packet: Packet) -> None:
        if len(packet.data) < PACKET_BYTES:
            self._rejected["malformed"] += 1
            return
        version, kind, held_ns = _FIELDS.unpack_from(packet.data, _MAC_BYTES)
        size = PACKET_BYTES + GREETING.size * (kind == _GREETING_REQUEST)
        signed = packet.data[:size]
        if len(packet.data) != size and kind != _PADDED_REQUEST:
            self._rejected["malformed"] += 1
        elif version != ECHO_VERSION:
            self._rejected["version"] += 1
        elif kind in (_REQUEST, _PADDED_REQUEST, _GREETING_REQUEST):
            self._answer(packet, signed)
        elif (flight := self._stopwatch.flight_of("udp", packet)) and self._signer(signed, flight.name):
            self._takes_padding[flight.name] = kind == _REPLY
            self._stopwatch.land(flight, packet, None if held_ns == _HELD_UNKNOWN else held_ns)

    def _answer(self, packet: Packet, signed: bytes) -> None:
        key = self._signer(signed, self._name)
        if key is None:
            return
        if not self._is_member(packet.host):
            self._rejected["stranger"] += 1
            return
        offset_ns, previous_ns = clock_offset_ns(), self._clock_offset_ns
        self._clock_offset_ns = offset_ns
        source = reply_source(packet.ancillary)
        # What follows the reading of the clock counts as RTT. After a dry run, that is no more than a ping's
        # reply takes. A sandbox, which gives no stamps, may not know the flag.
        if packet.clock == "kernel":
            source.append(UNSTAMPED)
            with contextlib.suppress(OSError):
                self._sock.sendmsg([b""], source, _MSG_PROBE, packet.source)
        held_ns = time.time_ns() - packet.stamp_ns
        if abs(offset_ns - previous_ns) > MAX_CLOCK_STEP_NS or not 0 <= held_ns < _HELD_UNKNOWN:
            held_ns = _HELD_UNKNOWN
        with contextlib.suppress(OSError):  # to the prober this is one lost packet
            reply = _pack(key, self._name, _REPLY, held_ns, signed[-TOKEN_BYTES:])
            self._sock.sendmsg([reply], source, 0, packet.source)
        if greeting := signed[_HEADER_BYTES:-TOKEN_BYTES]:
            self._greeted(greeting)

    def _signer(self, signed: bytes, name: str) -> Key | None:
        mac, fields = signed[:_MAC_BYTES], signed[_MAC_BYTES:]
        for key in self._keyring.keys:
            if hmac.compare_digest(mac, _mac(key, name, fields)):
                return key
        self._rejected["key"] += 1
        return None


def _mac(key: Key, name: str, fields: bytes) -> bytes:
    return key.derive(b"echo", fields + name.casefold().encode(), _MAC_BYTES)


def _pack(key: Key, name: str, kind: int, held_ns: int, rest: bytes) -> bytes:
    fields = _FIELDS.pack(ECHO_VERSION, kind, held_ns) + rest
    return _mac(key, name, fields) + fields
