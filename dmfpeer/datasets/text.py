"""Matrices and edge lists in delimited text."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets.cells import CellError, is_number, is_text, parse_name, parse_number, quoted
from dmfpeer.datasets.columns import edge_columns, names_a_value, names_both_ends
from dmfpeer.datasets.pairs import Pairs, RawMatrix, check_size, numbered
from dmfpeer.datasets.table import Row, Table, filled, sniff_table
from dmfpeer.datasets.units import unit_in
from dmfpeer.errors import InputError

# The King and Meridian sets list numbered hosts and microseconds, with no header to say so. No network has
# a median RTT of this many milliseconds.
KING_MIN_MEDIAN = 1_000


def read_text(path: Path, columns: Sequence[str] | None) -> RawMatrix:
    table = sniff_table(path)
    if not table.head:
        raise InputError(f"{path} has a header but no rows of numbers; export it again")
    if columns:
        return _read_edges(table, columns)
    return _read_grid(_with_numeric_header(table)) if is_grid(table) else _read_edges(table, None)


def _with_numeric_header(table: Table) -> Table:
    """Take the first row as the header if it lists the rows' names, although some are numbers."""
    first, *rest = table.head
    labels = [cell for cell in first.cells[1:] if cell]
    if table.header or is_number(first.cells[0]) or len(rest) < 2 or len(set(labels)) < len(labels):
        return table
    if [row.cells[0] for row in rest] != labels[: len(rest)]:
        return table
    # The first row of a symmetric matrix matches its first column too, but then its corner is one more
    # cell of the diagonal.
    counts = labels == [str(n) for n in range(len(labels))] or labels == [
        str(n + 1) for n in range(len(labels))
    ]
    if counts or first.cells[:1] != rest[0].cells[1:2] or any(map(is_text, labels)):
        return replace(table, header=first, head=rest)
    return table


def _has_row_names(table: Table) -> bool:
    firsts = [row.cells[0] for row in table.head]
    if table.header and all(firsts) and set(firsts) <= set(table.header.cells):
        return True
    return 2 * sum(map(is_text, firsts)) > len(firsts)


def is_grid(table: Table) -> bool:
    """Whether the table is a matrix, as opposed to an edge list."""
    table = _with_numeric_header(table)
    rows, named = table.head, _has_row_names(table)
    if 2 * sum(any(map(is_text, row.cells[1:])) for row in rows) > len(rows):
        return False
    if table.header:
        labels = table.header.cells
        if all(row.cells[0] in labels for row in rows):
            return True
        if names_both_ends(labels) or (filled(table.header) <= 4 and names_a_value(labels)):
            return False
    width = max(map(filled, [*rows, table.header or rows[0]]))
    if width != 3 or len(rows[0].cells) > 4:
        return len(rows) <= len(rows[0].cells) + 1 or width > 4
    # Three columns are a tiny matrix only if it is square and its diagonal is blank.
    diagonal = ["".join(row.cells[at + named : at + named + 1]) for at, row in enumerate(rows)]
    square = len(rows) + named in (3, len(rows[0].cells))
    return square and not any(is_number(cell) and float(cell.replace(",", ".")) > 0 for cell in diagonal)


def _read_edges(table: Table, chosen: Sequence[str] | None) -> RawMatrix:
    table, columns = edge_columns(table, chosen)
    if not table.header and not chosen and columns.width > 3:
        raise InputError(
            f"{table.path} has 4 columns and no header; name three with --columns, such as 1,2,3"
        )
    pairs = Pairs(table.path)
    for line, cells, _ in table.rows():
        try:
            pairs.add(*columns.pair(cells), columns.number(cells, columns.value, table.decimal_comma))
        except CellError as error:
            raise table.error(line, error) from None
    raw = pairs.matrix(columns.unit)
    if not table.header and not chosen and any(is_number(name) and "." in name for name in raw.names):
        raise InputError(f"{table.path} is not a square matrix; if it is an edge list, give --columns 1,2,3")
    if not table.header and all(name.isdecimal() for name in raw.names):
        measured = raw.values[raw.values > 0]
        if measured.size and np.median(measured) >= KING_MIN_MEDIAN:
            return raw._replace(unit="us")
    return raw


def _read_grid(table: Table) -> RawMatrix:
    named = _has_row_names(table)
    lines: list[int] = []
    names: list[str] = []
    rows: list[NDArray[np.float64]] = []
    for line, cells, _ in table.rows():
        check_size(table.path, max(len(rows), len(cells) - 2), 0)
        try:
            if named:
                names.append(parse_name(cells[0]))
            rows.append(np.array([parse_number(cell, table.decimal_comma) for cell in cells[named:]]))
        except CellError as error:
            raise table.error(line, error) from None
        lines.append(line)
    if not named and not table.header and np.array_equal(rows[0], np.arange(len(rows) - 1)):
        del rows[0], lines[0]  # The column numbers that pandas writes.
    hosts = len(rows)
    check_size(table.path, hosts, 0)
    for line, row in zip(lines, rows, strict=True):
        if len(row) < hosts or not np.isnan(row[hosts:]).all():
            raise table.error(
                line,
                f"{len(row)} values in a matrix of {hosts} rows; make it square, or for an edge list give "
                "--columns SOURCE,DESTINATION,VALUE",
            )
    values = np.stack([row[:hosts] for row in rows])
    if not table.header:
        return RawMatrix(names or numbered(hosts), values[None])
    corner, labels = _column_names(table, table.header, hosts, named)
    if named:
        spelling = {name.casefold(): name for name in names}
        if set(labels) != set(names):
            labels = [spelling.get(label.casefold(), label) for label in labels]
        position = {label: at for at, label in enumerate(labels)}
        for line, name in zip(lines, names, strict=True):
            if name not in position:
                raise table.error(
                    line, f"the row {quoted(name)} has no column of that name; use the same names"
                )
        values = values[:, [position[name] for name in names]]
    return RawMatrix(names or labels, values[None], unit_in(corner))


def _column_names(table: Table, header: Row, hosts: int, named: bool) -> tuple[str, list[str]]:
    """The header's corner, if it has one, and the rest."""
    cells = list(header.cells)
    while not cells[-1]:
        cells.pop()
    corner = cells.pop(0) if named and len(cells) > hosts else ""
    try:
        if len(cells) != hosts:
            raise CellError(f"the header has {len(cells)} names for {hosts} rows; give each host one of each")
        return corner, [parse_name(cell) for cell in cells]
    except CellError as error:
        raise table.error(header.line, error) from None
