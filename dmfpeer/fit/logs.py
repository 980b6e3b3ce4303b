"""Streams edge lists in text or Parquet, a chunk at a time.

Polars parses what is plain. Any other chunk of text goes row by row through the matrix reader's own code,
so both accept the same files and give the same messages.
"""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dmfpeer.datasets.arrays import read_arrays
from dmfpeer.datasets.cells import CellError, parse_number
from dmfpeer.datasets.columns import Columns, choose_columns, edge_columns
from dmfpeer.datasets.files import check_expansion, check_packed, open_text, reading, suffix_of
from dmfpeer.datasets.grid import as_grid, read_grid
from dmfpeer.datasets.maps import read_json
from dmfpeer.datasets.origin import Origin
from dmfpeer.datasets.pairs import RawMatrix
from dmfpeer.datasets.table import (
    COMMENT_MARKS,
    MARKDOWN,
    MAX_LINE_LENGTH,
    Table,
    read_lines,
    sniff_table,
    split_rows,
)
from dmfpeer.datasets.units import MS_PER_UNIT
from dmfpeer.errors import InputError
from dmfpeer.fit.folders import PARQUET_SUFFIXES
from dmfpeer.fit.names import Names
from dmfpeer.fit.scales import Floats

CHUNK_CHARACTERS = 1 << 23
CHUNK_ROWS = 1 << 19
# Values and weights are kept as 32-bit floats, whose squares must stay finite.
MAX_MAGNITUDE = 1e15
# What a row of Parquet would take as text, at the least.
ROW_BYTES = 6
# Polars takes seconds and gigabytes over very wide rows, and pads short ones to the full width.
MAX_PLAIN_WIDTH, MAX_PLAIN_CELLS = 1_000, 1 << 24


class Chunk(NamedTuple):
    sources: NDArray[np.int32]
    destinations: NDArray[np.int32]
    values: Floats
    weights: Floats | None


