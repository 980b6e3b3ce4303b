"""Models and checkpoints are npz files, written a block at a time and put in place only when whole."""

import json
import math
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmfpeer.atomic import replacing
from dmfpeer.datasets.arrays import DAMAGED, describe
from dmfpeer.datasets.files import reading
from dmfpeer.errors import InputError

ABOUT = "about.json"


@contextmanager
def create(path: Path, kind: str, version: int, about: dict[str, Any]) -> Iterator[zipfile.ZipFile]:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(ABOUT, json.dumps({"format": kind, "version": version, **about}, allow_nan=False))
        yield archive


def write_array(
    archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], blocks: Iterable[NDArray[Any]]
) -> None:
    """One float32 array, from blocks of its rows."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for block in blocks:
            member.write(block.astype("<f4", copy=False).tobytes())


def read_array(archive: zipfile.ZipFile, name: str) -> NDArray[np.float32]:
    with archive.open(f"{name}.npy") as member:
        shape, dtype = describe(member)
        if math.prod(shape) * max(1, dtype.itemsize) > archive.getinfo(member.name).file_size:
            raise ValueError(name)
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False).astype(np.float32, copy=False)


@contextmanager
def opened(path: Path, kind: str, version: int, fix: str) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """The archive and what it says of itself. `version` is the newest that the caller knows."""
    try:
        with reading(path), zipfile.ZipFile(path) as archive:
            # Nothing is written compressed, so nothing can take much more memory than the file's size.
            size = path.stat().st_size
            if any(member.compress_type or member.file_size > size for member in archive.infolist()):
                raise zipfile.BadZipFile
            about = json.loads(archive.read(ABOUT))
            if about["format"] != kind:
                raise ValueError(about["format"])
            if about["version"] > version:
                raise InputError(f"{path} is from a newer release; upgrade dmfpeer")
            yield archive, about
    except (*DAMAGED, KeyError):
        raise InputError(f"{path} is not a {kind}, or is damaged; {fix}") from None
