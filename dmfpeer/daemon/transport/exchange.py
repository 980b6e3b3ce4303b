"""The exchange between two peers: one TCP connection, one sealed POST, one sealed reply."""

import asyncio
import contextlib
import errno
import logging
import os
import socket
from collections.abc import Callable

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from dmfpeer.core import limits
from dmfpeer.core.orders import CALL_DEADLINE_S, CLOSED, TIMEOUT, Call, Contact, Failure, Frame
from dmfpeer.core.peer import Peer
from dmfpeer.core.wire import PeerError
from dmfpeer.daemon import clock
from dmfpeer.daemon.address import Address, family_of, socket_address, unmapped, zoned_host
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.http.refusal import Refusal, read_body
from dmfpeer.daemon.sockets import delay_acks
from dmfpeer.daemon.transport import sealing
from dmfpeer.daemon.transport.keys import Keyring
from dmfpeer.daemon.transport.zones import Zones
from dmfpeer.recent import Recent

log = logging.getLogger(__name__)

EXCHANGE_PATH = "/v1/exchange"
MAX_ENVELOPE_BYTES = limits.MAX_BODY_BYTES + sealing.OVERHEAD_BYTES
# Addresses that peers have lately connected from.
MAX_REMEMBERED_PEERS = 1024
SOURCE_LIFE_S = 600.0
_UNSENT_HEADERS = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
_MAX_QUOTED_CHARS = 200


class ExchangeServer:
    """The peer port's only route."""

    def __init__(
        self, peer: Peer, keyring: Keyring, counters: Counters, zones: Zones, served: Callable[[], None]
    ) -> None:
        self._peer, self._served = peer, served
        self._zones = zones
        self._keyring = keyring
        self._rejected = counters.rejected
        self._sources: Recent[str, float] = Recent(MAX_REMEMBERED_PEERS)

    def is_member(self, host: str) -> bool:
        """Behind NAT, or with several interfaces, a member sends from an address it does not advertise."""
        return self._peer.view.is_member_host(host) or clock.now() < self._sources.get(host, 0.0)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        source = unmapped(self._zones.detach(zoned_host(request.get_extra_info("peername") or ("",))))
        if request.method != "POST" or request.raw_path != EXCHANGE_PATH:
            self._rejected["malformed"] += 1
            raise Refusal(
                404, "not_found", "this port is for dmfpeer's peers; queries go to the --api address"
            )
        try:
            reply = self._reply(await read_body(request, MAX_ENVELOPE_BYTES), source)
        except Refusal as refusal:
            self._note(refusal.code, source, refusal)
            raise
        except PeerError as error:
            self._note(error.reason, source, error)
            raise Refusal(403 if error.reason == "key" else 400, error.reason, str(error)) from None
        self._served()
        return web.Response(body=reply)

    def _reply(self, envelope: bytes, source: str) -> bytes:
        now = clock.now()
        request, key = sealing.unseal(self._keyring.keys, sealing.REQUEST, envelope)
        reply = self._peer.serve(request, source, now)
        if reply.body:
            self._sources[source] = now + SOURCE_LIFE_S
        # The request's own key: the one that its sender is sure to have, halfway through a rotation.
        return sealing.seal(key, sealing.reply_context(envelope), reply)

    def _note(self, reason: str, source: str, error: Exception) -> None:
        self._rejected[reason] += 1
        log.warning("refused an exchange from %s: %s", source, error)


class _RefusalBody(msgspec.Struct):
    error: str
    message: str


class ExchangeClient:
    def __init__(self, peer: Peer, keyring: Keyring, counters: Counters, zones: Zones, source: str) -> None:
        """`source` is the address to connect from, or empty to let the kernel choose."""
        self._peer = peer
        self._keyring = keyring
        self._counters = counters
        self._zones = zones
        self._source = source
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1.0, socket_factory=self._socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=_UNSENT_HEADERS,
            auto_decompress=False,
        )

    async def close(self) -> None:
        await self._session.close()

    async def exchange(self, call: Call) -> None:
        """Carry an exchange's calls until the core says that it has ended."""
        outcome: Call | Failure | None = call
        while isinstance(outcome, Call):
            reply = await self._send(outcome)
            outcome = self._peer.replied(outcome, reply, clock.now())
        self._count(call.contact, outcome)

    def _count(self, contact: Contact, failure: Failure | None) -> None:
        if failure is None:
            self._counters.exchanges["ok"] += 1
        elif failure.result != "self":
            self._counters.exchanges[failure.result] += 1
            if failure.result == "invalid":
                self._counters.rejected[failure.reason] += 1
            # Silence is routine in a fleet, and the core judges it. A refusal needs an operator.
            level = logging.WARNING if failure.result in ("refused", "invalid") else logging.DEBUG
            whom = f"{contact.name} {Address(contact.host, contact.port)}".strip()
            log.log(level, "exchange with %s failed: %s", whom, failure.text)

    async def _send(self, call: Call) -> Frame | Failure:
        try:
            async with asyncio.timeout(CALL_DEADLINE_S):
                address = Address(self._zones.attach(call.contact.host), call.contact.port)
                return await self._post(address, call.frame)
        except PeerError as error:
            return Failure("invalid", f"bad reply: {error}", error.reason)
        except TimeoutError:
            return TIMEOUT
        except OSError as error:
            text = os.strerror(error.errno) if error.errno else str(error)
            return Failure("error", text, CLOSED if error.errno == errno.ECONNREFUSED else "")
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            return Failure("error", "the connection closed early, or did not speak HTTP")

    async def _post(self, address: Address, frame: Frame) -> Frame | Failure:
        key = self._keyring.keys[0]
        envelope = sealing.seal(key, sealing.REQUEST, frame)
        url = URL(f"http://{address}{EXCHANGE_PATH}", encoded=True)
        # Only a request for a ticket is followed by another on its connection.
        headers = {"Connection": "close"} if frame.body else None
        received = bytearray()
        async with self._session.post(url, data=envelope, headers=headers, allow_redirects=False) as response:
            while chunk := await response.content.readany():
                received += chunk
                if len(received) > MAX_ENVELOPE_BYTES:
                    raise PeerError("too_large", f"over {MAX_ENVELOPE_BYTES} bytes")
        if response.status != 200:
            return _refusal(response.status, bytes(received))
        return sealing.unseal([key], sealing.reply_context(envelope), bytes(received))[0]

    def _socket(self, info: aiohttp.AddrInfoType) -> socket.socket:
        sock = socket.socket(*info[:3])
        delay_acks(sock)
        if self._source and family_of(self._source) == sock.family:
            with contextlib.suppress(OSError):  # if the address is gone for now, any other will do
                sock.bind(socket_address(self._source, 0))
        return sock


def _refusal(status: int, body: bytes) -> Failure:
    """A refusal is not sealed, so its words are quoted and nothing is decided by them."""
    try:
        said = msgspec.json.decode(body, type=_RefusalBody)
    except (ValueError, RecursionError):
        return Failure("refused", f"HTTP status {status}; is this the --listen port of a dmfpeer?")
    return Failure("refused", f"it says {said.message[:_MAX_QUOTED_CHARS]!r}")
