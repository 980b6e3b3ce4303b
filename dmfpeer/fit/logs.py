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

from dmfpeer.datasets.cells import CellError, parse_number
from dmfpeer.datasets.columns import Columns, choose_columns, edge_columns
from dmfpeer.datasets.read import read_matrix
from dmfpeer.datasets.table import (
    COMMENT_MARKS,
    MAX_LINE_LENGTH,
    Table,
    open_text,
    read_lines,
    reading,
    sniff_table,
    split_rows,
    suffix_of,
)
from dmfpeer.datasets.text import is_grid
from dmfpeer.errors import InputError
from dmfpeer.fit.names import Names
from dmfpeer.fit.scales import Floats

CHUNK_CHARACTERS = 1 << 23
CHUNK_ROWS = 1 << 19
# Values and weights are kept as 32-bit floats, whose squares must stay finite.
MAX_MAGNITUDE = 1e15
PARQUET_SUFFIXES = (".parquet", ".pq")
MATRIX_SUFFIXES = (".npy", ".npz", ".json")
# What is read from a folder.
LOG_SUFFIXES = (".csv", ".tsv", ".txt", ".log", *PARQUET_SUFFIXES)


class Chunk(NamedTuple):
    sources: NDArray[np.int32]
    destinations: NDArray[np.int32]
    values: Floats
    weights: Floats | None


def log_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the logs in and below it, less hidden files and markers such as `_SUCCESS`."""
    files = []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = [
                file
                for file in sorted(path.rglob("*"))
                if file.is_file()
                and suffix_of(file) in LOG_SUFFIXES
                and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
            ]
        if not found:
            raise InputError(f"{path} holds no {', '.join(LOG_SUFFIXES)} file; name the files themselves")
        files += found
    return files


class LogReader:
    """Reads any number of files into one numbering of ids.

    Given `is_header`, it reads bare pairs, and that test tells a header from a pair. `labels` are the
    source and destination columns' own, and `unit` is what the files say, if anything.
    """

    def __init__(
        self, columns: Sequence[str] | None, is_header: Callable[[list[str]], bool] | None = None
    ) -> None:
        self.names = Names()
        self.labels: list[str] = []
        self.unit: str | None = None
        self._chosen, self._is_header, self._has_values = columns, is_header or bool, is_header is None

    def read(self, path: Path) -> Iterator[Chunk]:
        if suffix_of(path) in PARQUET_SUFFIXES:
            return self._parquet(path)
        if self._has_values and suffix_of(path) in MATRIX_SUFFIXES:
            return self._matrix(path)
        table = sniff_table(path, self._is_header)
        if self._has_values and not self._chosen and table.head and is_grid(table):
            return self._matrix(path)
        return self._text(table)

    def _note(self, path: Path, labels: Sequence[str], columns: Columns) -> None:
        if self.unit and columns.unit and columns.unit != self.unit:
            raise InputError(f"{path} is in {columns.unit} and an earlier file in {self.unit}; convert one")
        self.unit = self.unit or columns.unit
        if labels:
            self.labels = [labels[columns.source], labels[columns.destination]]

    def _matrix(self, path: Path) -> Iterator[Chunk]:
        # Calling the unit milliseconds leaves the values as the file has them.
        matrix = read_matrix(path, unit="ms", columns=self._chosen)
        numbers = np.array([self.names.number(name) for name in matrix.names], np.int32)
        for frame in matrix.rtt_ms:
            sources, destinations = np.nonzero(frame > 0)
            yield Chunk(numbers[sources], numbers[destinations], frame[sources, destinations], None)

    def _parquet(self, path: Path) -> Iterator[Chunk]:
        row = 1
        try:
            with reading(path):
                scan = pl.scan_parquet(path.resolve(strict=True), glob=False, hive_partitioning=False)
                labels = scan.collect_schema().names()
                columns = choose_columns(path, labels, self._chosen, values=self._has_values)
                self._note(path, labels, columns)
                wanted = scan.select(pl.nth(at).alias(str(at)) for at in _positions(columns))
                for frame in wanted.collect_batches(chunk_size=CHUNK_ROWS):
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
        self._note(table.path, table.header.cells if table.header else [], columns)
        for line, text in _text_chunks(table):
            try:
                chunk = self._from_frame(self._parse(table, columns, text), columns, table.decimal_comma)
            except (_NotPlain, CellError, pl.exceptions.PolarsError):
                chunk = self._row_by_row(table, columns, line, text)
            yield chunk

    def _parse(self, table: Table, columns: Columns, text: str) -> pl.DataFrame:
        mark = table.delimiter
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
    return [
        at for at in (columns.source, columns.destination, columns.value, columns.weight) if at is not None
    ]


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


def _text_chunks(table: Table) -> Iterator[tuple[int, str]]:
    """Whole lines from the table's first row on, each chunk with the number of its first line."""
    if not table.head:
        return
    line = table.head[0].line
    with open_text(table.path) as stream:
        lines = read_lines(table.path, stream)
        for _ in range(line - 1):
            next(lines)
        while text := stream.read(CHUNK_CHARACTERS):
            text += next(lines, "")
            # A quoted cell may run over several lines.
            if '"' in text and text.count('"') % 2:
                rest = ""
                while len(rest) < MAX_LINE_LENGTH and not rest.count('"') % 2 and (more := next(lines, "")):
                    rest += more
                text += rest
            yield line, text
            # Several times faster than str.count.
            line += int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))
