"""Matrices in JSON: a map of maps, a list of rows or of records, or the daemon's `/v1/matrix`."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dmfpeer.datasets.cells import CellError, parse_name, parse_number, quoted
from dmfpeer.datasets.columns import choose_columns
from dmfpeer.datasets.files import open_text, reading, text_sizes
from dmfpeer.datasets.origin import Origin
from dmfpeer.datasets.pairs import Pairs, check_size, numbered
from dmfpeer.datasets.units import unit_in
from dmfpeer.errors import InputError

# JSON is parsed whole, into about ten times its size.
MAX_JSON_LENGTH = 200_000_000
# That many records fill the largest file. Empty lists would take thirty times their size.
MAX_CONTAINERS = 5_000_000
# More than any record has, and few enough to search for the columns at once.
MAX_KEYS = 1_000


def read_json(path: Path, columns: Sequence[str] | None) -> tuple[Pairs, Origin]:
    if any(characters > MAX_JSON_LENGTH for characters, _ in text_sizes(path)):
        raise InputError(f"{path} is over {MAX_JSON_LENGTH // 10**6} MB of JSON; save it as CSV or npz")
    with open_text(path) as stream:
        text = stream.read()
    if text.count("{") + text.count("[") > MAX_CONTAINERS:
        raise InputError(f"{path} has over {MAX_CONTAINERS:,} objects and lists; save it as CSV or npz")
    check_size(path, 0, text.count(","))
    try:
        # An object is a tuple of its members. A dict would keep only the last value of a repeated pair.
        with reading(path):
            return _collect(path, json.loads(text, object_pairs_hook=tuple, parse_int=float), columns)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}); mend it there"
        ) from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply; give a map of maps") from None
    except CellError as error:
        raise InputError(f"{path}: {error}") from None


def _collect(path: Path, document: Any, columns: Sequence[str] | None) -> tuple[Pairs, Origin]:
    keys: list[str] = []
    while _is_wrapper(document):
        key, document = document[0]
        keys.insert(0, key)
    pairs, unit = Pairs(path), next(filter(None, map(unit_in, keys)), None)
    if _all(document, tuple):
        return pairs, _records(path, document, columns, unit, pairs)
    if columns:
        raise InputError(f"{path} is a matrix, not an edge list; leave out --columns")
    if isinstance(document, tuple) and _all([row for _, row in document], tuple):
        for source, _ in document:
            pairs.host(parse_name(source))
        for source, row in document:
            for destination, value in row:
                _add(pairs, source, destination, value)
        return pairs, Origin(str(path), "a map of maps", unit)
    names = None
    if isinstance(document, tuple):
        fields = dict(document)
        names = fields.pop("names", None)
        key = next(iter(fields)) if len(fields) == 1 else "rtt_ms"
        document, unit = fields.get(key), unit_in(key) or unit
    if not _all(document, list):
        raise CellError('not a latency matrix; give a map of maps, such as {"a": {"b": 12.5}}')
    check_size(path, len(document), 0)
    names = names if type(names) is list else numbered(len(document))
    if any(len(row) != len(document) for row in [names, *document]):
        raise CellError("the matrix is not square; give each host a name, a row and a column")
    if len({pairs.host(_name(name)) for name in names}) < len(names):
        raise CellError("a host is listed twice; give each its own name")
    for source, row in zip(names, document, strict=True):
        for destination, value in zip(names, row, strict=True):
            if value is not None:
                _add(pairs, source, destination, value)
    return pairs, Origin(str(path), "a list of rows", unit)


def _records(
    path: Path, records: list[Any], chosen: Sequence[str] | None, unit: str | None, pairs: Pairs
) -> Origin:
    labels = list(dict.fromkeys(key for record in records for key, _ in record))
    if len(labels) > MAX_KEYS:
        raise CellError(f"the records have over {MAX_KEYS:,} different keys; give them all the same keys")
    columns = choose_columns(path, labels, chosen)
    folders = dict(zip(columns.labels[columns.width :], columns.fixed, strict=True))

    def cell(record: dict[str, Any], at: int | None) -> Any:
        return None if at is None else record.get(columns.labels[at], folders.get(columns.labels[at]))

    stated = {unit or ""} | {str(cell(record, columns.unit_column)) for record in map(dict, records)}
    columns = columns.with_unit(sorted(stated))
    for each in sorted(stated):
        columns.check_unit(each)
    for record in map(dict, records):
        _add(pairs, *(cell(record, at) for at in (columns.source, columns.destination, columns.value)))
        if columns.weight is not None:
            pairs.weights.append(_number(cell(record, columns.weight)))
    return columns.origin(path)


def _all(items: Any, kind: type) -> bool:
    return type(items) is list and bool(items) and all(type(item) is kind for item in items)


def _is_wrapper(document: Any) -> bool:
    """One key around a table, as opposed to one source with its row."""
    if not isinstance(document, tuple) or len(document) != 1:
        return False
    inner = document[0][1]
    return type(inner) is list or (
        isinstance(inner, tuple) and any(type(row) in (list, tuple) for _, row in inner)
    )


def _name(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.17g}"
    return parse_name(value if isinstance(value, str) else "")


def _number(value: Any) -> float:
    if isinstance(value, str):
        return parse_number(value.strip())
    if value is not None and not isinstance(value, float):
        raise CellError("the value is not a number; write one, or null if unmeasured")
    return math.nan if value is None else value


def _add(pairs: Pairs, source: Any, destination: Any, value: Any) -> None:
    ends = _name(source), _name(destination)
    try:
        pairs.add(*ends, _number(value))
    except CellError as error:
        raise CellError(f"from {quoted(ends[0])} to {quoted(ends[1])}: {error}") from None
