"""Secrecy and authenticity of exchanges. The core's tickets make them fresh.

    envelope  = version (1 byte) | salt (16) | ChaCha20-Poly1305(ticket (16) | body) | tag (16)

Each envelope has a key of its own, derived from the cluster key and the salt, so that a large fleet can
use one cluster key for years without nearing the limit on random nonces. The associated data of a request
says "request"; that of a reply is its request's salt. So neither can pass for the other, and a reply is
good for one request only.
"""

import secrets

from nacl.bindings import crypto_aead_chacha20poly1305_ietf_decrypt as decrypt
from nacl.bindings import crypto_aead_chacha20poly1305_ietf_encrypt as encrypt
from nacl.exceptions import CryptoError

from dmfpeer.core.gossip.tickets import NO_TICKET
from dmfpeer.core.orders import Frame
from dmfpeer.core.wire import PeerError
from dmfpeer.daemon.transport.keys import KEY_BYTES, Key

ENVELOPE_VERSION = 1
REQUEST = b"request"
_SALT_BYTES = 16
_TAG_BYTES = 16
_HEADER_BYTES = 1 + _SALT_BYTES
_NONCE = bytes(12)  # safe because no derived key is used twice
_TICKET_BYTES = len(NO_TICKET)
OVERHEAD_BYTES = _HEADER_BYTES + _TICKET_BYTES + _TAG_BYTES


def seal(key: Key, context: bytes, frame: Frame) -> bytes:
    header = bytes([ENVELOPE_VERSION]) + secrets.token_bytes(_SALT_BYTES)
    return header + encrypt(frame.ticket + frame.body, context, _NONCE, _own_key(key, header))


def unseal(keys: list[Key], context: bytes, envelope: bytes) -> tuple[Frame, Key]:
    """The frame, and the key that opened it."""
    if len(envelope) < OVERHEAD_BYTES:
        raise PeerError("malformed", "too short to be a dmfpeer message")
    if envelope[0] != ENVELOPE_VERSION:
        raise PeerError(
            "version",
            f"envelope version {envelope[0]} cannot be read: this peer reads version {ENVELOPE_VERSION}",
        )
    for key in keys:
        try:
            plain = decrypt(
                envelope[_HEADER_BYTES:], context, _NONCE, _own_key(key, envelope[:_HEADER_BYTES])
            )
        except CryptoError:
            continue
        return Frame(plain[:_TICKET_BYTES], plain[_TICKET_BYTES:]), key
    raise PeerError("key", "not sealed with a key of this cluster; compare the key files")


def reply_context(request: bytes) -> bytes:
    return request[:_HEADER_BYTES]


def _own_key(key: Key, header: bytes) -> bytes:
    return key.derive(b"exchange", header, KEY_BYTES)
