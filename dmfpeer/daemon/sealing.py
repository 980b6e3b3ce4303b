"""Secrecy, authenticity and freshness of exchanges, with no shared clock.

    envelope  = version (1 byte) | salt (16) | ChaCha20-Poly1305(ticket (16) | body) | tag (16)

Each envelope has a key of its own, derived from the cluster key and the salt, so that a large fleet can
use one cluster key for years without nearing the limit on random nonces. The associated data of a request
says "request"; that of a reply is its request's salt. So neither can pass for the other, and a reply is
good for one request only.

A request is fresh if it carries a ticket that the receiver issued lately and has not seen since. Every
reply carries the next ticket. A request without a good ticket is not read: its reply is a ticket alone.
"""

import itertools
import secrets
import struct
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from dmfpeer.core.wire import PeerError
from dmfpeer.daemon.keys import KEY_BYTES, Key

ENVELOPE_VERSION = 1
REQUEST = b"request"
_SALT_BYTES = 16
_TAG_BYTES = 16
_HEADER_BYTES = 1 + _SALT_BYTES
_NONCE = bytes(12)  # safe because no derived key is used twice
_TICKET = struct.Struct("!8sII")  # this run of the daemon, its age in seconds, a serial number
NO_TICKET = bytes(_TICKET.size)
OVERHEAD_BYTES = _HEADER_BYTES + _TICKET.size + _TAG_BYTES

# The longest that someone on the path can hold a request back and still have it read.
TICKET_LIFE_S = 180
# Spent tickets remembered: enough for 100 exchanges a second. Past it, the oldest expire early.
MAX_SPENT_TICKETS = 20_000


class Opened(NamedTuple):
    ticket: bytes
    body: bytes
    key: Key


def seal(key: Key, context: bytes, ticket: bytes, body: bytes) -> bytes:
    header = bytes([ENVELOPE_VERSION]) + secrets.token_bytes(_SALT_BYTES)
    return header + _cipher(key, header).encrypt(_NONCE, ticket + body, context)


def unseal(keys: list[Key], context: bytes, envelope: bytes) -> Opened:
    if len(envelope) < OVERHEAD_BYTES:
        raise PeerError("malformed", "too short to be a dmfpeer message")
    if envelope[0] != ENVELOPE_VERSION:
        raise PeerError(
            "version",
            f"envelope version {envelope[0]} cannot be read: this peer reads version {ENVELOPE_VERSION}",
        )
    for key in keys:
        try:
            plain = _cipher(key, envelope[:_HEADER_BYTES]).decrypt(_NONCE, envelope[_HEADER_BYTES:], context)
        except InvalidTag:
            continue
        return Opened(plain[: _TICKET.size], plain[_TICKET.size :], key)
    raise PeerError("key", "not sealed with a key of this cluster; compare the key files")


def reply_context(request: bytes) -> bytes:
    return request[:_HEADER_BYTES]


def _cipher(key: Key, header: bytes) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(key.derive(b"exchange", header, KEY_BYTES))


class TicketOffice:
    """Issues and redeems tickets.

    Issuing stores nothing, so replaying a request any number of times costs no memory and voids nobody's
    ticket. Tickets need no signature, since they only travel inside envelopes.
    """

    def __init__(self, now: float) -> None:
        self._run = secrets.token_bytes(8)
        self._started = now
        self._serials = itertools.count()
        self._spent: dict[bytes, int] = {}
        self._oldest_good = 0

    def issue(self, now: float) -> bytes:
        return _TICKET.pack(self._run, int(now - self._started), next(self._serials) & 0xFFFFFFFF)

    def redeem(self, ticket: bytes, now: float) -> bool:
        run, issued, _ = _TICKET.unpack(ticket)
        self._oldest_good = max(self._oldest_good, int(now - self._started) - TICKET_LIFE_S)
        if run != self._run or issued < self._oldest_good or ticket in self._spent:
            return False
        self._spent[ticket] = issued
        while self._spent:
            first, first_issued = next(iter(self._spent.items()))
            if first_issued >= self._oldest_good and len(self._spent) <= MAX_SPENT_TICKETS:
                break
            self._oldest_good = max(self._oldest_good, first_issued + 1)
            del self._spent[first]
        return True
