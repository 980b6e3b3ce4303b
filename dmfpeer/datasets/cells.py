"""What one cell of a table means: a number, a gap or a name."""

import math
import re
import unicodedata

# A DNS name has at most 253 characters. Anything longer is a quote left open, or the wrong column.
MAX_NAME_LENGTH = 255

MISSING = frozenset(
    {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}", "\\n"}
)

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
# 1,234 and 1.234 are a fraction in one country and a thousand in the next.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class CellError(ValueError):
    """A cell cannot be read. The caller adds where it is."""


def quoted(text: str) -> str:
    """Users' text as it may stand in a one-line message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def spreadsheet_text(name: str) -> str:
    """A spreadsheet would run a name such as `=cmd()`. A leading apostrophe keeps it text."""
    return "'" + name if name.startswith(("=", "+", "-", "@")) and not is_number(name) else name


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.lower().lstrip("+") not in MISSING | {"inf", "infinity"}


def has_decimal_commas(cells: list[str], delimiter: str, thousands: bool) -> bool:
    """Whether a sample of cells shows that the decimal mark is the comma. `thousands` are to be expected."""
    numbers = [cell for cell in cells if is_number(cell)]
    commas = [cell for cell in numbers if "," in cell]
    if any(not _GROUPED.fullmatch(cell) for cell in commas):
        return True
    points = [cell for cell in numbers if "." in cell]
    if thousands and not commas:
        return delimiter == ";" and bool(points) and all(map(_GROUPED.fullmatch, points))
    return delimiter == ";" and bool(commas) and not points


def parse_number(cell: str, decimal_comma: bool = False) -> float:
    """The cell's value, or NaN for a gap."""
    if ("." if decimal_comma else ",") in cell and _GROUPED.fullmatch(cell):
        raise CellError(f"{quoted(cell)} could be a fraction or thousands; write numbers like 1234.5")
    if "_" not in cell:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            if cell.lower() in MISSING:
                return math.nan
    raise CellError(f"{quoted(cell)} is not a number; write it like 1234.5, or leave it empty if unmeasured")


def parse_name(cell: str) -> str:
    """A host's name, spelled one way however its accents were stored."""
    name = unicodedata.normalize("NFC", cell.strip())
    if not name:
        raise CellError("a host name is empty; fill it in or remove the row")
    if len(name) > MAX_NAME_LENGTH:
        raise CellError(
            f"the name {quoted(name)} is over {MAX_NAME_LENGTH} characters; is a quote left open?"
        )
    if _CONTROL.search(name):
        raise CellError(f"the name {quoted(name)} holds a control character; remove it")
    return name
