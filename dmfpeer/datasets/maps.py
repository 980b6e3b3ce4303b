"""Matrices in JSON: a map of maps, a list of rows or of records, or the daemon's `/v1/matrix`."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dmfpeer.datasets.cells import CellError, parse_name, parse_number, quoted
from dmfpeer.datasets.columns import choose_columns
from dmfpeer.datasets.pairs import Pairs, RawMatrix, numbered
from dmfpeer.datasets.table import open_text
from dmfpeer.datasets.units import unit_in
from dmfpeer.errors import InputError

# JSON is parsed whole, into about ten times its size.
MAX_JSON_LENGTH = 200_000_000


class _Map(list[tuple[str, Any]]):
    """An object's members in order. A dict would keep only the last value of a repeated pair."""


def read_json(path: Path, columns: Sequence[str] | None) -> RawMatrix:
    with open_text(path) as stream:
        text = stream.read(MAX_JSON_LENGTH + 1)
    if len(text) > MAX_JSON_LENGTH:
        raise InputError(f"{path} is over {MAX_JSON_LENGTH // 10**6} MB of JSON; save it as CSV or npz")
    try:
        return _collect(path, json.loads(text, object_pairs_hook=_Map, parse_int=float), columns)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}); mend it there"
        ) from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply; give a map of maps") from None
    except CellError as error:
        raise InputError(f"{path}: {error}") from None


def _collect(path: Path, document: Any, columns: Sequence[str] | None) -> RawMatrix:
    unit = None
    while _is_wrapper(document):
        key, document = document[0]
        unit = unit_in(key) or unit
    pairs = Pairs(path)
    if _all(document, _Map) and not isinstance(document, _Map):
        labels = list(dict.fromkeys(key for record in document for key, _ in record))
        chosen = choose_columns(path, labels, columns)
        for record in map(dict, document):
            cells = [record.get(label) for label in labels]
            _add(pairs, cells[chosen.source], cells[chosen.destination], cells[chosen.value or 0])
        return pairs.matrix(chosen.unit or unit)
    if isinstance(document, _Map) and _all([row for _, row in document], _Map):
        for source, _ in document:
            pairs.host(parse_name(source))
        for source, row in document:
            for destination, value in row:
                _add(pairs, source, destination, value)
        return pairs.matrix(unit)
    names = None
    if isinstance(document, _Map):
        names, document, unit = dict(document).get("names"), dict(document).get("rtt_ms"), "ms"
    if not _all(document, list):
        raise CellError('not a latency matrix; give a map of maps, such as {"a": {"b": 12.5}}')
    names = names if type(names) is list else numbered(len(document))
    if any(len(row) != len(document) for row in [names, *document]):
        raise CellError("the matrix is not square; give each host a name, a row and a column")
    if len({pairs.host(_name(name)) for name in names}) < len(names):
        raise CellError("a host is listed twice; give each its own name")
    for source, row in zip(names, document, strict=True):
        for destination, value in zip(names, row, strict=True):
            _add(pairs, source, destination, value)
    return pairs.matrix(unit)


def _all(items: Any, kind: type) -> bool:
    return type(items) is list and bool(items) and all(type(item) is kind for item in items)


def _is_wrapper(document: Any) -> bool:
    """One key around a table, as opposed to one source with its row."""
    if not isinstance(document, _Map) or len(document) != 1:
        return False
    inner = document[0][1]
    return type(inner) is list or (isinstance(inner, _Map) and any(isinstance(row, list) for _, row in inner))


def _name(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.17g}"
    return parse_name(value if isinstance(value, str) else "")


def _add(pairs: Pairs, source: Any, destination: Any, value: Any) -> None:
    ends = _name(source), _name(destination)
    try:
        if isinstance(value, str):
            value = parse_number(value.strip())
        elif value is not None and not isinstance(value, float):
            raise CellError("the value is not a number; write one, or null if unmeasured")
    except CellError as error:
        raise CellError(f"from {quoted(ends[0])} to {quoted(ends[1])}: {error}") from None
    pairs.add(*ends, math.nan if value is None else value)
