"""The one reader of latency files. docs/latency-files.md lists the layouts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dmfpeer.datasets.arrays import read_arrays
from dmfpeer.datasets.cells import CellError, is_number, quoted
from dmfpeer.datasets.columns import edge_columns
from dmfpeer.datasets.files import suffix_of, text_sizes
from dmfpeer.datasets.grid import as_grid, read_grid
from dmfpeer.datasets.maps import read_json
from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.datasets.pairs import SMALLER, Pairs, RawMatrix, check_size
from dmfpeer.datasets.table import Table, sniff_table
from dmfpeer.datasets.units import MS_PER_UNIT
from dmfpeer.errors import InputError

# Real sets have spikes of 90 s. An hour is a wrong unit or a column of timestamps.
MAX_RTT_MS = 3_600_000
# Parsing this much text takes about a minute.
MAX_TEXT_LENGTH = 500_000_000
# The King and Meridian sets list numbered hosts and microseconds, with no header to say so. No network has
# a median RTT of this many milliseconds.
KING_MIN_MEDIAN = 1_000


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
    suffix, usual = suffix_of(path), "ms"
    if suffix in (".npy", ".npz"):
        raw = read_arrays(path, columns)
    elif suffix == ".json":
        pairs, origin = read_json(path, columns)
        raw = pairs.matrix(origin)
    else:
        raw, usual = _read_text(path, columns)
    return _in_milliseconds(path, raw, unit or raw.origin.unit or usual)


def _read_text(path: Path, chosen: Sequence[str] | None) -> tuple[RawMatrix, str]:
    """The matrix, and the unit that is usual for its layout."""
    for characters, lines in text_sizes(path):
        if characters > MAX_TEXT_LENGTH:
            raise InputError(f"{path} is over {MAX_TEXT_LENGTH // 10**6} MB of text; {SMALLER}")
        check_size(path, 0, lines)
    table = sniff_table(path)
    if not table.head:
        raise InputError(f"{path} has a header but no rows of numbers; export it again")
    if not chosen and (grid := as_grid(table)):
        return read_grid(grid), "ms"
    raw = _read_edges(table, chosen)
    if not table.header and all(name.isdecimal() for name in raw.names):
        measured = raw.values[raw.values > 0]
        if measured.size and np.median(measured) >= KING_MIN_MEDIAN:
            return raw, "us"
    return raw, "ms"


def _read_edges(table: Table, chosen: Sequence[str] | None) -> RawMatrix:
    table, columns = edge_columns(table, chosen, weights=False)
    pairs = Pairs(table.path)
    for line, cells, _ in table.rows():
        try:
            pairs.add(*columns.pair(cells), columns.number(cells, columns.value, table.decimal_comma))
        except CellError as error:
            raise table.error(line, error) from None
    raw = pairs.matrix(columns.origin(table.path))
    if not table.header and not chosen and any(is_number(name) and "." in name for name in raw.names):
        raise InputError(f"{table.path} is not a square matrix; if it is an edge list, give --columns 1,2,3")
    return raw


def _in_milliseconds(path: Path, raw: RawMatrix, unit: str) -> LatencyMatrix:
    names, values = raw.names, raw.values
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
    return LatencyMatrix(tuple(names), values, unit, raw.origin)