class LogReader:
    """Reads any number of files into one numbering of ids.

    Given `is_header`, it reads bare pairs, and that test tells a header from a pair. `labels` are the
    source and destination columns' own, and `unit` is what the files say, if anything. `origins` has an
    entry for each file.
    """

    def __init__(
        self, columns: Sequence[str] | None, is_header: Callable[[list[str]], bool] | None = None
    ) -> None:
        self.names = Names()
        self.labels: list[str] = []
        self.unit: str | None = None
        self.origins: list[Origin] = []
        self._chosen, self._is_header, self._has_values = columns, is_header or bool, is_header is None

    def read(self, path: Path) -> Iterator[Chunk]:
        if suffix_of(path) in PARQUET_SUFFIXES:
            return self._parquet(path)
        if self._has_values and suffix_of(path) in (".npy", ".npz"):
            return self._matrix(read_arrays(path, self._chosen))
        if self._has_values and suffix_of(path) == ".json":
            return self._json(path)
        check_packed(path)
        table = sniff_table(path, self._is_header)
        if self._has_values and not self._chosen and table.head and (grid := as_grid(table)):
            return self._matrix(read_grid(grid))
        return self._text(table)

    def _note(self, origin: Origin, columns: Columns | None = None) -> None:
        # A file that states no unit is most likely in ms, so it passes only beside others that are.
        if self.origins and (origin.unit or "ms") != (self.unit or "ms"):
            earlier = next(each.file for each in self.origins if each.unit == self.unit)
            raise InputError(
                f"{origin.file} is in {origin.unit or 'no stated unit'} and an earlier file in "
                f"{self.unit or 'no stated unit'} ({earlier}); convert one, or name the unit in each header"
            )
        self.unit = self.unit or origin.unit
        self.origins.append(origin)
        if columns and any(columns.labels):
            self.labels = [columns.labels[columns.source], columns.labels[columns.destination]]

    def _matrix(self, raw: RawMatrix) -> Iterator[Chunk]:
        self._note(raw.origin)
        numbers = np.array([self.names.number(name) for name in raw.names], np.int32)
        cells = raw.values.reshape(-1)
        for start in range(0, len(cells), CHUNK_ROWS):
            at = start + np.flatnonzero(~np.isnan(cells[start : start + CHUNK_ROWS]))
            _, sources, destinations = np.unravel_index(at, raw.values.shape)
            yield _checked(raw.origin, Chunk(numbers[sources], numbers[destinations], cells[at], None))

    def _json(self, path: Path) -> Iterator[Chunk]:
        pairs, origin = read_json(path, self._chosen)
        self._note(origin)
        numbers = np.array([self.names.number(name) for name in pairs.hosts], np.int32)
        ends = (numbers[np.asarray(side)] for side in (pairs.sources, pairs.destinations))
        weights = np.asarray(pairs.weights) if pairs.weights else None
        yield _checked(origin, _chunk(*ends, values=np.asarray(pairs.values), weights=weights))

    def _parquet(self, path: Path) -> Iterator[Chunk]:
        row = 1
        try:
            with reading(path):
                scan = pl.scan_parquet(path.resolve(strict=True), glob=False, hive_partitioning=False)
                check_expansion(path, ROW_BYTES * scan.select(pl.len()).collect().item())
                schema = scan.collect_schema()
                columns = choose_columns(path, schema.names(), self._chosen, values=self._has_values)
                scan = scan.select(pl.nth(at).alias(str(at)) for at in _positions(columns))
                if columns.unit_column is not None:
                    columns = columns.with_unit(
                        _units(_with_fixed(scan.head(CHUNK_ROWS).collect(), columns), columns)
                    )
                if columns.value is not None and schema.get(columns.labels[columns.value]) == pl.Duration:
                    columns = columns.with_unit(["ms"])
                    ns_per_unit = 1e6 * MS_PER_UNIT[columns.unit or "ms"]
                    durations = pl.col(str(columns.value)).dt.total_nanoseconds(fractional=True)
                    scan = scan.with_columns(durations / ns_per_unit)
                self._note(columns.origin(path), columns)
                for frame in scan.collect_batches(chunk_size=CHUNK_ROWS):
                    yield self._from_frame(frame, columns, decimal_comma=False)
                    row += len(frame)
        except CellError as error:
            raise InputError(f"{path}, in the rows from {row}: {error}") from None
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"cannot read {path} as Parquet ({str(error).splitlines()[0]}); export it again"
            ) from None

    def _text(self, table: Table) -> Iterator[Chunk]:
        table, columns = edge_columns(table, self._chosen, values=self._has_values)
        self._note(columns.origin(table.path), columns)
        line = table.head[0].line if table.head else 0
        for text in _text_chunks(table):
            # Several times faster than str.count.
            lines = int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))
            try:
                frame = self._parse(table, columns, text, lines)
                chunk = self._from_frame(frame, columns, table.decimal_comma)
            except (_NotPlain, CellError, pl.exceptions.PolarsError):
                chunk = self._row_by_row(table, columns, line, text)
            yield chunk
            line += lines

    def _parse(self, table: Table, columns: Columns, text: str, lines: int) -> pl.DataFrame:
        mark = table.delimiter
        if mark == MARKDOWN or columns.width > MAX_PLAIN_WIDTH or lines * columns.width > MAX_PLAIN_CELLS:
            raise _NotPlain
        if any(
            start[0] in text and (text.startswith(start) or "\n" + start in text) for start in COMMENT_MARKS
        ):
            raise _NotPlain
        # Polars takes a quote for one only at the very start of a cell.
        if '"' in text and (mark == " " or f'{mark} "' in text or '\n "' in text or '" ' in text):
            raise _NotPlain
        if mark == " ":
            text = text.replace("\t", " ")
            while "  " in text:
                text = text.replace("  ", " ")
            text = text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
        schema = dict.fromkeys(map(str, range(columns.width)), pl.String)
        frame = pl.read_csv(text.encode(), has_header=False, separator=mark, schema=schema)
        if any(frame[str(at)].null_count() for at in _positions(columns)):
            # A gap is fine, but Polars reads a row that is cut short the same way.
            rows = len(frame)
            frame = frame.filter(~pl.all_horizontal(pl.all().is_null()))
            if text.count(mark) not in (rows * (columns.width - 1), len(frame) * (columns.width - 1)):
                raise _NotPlain
        return frame

    def _from_frame(self, frame: pl.DataFrame, columns: Columns, decimal_comma: bool) -> Chunk:
        frame = _with_fixed(frame, columns)
        for unit in _units(frame, columns):
            columns.check_unit(unit)
        values, weights = (
            None if at is None else _numbers(frame[str(at)], decimal_comma)
            for at in (columns.value, columns.weight)
        )
        _check(np.empty(0) if values is None else values, weights)
        ends = (self.names.numbers(frame[str(at)]) for at in (columns.source, columns.destination))
        return _chunk(*ends, values=values, weights=weights)

    def _row_by_row(self, table: Table, columns: Columns, first_line: int, text: str) -> Chunk:
        lines = read_lines(table.path, io.StringIO(text))
        pairs, numbers = [], []
        for line, cells, comment in split_rows(table.path, lines, table.delimiter, first_line):
            if comment:
                continue
            try:
                pairs.append(columns.pair(cells))
                value, weight = (
                    columns.number(cells, at, table.decimal_comma) for at in (columns.value, columns.weight)
                )
                if abs(value) > MAX_MAGNITUDE or weight < 0 or weight > MAX_MAGNITUDE:
                    _check(np.array([value]), np.array([weight]))
            except CellError as error:
                raise table.error(line, error) from None
            numbers.append((value, weight))
        ends = (np.array([self.names.number(pair[side]) for pair in pairs], np.int32) for side in (0, 1))
        values, weights = np.array(numbers).reshape(-1, 2).T
        return _chunk(*ends, values=values, weights=weights)


