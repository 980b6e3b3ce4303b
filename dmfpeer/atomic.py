"""Writes a file so that a failure leaves the earlier one as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dmfpeer.errors import DmfpeerError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path`, and its permissions, once it is whole and on disk."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device has nothing to lose, and must stay.
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".dmfpeer-{secrets.token_hex(4)}.partial")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DmfpeerError(
            f"cannot write {path}: {error.strerror or error}; make room or choose another place"
        ) from None
