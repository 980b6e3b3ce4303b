"""The state file, for a warm restart.

    file = "dmfpeer-state" | version (1 byte) | CRC-32 of the rest (4) | msgpack map

It is a cache: whatever is wrong with it, the daemon starts.
"""

import contextlib
import logging
import os
import struct
import time
import zlib
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgpack
import msgspec

log = logging.getLogger(__name__)

# Version 2 added the members' positions in their sites.
STATE_VERSION = 2
# Several times what the largest cluster writes.
MAX_STATE_BYTES = 64 << 20
_MAGIC = b"dmfpeer-state"
_HEADER = struct.Struct(f"!{len(_MAGIC)}sBI")


class Saved(msgspec.Struct):
    saved_at: float  # wall clock: the monotonic one does not outlive a reboot
    keys: list[str]  # fingerprints, which tie the members to their cluster
    peer: dict[str, Any]

    @property
    def downtime_s(self) -> float:
        """A clock set back says nothing good about the state's age, so that counts as downtime too."""
        return abs(time.time() - self.saved_at)


def encode_state(saved: Saved) -> bytes:
    body: bytes = msgpack.packb(msgspec.structs.asdict(saved))
    return _HEADER.pack(_MAGIC, STATE_VERSION, zlib.crc32(body)) + body


def decode_state(data: bytes) -> Saved:
    """Raises ValueError."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise ValueError("it is not a dmfpeer state file")
    _, version, checksum = _HEADER.unpack_from(data)
    if not 1 <= version <= STATE_VERSION:
        raise ValueError(f"it has version {version}, and this release reads up to version {STATE_VERSION}")
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise ValueError("it is cut short or damaged")
    saved = msgspec.convert(msgpack.unpackb(body), Saved)
    if not 0 <= saved.saved_at < 2**40:
        raise ValueError("its date is impossible")
    return saved


class StateFile:
    def __init__(self, directory: Path, name: str) -> None:
        # By name, so that several daemons can share a folder.
        self.path = directory / f"{quote(name.casefold(), safe='')[:200]}.state"
        self._error: str | None = None

    def read(self, fingerprints: list[str]) -> Saved | None:
        try:
            with self.path.open("rb") as file:
                saved = decode_state(file.read(min(os.fstat(file.fileno()).st_size, MAX_STATE_BYTES)))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            self.set_aside(str(error))
            return None
        if not set(saved.keys) & set(fingerprints):
            # Its members would be gossiped to, and probed by, a cluster that they never joined.
            self.set_aside("it was written under other cluster keys")
            return None
        return saved

    def set_aside(self, why: str) -> None:
        log.warning("starting afresh: cannot use %s (kept as .bad): %s", self.path, why)
        with contextlib.suppress(OSError):
            self.path.replace(self.path.with_suffix(".bad"))

    def write(self, data: bytes) -> None:
        """Replace the file atomically. Blocks. A failure leaves the old file, and shows in `problems`."""
        scratch = self.path.with_suffix(".tmp")
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            scratch.unlink(missing_ok=True)
            with open(scratch, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(self.path)
            self._error = None
        except OSError as error:
            self._error = error.strerror
            with contextlib.suppress(OSError):
                scratch.unlink()

    def problems(self) -> list[str]:
        if self._error is None:
            return []
        return [f"cannot save {self.path}: {self._error}; free the space or change --state-dir"]
