"""Which columns of an edge list hold the source, the destination, the value and the weight."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from dmfpeer.datasets.cells import CellError, is_text, parse_name, parse_number, quoted
from dmfpeer.datasets.origin import Origin
from dmfpeer.datasets.table import Row, Table
from dmfpeer.datasets.units import UNIT_WORDS, unit_in, words
from dmfpeer.errors import InputError

# For each role, the words that name it outright, then those that only suggest it.
_SOURCE = ({"src", "source", "from"}, {"client", "origin", "probe", "sender", "local", "user", "row"})
_DESTINATION = (
    {"dst", "dest", "destination", "to", "target"},
    {"server", "site", "peer", "pop", "receiver", "remote", "item", "col", "column"},
)
_VALUE = (
    {"rtt", "latency", "delay", "ping", "value", "srtt"},
    {"median", "p50", "avg", "average", "mean", "min", "rating", *UNIT_WORDS} - {"s", "us"},
)
_WEIGHT = ({"weight"}, {"weights"})
# Among `src_region` and `src_tier`, or `avg_rtt` and `min_rtt`, the earlier word here wins.
_ID_WORDS = ("name", "host", "hostname", "node", "id", "ip", "addr", "address", "network", "region", "city")
_STATISTICS = ("median", "p50", "avg", "average", "mean", "min")
_NOT_VALUES = {"mdev", "std", "stddev", "dev", "jitter", "loss", "count", "var", "timestamp", "date", "ts"}
_NOT_IDS = {"time", "timestamp", "date", "ts", "port"}

_ROLES = ("source", "destination", "value", "weight")
_UNIT_LABELS = (["unit"], ["units"])
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Columns:
    """Positions from 0. A list of bare pairs has no value. `unit` is what the file says.

    The file's own `width` columns are followed by one for each folder such as `site=fra`, whose cells are
    `fixed`. `unit_column` states the unit in every row.
    """

    source: int
    destination: int
    value: int | None
    weight: int | None
    labels: tuple[str, ...]
    width: int
    fixed: tuple[str, ...]
    unit: str | None
    unit_column: int | None

    def cell(self, cells: Sequence[str], position: int | None) -> str:
        if position is not None and position >= self.width:
            return self.fixed[position - self.width]
        return cells[position] if position is not None and position < len(cells) else ""

    def pair(self, cells: list[str]) -> tuple[str, str]:
        if any(cells[self.width :]) or (
            len(cells) < self.width
            and any(len(cells) <= at < self.width for at in (self.source, self.destination, self.value or 0))
        ):
            raise CellError(f"{len(cells)} cells where {self.width} are expected; mend or remove the row")
        if self.unit_column is not None:
            self.check_unit(self.cell(cells, self.unit_column))
        return parse_name(self.cell(cells, self.source)), parse_name(self.cell(cells, self.destination))

    def number(self, cells: list[str], position: int | None, decimal_comma: bool) -> float:
        return parse_number(self.cell(cells, position), decimal_comma)

    def with_unit(self, cells: Iterable[str]) -> "Columns":
        """With the first unit among `cells`, unless the value's label has one."""
        return replace(self, unit=self.unit or next(filter(None, map(unit_in, cells)), None))

    def check_unit(self, cell: str) -> None:
        if (unit := unit_in(cell)) and unit != self.unit:
            raise CellError(
                f"a value is in {unit} and others in {self.unit or 'no unit'}; convert them to one"
            )

    def origin(self, path: Path) -> Origin:
        positions = zip(_ROLES, (self.source, self.destination, self.value, self.weight), strict=True)
        used = {role: self.labels[at] or f"column {at + 1}" for role, at in positions if at is not None}
        return Origin(str(path), "an edge list", self.unit, used)


def _candidates(labels: Sequence[str], role: tuple[set[str], set[str]], barred: set[str]) -> list[int]:
    """The columns that name a role best; several if the header does not settle it."""
    preferred = _STATISTICS if role is _VALUE else _ID_WORDS
    ranks = {}
    for position, label in enumerate(labels):
        found = set(words(label))
        for strength, naming in enumerate(role):
            if found & naming and not found & barred:
                rest = found - naming - set(UNIT_WORDS)
                details = [preferred.index(word) for word in found if word in preferred]
                ranks[position] = (strength, min(details, default=len(preferred) if rest else -1))
                break
    best = min(ranks.values(), default=None)
    return [position for position, rank in ranks.items() if rank == best]


def _roles(labels: Sequence[str]) -> list[list[int]]:
    not_ids = _NOT_IDS | _VALUE[0]
    return [
        _candidates(labels, _SOURCE, not_ids | _DESTINATION[0]),
        _candidates(labels, _DESTINATION, not_ids | _SOURCE[0]),
        _candidates(labels, _VALUE, _NOT_VALUES),
        _candidates(labels, _WEIGHT, set()),
    ]


def names_both_ends(labels: Sequence[str]) -> bool:
    source, destination, _, _ = _roles(labels)
    return len(source) == len(destination) == 1 and source != destination


def names_a_value(labels: Sequence[str]) -> bool:
    return bool(_roles(labels)[2])


