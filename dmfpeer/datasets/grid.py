"""Matrices in delimited text: tells one from an edge list, and finds the names of its rows and columns."""

from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets.cells import CellError, is_number, is_text, parse_name, parse_number, quoted
from dmfpeer.datasets.columns import names_a_value, names_both_ends
from dmfpeer.datasets.origin import Origin
from dmfpeer.datasets.pairs import RawMatrix, check_size, numbered
from dmfpeer.datasets.table import Row, Table, filled
from dmfpeer.datasets.units import unit_in
from dmfpeer.errors import InputError

# What pandas and R write above their row numbers.
INDEX_LABELS = ("", "Unnamed: 0", "index")
SUMMARIES = {"total", "totals", "grand total", "sum", "all", "average", "avg", "mean", "median", "min", "max"}
SHOWN_NAMES = 3

_IF_EDGES = "for an edge list give --columns SOURCE,DESTINATION,VALUE"

Values = NDArray[np.float64]


def as_grid(table: Table) -> Table | None:
    """The table as `read_grid` takes it, or None if it is an edge list."""
    table = _without_index(_with_numeric_header(table))
    return table if _is_grid(table) else None


def _column(rows: list[Row], at: int) -> list[str]:
    return ["".join(row.cells[at : at + 1]) for row in rows]


def _mostly_text(cells: list[str]) -> bool:
    return 2 * sum(map(is_text, cells)) > len(cells)


def _are_names(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) > 1 and all(cell.isdecimal() or is_text(cell) for cell in cells)


def _counts(cells: list[str]) -> bool:
    return any(cells == [str(start + n) for n in range(len(cells))] for start in (0, 1))


def _blank_diagonal(rows: list[Row], start: int = 0) -> bool:
    cells = ("".join(row.cells[at : at + 1]) for at, row in enumerate(rows, start))
    return not any(is_number(cell) and float(cell.replace(",", ".")) > 0 for cell in cells)


def _with_numeric_header(table: Table) -> Table:
    """Take the first row as the header if it names hosts, although some of the names are numbers."""
    if table.header:
        return table
    first, *rest = table.head
    corner, labels = first.cells[0], [cell for cell in first.cells[1:] if cell]
    firsts = _column(rest, 0)
    if len(rest) < 2:
        return table
    if len(first.cells) < len(rest[0].cells) and set(firsts) <= set(first.cells):
        found = True
    elif is_number(corner) or not _are_names(labels):
        found = False
    elif firsts == labels[: len(rest)]:
        # The first row of a symmetric matrix matches its first column too, but then its corner is one more
        # cell of the diagonal.
        found = _counts(labels) or [corner] != rest[0].cells[1:2] or any(map(is_text, labels))
        if not found and len(labels) > 2 and labels == sorted(labels, key=float):
            raise table.error(
                first.line,
                "these could be hosts or RTTs; in the first cell, write `host` for hosts or 0 for RTTs",
            )
    elif is_text(corner):
        found = _are_names(firsts) and not any(map(is_text, firsts))
    else:
        bare = _blank_diagonal(rest, 1) and not any(map(is_text, firsts + labels))
        found = not corner and not bare and _are_names(firsts)
    return replace(table, header=first, head=rest) if found else table


def _without_index(table: Table) -> Table:
    """Leave out a first column that only numbers the rows."""
    if not table.header:
        return table
    labels, firsts, seconds = table.header.cells, _column(table.head, 0), _column(table.head, 1)
    if labels[0] in INDEX_LABELS:
        labels = labels[1:]
    elif len(labels) != len(table.head[0].cells) - 1:
        return table
    if not all(map(str.isdecimal, firsts)) or not is_text(labels[0]):
        return table
    # Under column names alone, the index takes the place of row names.
    square = _blank_diagonal(table.head, 1) or (firsts[0] == "0" and len(firsts) <= len(labels))
    if not (
        (square and _counts(firsts) and not set(firsts) & set(labels))
        or _mostly_text(seconds)
        or set(seconds) <= set(labels)
    ):
        return table
    head = [row._replace(cells=row.cells[1:] or [""]) for row in table.head]
    return replace(table, header=table.header._replace(cells=labels), head=head, first_column=1)


def _has_row_names(table: Table) -> bool:
    firsts = _column(table.head, 0)
    if table.header and all(firsts):
        corner = table.header.cells[0]
        numbered_columns = all(map(str.isdecimal, filter(None, table.header.cells[1:])))
        if set(firsts) <= set(table.header.cells):
            return True
        if (not corner or (numbered_columns and is_text(corner))) and _are_names(firsts):
            return True
    return _mostly_text(firsts)


def _is_grid(table: Table) -> bool:
    rows, named = table.head, _has_row_names(table)
    labels, firsts = table.header.cells if table.header else [], _column(rows, 0)
    shared = len(set(filter(None, firsts)) & set(labels[1:]))
    if shared < 3 and 2 * sum(any(map(is_text, row.cells[1:])) for row in rows) > len(rows):
        return False
    if table.header:
        if set(firsts) <= set(labels) or (named and shared):
            return True
        # Among many hosts, one may well be called `ping` or `ms-1`.
        few_or_foreign = filled(table.header) <= 4 or (named and labels[0])
        if names_both_ends(labels) or (few_or_foreign and names_a_value(labels[named:])):
            return False
        if named and len(set(firsts)) == len(firsts):
            cornered = labels[0] and not unit_in(labels[0]) and len(labels) >= len(rows[0].cells)
            if filled(table.header) == 3 and cornered:
                raise table.error(
                    table.header.line,
                    f"this could be a matrix or an edge list; for a matrix empty the first cell, {_IF_EDGES}",
                )
            return True
    width = max(map(filled, [*rows, table.header or rows[0]]))
    if width != 3 or len(rows[0].cells) > 4:
        return len(rows) <= len(rows[0].cells) + 1 or width > 4
    # Three columns are a tiny matrix only if it is square and its diagonal is blank.
    if len(rows) == 4 and not table.header and not named and _are_names(rows[0].cells[:3]):
        return _blank_diagonal(rows[1:])
    return len(rows) + named in (3, len(rows[0].cells)) and _blank_diagonal(rows, named)


