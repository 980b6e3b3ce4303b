"""Matrices in NumPy's npy and npz files."""

import io
import math
import tokenize
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets.cells import MAX_NAME_LENGTH, CellError, parse_name, quoted
from dmfpeer.datasets.files import reading, suffix_of
from dmfpeer.datasets.origin import Origin
from dmfpeer.datasets.pairs import RawMatrix, check_size, numbered
from dmfpeer.datasets.units import unit_in
from dmfpeer.errors import InputError

# What numpy and zipfile raise on a damaged, encrypted or foreign file.
DAMAGED = (
    ValueError,
    TypeError,
    SyntaxError,
    RuntimeError,
    OverflowError,
    tokenize.TokenError,
    zipfile.BadZipFile,
)
# Our own key, then the one in `simulate --save`.
KNOWN_KEYS = ("rtt_ms", "truth_ms")
# numpy refuses a longer header, but only after reading it.
MAX_HEADER_BYTES = 16_384


def read_arrays(path: Path, columns: Sequence[str] | None) -> RawMatrix:
    if columns:
        raise InputError(f"{path} is a matrix, not an edge list; leave out --columns")
    try:
        with reading(path):
            if suffix_of(path) == ".npy":
                with path.open("rb") as stream:
                    return _matrix(path, _load(path, stream), None, "")
            with zipfile.ZipFile(path) as archive:
                return _from_archive(path, archive)
    except CellError as error:
        raise InputError(f"{path}: {error}") from None
    except DAMAGED:
        raise InputError(f"{path} is not a NumPy file of numbers and plain strings; save it again") from None


def describe(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type that an array's header claims."""
    stream = io.BytesIO(stream.read(MAX_HEADER_BYTES))
    old = np.lib.format.read_magic(stream) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
        stream
    )
    return shape, dtype


def _load(path: Path, stream: IO[bytes]) -> NDArray[Any]:
    """Check the size that the header claims before anything is allocated."""
    shape, dtype = describe(stream)
    if dtype.itemsize > 4 * MAX_NAME_LENGTH:
        raise CellError(f"a name is over {MAX_NAME_LENGTH} characters; shorten it")
    check_size(path, max(shape[-2:], default=0), math.prod(shape) * max(1, dtype.itemsize // 8))
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def _from_archive(path: Path, archive: zipfile.ZipFile) -> RawMatrix:
    # numpy writes no other kind, and zipfile unpacks the others without a bound.
    if {member.compress_type for member in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise zipfile.BadZipFile
    members = {name.removesuffix(".npy"): name for name in archive.namelist() if name.endswith(".npy")}
    keys = [key for key in KNOWN_KEYS if key in members][:1]
    if not keys:
        keys = [key for key, name in members.items() if _is_matrix(*describe(archive.open(name)))]
    if len(keys) != 1:
        raise InputError(f"{path} holds {quoted(', '.join(members))}; save the matrix under the key rtt_ms")
    names = _load(path, archive.open(members["names"])) if "names" in members else None
    return _matrix(path, _load(path, archive.open(members[keys[0]])), names, keys[0])


def _is_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return len(shape) in (2, 3) and shape[-1] == shape[-2] and 0 not in shape and dtype.kind in "fiu"


def _matrix(path: Path, values: NDArray[Any], names: NDArray[Any] | None, key: str) -> RawMatrix:
    if not _is_matrix(values.shape, values.dtype):
        raise InputError(
            f"{path} holds {values.dtype.name} of shape {values.shape}; save numbers of shape "
            "(hosts, hosts) or (frames, hosts, hosts)"
        )
    hosts = values.shape[-1]
    if names is not None and names.shape != (hosts,):
        raise InputError(f"{path} has {names.size} names for {hosts} hosts; give each host one")
    labels = numbered(hosts) if names is None else [parse_name(name) for name in names.astype(str).tolist()]
    for name, count in Counter(labels).items():
        if count > 1:
            raise InputError(f"{path} lists the host {quoted(name)} {count} times; give each its own name")
    origin = Origin(str(path), f"the array {quoted(key)}" if key else "an array", unit_in(key))
    with np.errstate(all="ignore"):
        return RawMatrix(labels, values.astype(np.float64, copy=False).reshape(-1, hosts, hosts), origin)