def choose_columns(
    path: Path,
    labels: Sequence[str],
    chosen: Sequence[str] | None,
    *,
    values: bool = True,
    weights: bool = True,
) -> Columns:
    """The columns that the user chose, by label or by number from 1, or else those that the labels name.

    A file without a header has empty labels.
    """
    needed, width = 3 if values else 2, len(labels)
    folders = {key: cell for key, cell in _partitions(path).items() if key not in labels}
    if not chosen and not any(labels) and not any(_roles(list(folders))[:2]):
        folders = {}
    labels = (*labels, *folders)
    if chosen:
        found: list[int | None] = [_position(path, labels, choice) for choice in chosen]
        if len(found) < needed or len(set(found)) < len(found):
            raise InputError(
                f"--columns needs {needed} different columns, such as {'1,2,3'[: 2 * needed - 1]}"
            )
    else:
        found = _recognize(path, labels, needed)
    source, destination, value, weight = [*found, None, None][:4]
    assert source is not None
    assert destination is not None
    unit = unit_column = None
    if value is None or not values:
        value = weight = None
    else:
        unit = unit_in(labels[value])
        unit_column = next((at for at, label in enumerate(labels) if words(label) in _UNIT_LABELS), None)
    weight, fixed = weight if weights else None, tuple(folders.values())
    return Columns(source, destination, value, weight, labels, width, fixed, unit, unit_column)


def _partitions(path: Path) -> dict[str, str]:
    """The columns that Hive and Spark keep in the names of folders, such as `destination=fra/`."""
    parts = (part.partition("=") for part in Path(os.path.abspath(path)).parent.parts)
    return {unquote(key): "" if cell == _HIVE_NULL else unquote(cell) for key, mark, cell in parts if mark}


def _position(path: Path, labels: Sequence[str], choice: str) -> int:
    matches = [at for at, label in enumerate(labels) if label.casefold() == choice.casefold()]
    if len(matches) == 1:
        return matches[0]
    if choice.isdecimal() and 1 <= int(choice) <= len(labels):
        return int(choice) - 1
    known = f" or one of {quoted(', '.join(labels))}" if any(labels) else ""
    raise InputError(
        f"{path} has no single column {quoted(choice)}; give a number from 1 to {len(labels)}{known}"
    )


def _recognize(path: Path, labels: Sequence[str], needed: int) -> list[int | None]:
    """Columns are taken by label, and the rest in order if that leaves no choice."""
    fix = f"name them with --columns {','.join(_ROLES[:needed]).upper()}"
    if not any(labels):
        # Of four columns, the third may as well be a time as the value.
        if not needed <= len(labels) <= (3 if needed == 3 else 4):
            raise InputError(f"{path} has {len(labels)} columns and no header; {fix}, by number from 1")
        return list(range(len(labels)))
    roles = _roles(labels)
    if roles[0] == roles[1]:
        roles[0] = roles[1] = []
    found = [role[0] if len(role) == 1 else None for role in roles]
    spare = [
        at
        for at, label in enumerate(labels)
        if label and at not in found and not set(words(label)) & (_NOT_VALUES | {"port", "unit", "units"})
    ]
    open_roles = [role for role in range(needed) if found[role] is None]
    if len(spare) == len(open_roles):
        for role, at in zip(open_roles, spare, strict=True):
            if role == 2 or not set(words(labels[at])) & _NOT_IDS:
                found[role] = at
    for role, name in enumerate(_ROLES[:needed]):
        if found[role] is None or found[:needed].count(found[role]) > 1:
            raise InputError(
                f"{path}: cannot tell the {name} among the columns {quoted(', '.join(labels))}; {fix}"
            )
    return found


def edge_columns(
    table: Table, chosen: Sequence[str] | None, *, values: bool = True, weights: bool = True
) -> tuple[Table, Columns]:
    """The columns of an edge list, and the table less a row of units below its header."""
    if not table.header and len(table.head) > 1 and is_text(table.head[1].cells[0]):
        # The column numbers that pandas writes are no edge.
        numbers = table.head[0].cells == [str(at) for at in range(len(table.head[1].cells))]
        table = replace(table, head=table.head[numbers:])
    labels = table.header.cells if table.header else [""] * max(_used_width(row) for row in table.head)
    if table.header:
        # A column with content counts even if it has no label.
        used = {at for row in table.head for at, cell in enumerate(row.cells) if cell}
        labels = [label or f"#{at + 1}" * (at in used) for at, label in enumerate(labels)]
    columns = choose_columns(table.path, labels, chosen, values=values, weights=weights)
    columns = columns.with_unit(columns.cell(row.cells, columns.unit_column) for row in table.head)
    if table.header and table.head and columns.value is not None:
        cell = columns.cell(table.head[0].cells, columns.value)
        if len(words(cell)) == 1 and unit_in(cell):
            if columns.unit not in (None, unit_in(cell)):
                raise table.error(table.head[0].line, f"{quoted(cell)} contradicts the header; mend one")
            return replace(table, head=table.head[1:]), columns.with_unit([cell])
    return table, columns


def _used_width(row: Row) -> int:
    return max(at for at, cell in enumerate(row.cells) if cell) + 1
