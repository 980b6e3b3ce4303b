"""Cluster keys and the file that holds them."""

import base64
import hashlib
import secrets
from pathlib import Path

from dmfpeer.daemon.textfile import read_text
from dmfpeer.errors import InputError

KEY_BYTES = 32
# A forged packet is tried against every key; a rotation needs two.
MAX_KEYS = 8


class Key:
    """One cluster key. The secret is only used to derive others, and never leaves this class."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def derive(self, purpose: bytes, data: bytes, size: int) -> bytes:
        """Keyed BLAKE2b of `data`; results for different purposes are unrelated."""
        return hashlib.blake2b(data, key=self._secret, person=purpose, digest_size=size).digest()

    @property
    def fingerprint(self) -> str:
        """Tells keys apart in logs and status, and says nothing about the secret."""
        return self.derive(b"fingerprint", b"", 4).hex()


class Keyring:
    """The keys in use: the first seals, all open. A reload replaces `keys`."""

    def __init__(self, keys: list[Key]) -> None:
        self.keys = keys

    @property
    def fingerprints(self) -> list[str]:
        return [key.fingerprint for key in self.keys]


def generate_key() -> str:
    return base64.b64encode(secrets.token_bytes(KEY_BYTES)).decode()


def read_keys(path: Path) -> list[Key]:
    """One key a line; blank lines and # comments are skipped. No message quotes a line."""
    found: dict[bytes, Key] = {}
    try:
        lines = read_text(path, "key file").splitlines()
    except InputError as error:
        raise InputError(f"{error} ('dmfpeer keygen' prints a new key)") from None
    for number, line in enumerate(lines, 1):
        if text := line.partition("#")[0].strip():
            try:
                secret = base64.b64decode(text, validate=True)
            except ValueError:
                secret = b""
            if len(secret) != KEY_BYTES:
                raise InputError(
                    f"{path}, line {number}: not a cluster key ({KEY_BYTES} bytes in base64); "
                    "copy it again, or make one with 'dmfpeer keygen'"
                )
            found[secret] = Key(secret)
    if not found:
        raise InputError(f"{path} holds no key; make one with 'dmfpeer keygen'")
    if len(found) > MAX_KEYS:
        raise InputError(f"{path} holds {len(found)} keys and the limit is {MAX_KEYS}; remove retired ones")
    return list(found.values())
