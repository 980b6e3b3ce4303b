"""The one reader of latency files. docs/latency-files.md lists the layouts."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dmfpeer.datasets.arrays import read_arrays
from dmfpeer.datasets.cells import quoted
from dmfpeer.datasets.maps import read_json
from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.datasets.pairs import RawMatrix
from dmfpeer.datasets.table import reading, suffix_of
from dmfpeer.datasets.text import read_text
from dmfpeer.datasets.units import MS_PER_UNIT
from dmfpeer.errors import InputError

# Real sets have spikes of 90 s. An hour is a wrong unit or a column of timestamps.
MAX_RTT_MS = 3_600_000
# Parsing this much text takes about a minute.
MAX_FILE_BYTES = 500_000_000


def read_matrix(
    path: str | Path, *, unit: str | None = None, columns: Sequence[str] | None = None
) -> LatencyMatrix:
    """Read each direction as measured; `symmetric()` or `directed()` then fills in lone directions.

    `unit` overrides what the file says. `columns` picks an edge list's source, destination and value, by
    label or by number from 1.
    """
    path = Path(path)
    if unit is not None and unit not in MS_PER_UNIT:
        raise InputError(f"unknown unit {quoted(unit)}; use one of {', '.join(MS_PER_UNIT)}")
    with reading(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is over {MAX_FILE_BYTES // 10**6} MB; take a sample, or use `dmfpeer fit`"
            )
    suffix = suffix_of(path)
    if suffix in (".npy", ".npz"):
        raw = read_arrays(path)
    elif suffix == ".json":
        raw = read_json(path, columns)
    else:
        raw = read_text(path, columns)
    return _in_milliseconds(path, raw, unit or raw.unit or "ms")


def _in_milliseconds(path: Path, raw: RawMatrix, unit: str) -> LatencyMatrix:
    names, values = raw.names, raw.values
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{path} lists the host {quoted(name)} {count} times; give each its own name")
    diagonal = np.arange(len(names))
    values[:, diagonal, diagonal] = np.nan
    values[~((values > 0) & (values < np.inf))] = np.nan
    if np.isnan(values).all():
        raise InputError(f"{path} has no RTT above 0 between two hosts; check the file, or --columns")
    if np.nanmax(values) > MAX_RTT_MS / MS_PER_UNIT[unit]:
        frame, source, destination = np.unravel_index(np.nanargmax(values), values.shape)
        raise InputError(
            f"{path}: {values[frame, source, destination]:g} {unit} from {quoted(names[source])} to "
            f"{quoted(names[destination])} is over an hour; remove it, or give the right --unit"
        )
    values *= MS_PER_UNIT[unit]
    values[:, diagonal, diagonal] = 0
    return LatencyMatrix(tuple(names), values, unit)