def read_grid(table: Table) -> RawMatrix:
    named = _has_row_names(table)
    labeled = set(table.header.cells) if named and table.header else None
    lines: list[int] = []
    names: list[str] = []
    rows: list[Values] = []
    for line, cells, _ in table.rows():
        if labeled and not any(cells[1:]) and cells[0] not in labeled:
            continue  # A heading or a note.
        if not named and len(rows) > len(cells) + 1 == len(rows[0]) + 1:
            raise InputError(f"{table.path} has more rows than columns; make it square, or {_IF_EDGES}")
        check_size(table.path, max(len(rows) - 1, len(cells) - 2), 0)
        try:
            if named:
                names.append(parse_name(cells[0]))
            rows.append(np.array([parse_number(cell, table.decimal_comma) for cell in cells[named:]]))
        except CellError as error:
            raise table.error(line, error) from None
        lines.append(line)
    if not rows:
        raise InputError(f"{table.path} has a header but no rows of numbers; export it again")
    corner, labels = "", names
    if table.header:
        corner, labels = _column_names(table, table.header, rows, named)
    elif not named and _starts_with_names(table, rows):
        del rows[0], lines[0]
        labels = table.head[0].cells[: len(rows)]
        # Those that pandas writes are no names.
        labels = [] if labels[0] == "0" and _counts(labels) else labels
    width = len(labels) if labeled else len(rows)
    for line, row in zip(lines, rows, strict=True):
        if len(row) < width or not np.isnan(row[width:]).all():
            shape = f"{width} columns; mend the row" if labeled else f"{width} rows; make it square"
            shape += ", empty the header's first cell if the rows are numbered" * bool(
                table.header and not named
            )
            raise table.error(line, f"{len(row)} values in a matrix of {shape}, or {_IF_EDGES}")
    labels = labels or numbered(width)
    if len(labels) != width:
        raise InputError(f"{table.path} has {len(labels)} names for {width} rows; give each host one of each")
    return _by_name(table, names or labels, labels, [row[:width] for row in rows], unit_in(corner))


def _starts_with_names(table: Table, rows: list[Values]) -> bool:
    """Whether there is one row too many, of whole numbers, and the rest has its lows on the diagonal."""
    labels = [cell for cell in table.head[0].cells if cell]
    if len(rows) != len(labels) + 1 or not _are_names(labels):
        return False
    return _counts(labels) or not any(
        len(row) <= at or ((row > 0) & (row < row[at])).any() for at, row in enumerate(rows[1:])
    )


def _column_names(table: Table, header: Row, rows: list[Values], named: bool) -> tuple[str, list[str]]:
    """The header's corner, if it has one, and the rest."""
    cells = list(header.cells)
    while not cells[-1]:
        cells.pop()
    # R writes no corner, so its header is a cell shorter than every row.
    shorter = all(len(row) == len(header.cells) for row in rows)
    full = len(cells) == len(rows) or any(np.isfinite(row[len(cells) - 1 :]).any() for row in rows)
    corner = cells.pop(0) if named and not (cells[0] and shorter and full) else ""
    try:
        return corner, [parse_name(cell) for cell in cells]
    except CellError as error:
        raise table.error(header.line, error) from None


def _by_name(
    table: Table, sources: list[str], destinations: list[str], rows: list[Values], unit: str | None
) -> RawMatrix:
    """The hosts are the rows' and then any that only a column names."""
    known, spelling = set(sources), {name.casefold(): name for name in sources}
    destinations = [name if name in known else spelling.get(name.casefold(), name) for name in destinations]
    for name, count in (Counter(sources) | Counter(destinations)).items():
        if count > 1:
            raise InputError(
                f"{table.path} lists the host {quoted(name)} {count} times; give each its own name, or "
                + _IF_EDGES
            )
    position = {name: at for at, name in enumerate(dict.fromkeys(sources + destinations))}
    check_size(table.path, len(position), 0)
    values = np.full((len(position),) * 2, np.nan)
    values[: len(rows), [position[name] for name in destinations]] = rows
    layout = f"a matrix of {len(sources)} rows and {len(destinations)} columns"
    one_sided = known.symmetric_difference(destinations)
    for name, at in position.items():
        if name.casefold() in SUMMARIES and (name in one_sided or values[at, at] > 0):
            raise InputError(f"{table.path}: {quoted(name)} looks like a summary, not a host; remove it")
    for side, names in (("row", sources), ("column", destinations)):
        if alone := [quoted(name) for name in names if name in one_sided]:
            more = f" and {len(alone) - SHOWN_NAMES:,} more" * (len(alone) > SHOWN_NAMES)
            layout += f", {', '.join(alone[:SHOWN_NAMES])}{more} only as a {side}"
    return RawMatrix(list(position), values[None], Origin(str(table.path), layout, unit))