class _NotPlain(Exception):
    """Polars could read this text differently from the matrix reader."""


def _positions(columns: Columns) -> list[int]:
    """Those that are read from the file itself."""
    used = {columns.source, columns.destination, columns.value, columns.weight, columns.unit_column}
    return [at for at in used if at is not None and at < columns.width]


def _with_fixed(frame: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    fixed = (pl.lit(cell).alias(str(at)) for at, cell in enumerate(columns.fixed, columns.width))
    return frame.with_columns(fixed)


def _units(frame: pl.DataFrame, columns: Columns) -> list[str]:
    if columns.unit_column is None:
        return []
    return frame[str(columns.unit_column)].cast(pl.String).drop_nulls().unique(maintain_order=True).to_list()


def _checked(origin: Origin, chunk: Chunk) -> Chunk:
    """A matrix's diagonal holds no edges. Whatever is there but 0 counts as skipped."""
    try:
        _check(chunk.values, chunk.weights)
    except CellError as error:
        raise InputError(f"{origin.file}: {error}") from None
    if origin.columns:
        return chunk
    own = chunk.sources == chunk.destinations
    kept = ~own | (np.abs(chunk.values) > 0)
    return Chunk(
        chunk.sources[kept], chunk.destinations[kept], np.where(own, np.nan, chunk.values)[kept], None
    )


def _chunk(*ends: NDArray[np.int32], values: Floats | None, weights: Floats | None) -> Chunk:
    """An edge without a weight has the weight 1."""
    weights = None if weights is None else np.nan_to_num(weights, nan=1)
    return Chunk(ends[0], ends[1], np.empty(0) if values is None else values, weights)


def _check(values: Floats, weights: Floats | None) -> None:
    large = values[np.abs(values) > MAX_MAGNITUDE]
    if np.isfinite(large).any():
        raise CellError(f"a value is beyond {MAX_MAGNITUDE:g}; remove it, or use a larger unit")
    if weights is not None and ((weights < 0) | (weights > MAX_MAGNITUDE)).any():
        raise CellError(f"a weight is not between 0 and {MAX_MAGNITUDE:g}; mend it, or leave it empty for 1")


def _numbers(column: pl.Series, decimal_comma: bool) -> Floats:
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).to_numpy()
    column = cells = column.cast(pl.String)
    if decimal_comma:
        # A point then may mark thousands: make it unreadable here, so that `parse_number` judges it.
        column = column.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count() > column.null_count():
        numbers = column.str.strip_chars().cast(pl.Float64, strict=False)
        odd = cells.filter(numbers.is_null()).drop_nulls().unique().to_list()
        meanings = [parse_number(cell.strip(), decimal_comma) for cell in odd]
        if not all(map(math.isnan, meanings)):
            numbers = numbers.fill_null(
                cells.replace_strict(odd, meanings, default=None, return_dtype=pl.Float64)
            )
    return numbers.to_numpy()


def _text_chunks(table: Table) -> Iterator[str]:
    """Whole lines from the table's first row on."""
    if not table.head:
        return
    with open_text(table.path) as stream:
        lines = read_lines(table.path, stream)
        for _ in range(table.head[0].line - 1):
            next(lines)
        while text := stream.read(CHUNK_CHARACTERS):
            text += next(lines, "")
            # A quoted cell may run over several lines.
            if '"' in text and text.count('"') % 2:
                rest, length = [], 0
                while length < MAX_LINE_LENGTH and (more := next(lines, "")):
                    rest.append(more)
                    length += len(more)
                    if more.count('"') % 2:
                        break
                text += "".join(rest)
            yield text
