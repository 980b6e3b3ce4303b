"""Opens input files, and refuses one that unpacks to far more than any measurements would."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from dmfpeer.errors import InputError

# Measurements pack to a tenth of their size or so. Only a repeated row packs to a hundredth.
MAX_EXPANSION = 100
# This much is read in seconds, however well it packs.
SMALL_BYTES = 10_000_000
BLOCK_CHARACTERS = 1 << 20

_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# The number or date that rotation adds: rtt.log.1, rtt.log-20240501, rtt.log.2024-05-01T12.
_ROTATION = re.compile(r"[-._]\d[-._:\dtz]*$")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into a message."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError):
        raise InputError(f"{path} is damaged or cut short; copy or export it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory; take a sample") from None


def suffix_of(path: Path) -> str:
    """In lower case, and before what compression and rotation add."""
    name = path.stem if path.suffix.lower() in _UNPACKERS else path.name
    return Path(_ROTATION.sub("", name.lower())).suffix


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    with reading(path):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file; save the data to a file and name that")
        with _UNPACKERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as stream:
            yield stream


def check_expansion(path: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(SMALL_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which measurements do not; "
            "if it is sound, save it as plain text"
        )


def text_sizes(path: Path) -> Iterator[tuple[int, int]]:
    """The characters and lines so far, block by block. Counting is far quicker than parsing."""
    characters = lines = 0
    with open_text(path) as stream:
        while block := stream.read(BLOCK_CHARACTERS):
            characters, lines = characters + len(block), lines + block.count("\n")
            check_expansion(path, characters)
            yield characters, lines


def check_packed(path: Path) -> None:
    if path.suffix.lower() in _UNPACKERS:
        for _ in text_sizes(path):
            pass
