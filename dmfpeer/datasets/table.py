"""Delimited text as people save it: finds the delimiter, the decimal mark, the header and the first row."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from dmfpeer.datasets.cells import has_decimal_commas, is_number, is_text
from dmfpeer.datasets.files import open_text
from dmfpeer.datasets.units import unit_in
from dmfpeer.errors import InputError

# Enough lines to see past any title, and few enough to try every delimiter on.
HEAD_LINES = 100
# A row of the largest matrix, at 50 characters a cell.
MAX_LINE_LENGTH = 250_000
# In order of preference. Failing these, any run of spaces and tabs divides cells, written " ".
DELIMITERS = "\t;,|"
COMMENT_MARKS = ("# ", "% ", "```")
# In place of a delimiter: cells lie between pipes, and lines without a pipe are prose.
MARKDOWN = "markdown"

_RULE = re.compile(r"(?=.*--|\s*\|.*-)(?=.*\|)[-:|\s]+")
_LINK = re.compile(r"\[([^]]*)]\([^)]*\)")


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool = False


@dataclass(frozen=True)
class Table:
    """A file's dialect, and its first rows (`head`), which come after any title and the header."""

    path: Path
    delimiter: str
    decimal_comma: bool
    header: Row | None
    head: list[Row]
    first_column: int = 0

    def rows(self) -> Iterator[Row]:
        """Every row from the first of `head` on, less blank rows and comments."""
        with open_text(self.path) as stream:
            for row in split_rows(self.path, read_lines(self.path, stream), self.delimiter):
                if not row.comment and self.head and row.line >= self.head[0].line:
                    skipped = self.first_column
                    yield row._replace(cells=row.cells[skipped:] or [""]) if skipped else row

    def error(self, line: int, cause: object) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")


def read_lines(path: Path, stream: TextIO) -> Iterator[str]:
    while line := stream.readline(MAX_LINE_LENGTH + 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"{path} has a line of over {MAX_LINE_LENGTH:,} characters; is it a table?")
        yield line


def split_rows(path: Path, lines: Iterable[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not blank, with their cells trimmed. A comment comes without its mark."""
    if delimiter == MARKDOWN:
        yield from _markdown_rows(lines, first_line)
        return
    comment = False

    def cleaned() -> Iterator[str]:
        nonlocal comment
        for line in lines:
            comment = line.startswith(COMMENT_MARKS)
            text = line[2:].replace('"', "") if comment else line
            yield text.replace("\t", " ").strip() if delimiter == " " else text

    reader = csv.reader(cleaned(), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells):
                yield Row(line, cells, comment)
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(f"{path}, line {line}: a cell never ends; is a quote left open?") from None


def _markdown_rows(lines: Iterable[str], first_line: int) -> Iterator[Row]:
    for number, line in enumerate(lines, first_line):
        if "|" in line and not _RULE.fullmatch(line):
            cells = [_plain(cell) for cell in line.strip().removeprefix("|").removesuffix("|").split("|")]
            if any(cells):
                yield Row(number, cells)


def _plain(cell: str) -> str:
    """Without emphasis, code marks or a link's address."""
    cell = cell.strip()
    cell = cell.strip("*_` ") if cell[:1] == cell[-1:] else cell
    return link[1].strip("*` ") if (link := _LINK.fullmatch(cell)) else cell


def sniff_table(path: Path, is_header: Callable[[list[str]], bool] = bool) -> Table:
    """`is_header` may rule out a row of words, for files whose rows have no numbers to tell them by."""
    with open_text(path) as stream:
        lines = list(islice(read_lines(path, stream), HEAD_LINES))
    rules = [number for number, line in enumerate(lines, 1) if _RULE.fullmatch(line)]
    if len(rules) > 1:
        raise InputError(f"{path}, line {rules[1]}: a second table begins; save each in a file of its own")
    delimiter = MARKDOWN if rules else _delimiter(lines)
    rows = list(split_rows(path, lines, delimiter))
    if all(row.comment for row in rows):
        raise InputError(f"{path} has no rows in its first {HEAD_LINES} lines; export it again")
    if rules and rows[0].line < rules[0]:
        header: Row | None = [row for row in rows if row.line < rules[0]][-1]
        head = [row for row in rows if row.line > rules[0]]
    else:
        header, head = _split_header(rows, delimiter, is_header)
    thousands = header is not None and any(unit_in(label) in ("us", "ns") for label in header.cells)
    decimal_comma = has_decimal_commas([cell for row in head for cell in row.cells], delimiter, thousands)
    return Table(path, delimiter, decimal_comma, header, head)


def _delimiter(lines: list[str]) -> str:
    """The one that most often splits a line into a row of a table."""
    sample = [line[:2000].strip("\n") for line in lines if not line.startswith(COMMENT_MARKS)]

    def votes(mark: str) -> int:
        rows = (line.split() if mark == " " else next(csv.reader([line], delimiter=mark)) for line in sample)
        return sum(
            2 if len(cells) >= 3 and any(is_number(cell.strip()) for cell in cells) else len(cells) >= 2
            for cells in rows
        )

    best = max(DELIMITERS, key=votes)
    # Names and titles hold spaces too, so spaces must win clearly.
    return " " if votes(" ") >= 2 * votes(best) + 1 else best


def filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _split_header(
    rows: list[Row], delimiter: str, is_header: Callable[[list[str]], bool]
) -> tuple[Row | None, list[Row]]:
    """The header is the fullest row of words above the first full row with a number."""
    body = [row for row in rows if not row.comment]
    width = Counter(len(row.cells) for row in reversed(body[len(body) // 2 :])).most_common(1)[0][0]
    full = min(3, max(map(filled, body)))
    header, most = None, 0
    for row in rows:
        if any(map(is_number, row.cells)):
            if not row.comment and filled(row) >= full and len(row.cells) >= width - 1:
                break
            continue
        labels = sum(map(is_text, row.cells))
        fits = width - 1 <= len(row.cells) <= width or (delimiter != " " and not row.comment)
        # Two words and a gap are an unmeasured edge, unless the gap is a matrix's corner.
        enough = labels >= 3 or (labels == 2 and (width == 2 or full == 2 or not row.cells[0]))
        better = labels > most or (labels == most and header and header.comment)
        if fits and enough and better and is_header(row.cells):
            header, most = row, labels
    if header:
        return header, [row for row in body if row.line > header.line]
    for index, row in enumerate(body):
        fits = len(row.cells) == width or delimiter != " "
        if (fits and filled(row) >= full) or not any(map(is_text, row.cells)):
            return None, body[index:]
    return None, body
