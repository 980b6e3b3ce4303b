"""Answers as JSON and CSV. Long ones come as an iterator of pieces, each a millisecond or two of work."""

import csv
import io
import ipaddress
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.columns import SELF, Mask, Rows
from dmfpeer.core.incidents.listing import Listed
from dmfpeer.core.members.cards import LEFT, Card
from dmfpeer.core.query.estimator import SOURCES, Answer
from dmfpeer.core.query.groups import SAMPLED_PAIRS, Groups, blanked
from dmfpeer.core.query.view import View
from dmfpeer.core.records.ends import Each
from dmfpeer.daemon import clock
from dmfpeer.daemon.address import Address, parse_address
from dmfpeer.daemon.http.encoding import Pieces, encode, encode_lazily
from dmfpeer.datasets.cells import spreadsheet_text

# An answer is rounded to microseconds, which is finer than any measurement, and to tenths of a second.
MS_DIGITS = 3
_LOSS_STEPS = 10_000.0
_STEPS = [{"age_s": 10.0, "loss": _LOSS_STEPS}.get(field, 10.0**MS_DIGITS) for field in Answer._fields]
_SOURCE_AT = Answer._fields.index("source")
_WHOLE = 2.0**52  # a float of this size has no room for a fraction
ROWS_A_PIECE = 256
PAIRS_A_PIECE = 1024

_SOURCE_NAMES = np.array(SOURCES, object)
_SOURCE_LETTERS = np.array([ord("?" if name == "unknown" else name[0]) for name in SOURCES], np.uint8)
_Pair = msgspec.defstruct("Pair", ["origin", "to", *Answer._fields], rename={"origin": "from"}, gc=False)


def rounded(value: Each, steps: Each = 10.0**MS_DIGITS) -> Each:
    """A number or an array. round() goes through decimal text, and takes five times as long."""
    return (value * steps + _WHOLE - _WHOLE) / steps


def distance(view: View, a: int, b: int) -> bytes:
    found, cards = view.distance(a, b, clock.now()), view.cards
    values = list(map(rounded, found, _STEPS))
    values[_SOURCE_AT] = SOURCES[found.source]
    return encode(_Pair(cards[a].name, cards[b].name, *values))


class Hosts:
    """Rows fixed for the length of an answer, during which a row may pass to another host."""

    def __init__(self, view: View, rows: Rows) -> None:
        self.rows = rows
        self.names = [view.cards[row].name for row in rows.tolist()]
        self._view, self._ids = view, view.ids(rows)

    def gone(self, part: slice = slice(None)) -> Mask:
        mask: Mask = self._view.ids(self.rows[part]) != self._ids[part]
        return mask

    def distances(self, a: int | Rows, b: Rows, now: float, interval: bool = True) -> Answer:
        """By places in the list, as for groups."""
        gone, origin = self.gone(), self.rows.item(a) if isinstance(a, int) else self.rows[a]
        return blanked(self._view.distances(origin, self.rows[b], now, interval), gone[a] | gone[b])


def distances(table: Hosts | Groups, pairs: Rows) -> Pieces:
    """`pairs` has two columns of places in `table`."""
    names = np.array(table.names, object)
    size = PAIRS_A_PIECE if isinstance(table, Hosts) else 2 * PAIRS_A_PIECE // SAMPLED_PAIRS
    pieces = (_pairs(table, names, pairs[part]) for part in _parts(len(pairs), size))
    return encode_lazily({"distances": pieces})


def group_distance(table: Groups) -> bytes:
    """From the first to the second."""
    return encode(_pairs(table, np.array(table.names, object), np.array([[0, 1]]))[0])


def nearest(view: View, origin: str, rows: Rows, found: Answer, service: str | None) -> Pieces:
    cards = [view.cards[row] for row in rows.tolist()]

    def entry(card: Card) -> dict[str, Any]:
        return card.summary() | {"port": card.services[service.lower()].port} if service else card.summary()

    def piece(part: slice) -> list[dict[str, Any]]:
        return _with_answers(map(entry, cards[part]), found, part)

    pieces = map(piece, _parts(len(rows), ROWS_A_PIECE))
    return encode_lazily({"from": origin, "peers": pieces})


def peers(view: View, rows: Rows) -> Pieces:
    hosts = Hosts(view, by_name(view, rows))

    def piece(part: slice) -> list[dict[str, Any]]:
        now, rows = clock.now(), hosts.rows[part][~hosts.gone(part)]
        entries = (view.cards[row].summary() | view.status.of_host(row, now) for row in rows.tolist())
        return _with_answers(entries, view.distances(SELF, rows, now))

    return encode_lazily({"peers": map(piece, _parts(len(rows), ROWS_A_PIECE))})


def sites(view: View) -> Pieces:
    fleet, _, misplaced = view.sites()
    names = [card.name for card in view.cards]  # as they are now, since a row may pass to another host
    listed = (
        [
            {
                "name": site.name,
                "parent": parent.name or None,
                "tags": site.tags,
                "hosts": sorted((names[row] for row in site.rows.tolist()), key=str.lower),
            }
        ]
        for site, parent in fleet.descend()
    )
    wrong = [
        {"name": names[row], "tag": f"{key}={value}", "expected": f"{key}={expected}", "site": site.name}
        for row, key, value, expected, site in sorted(misplaced, key=lambda each: names[each.row].lower())
    ]
    return encode_lazily({"sites": listed, "misplaced": wrong})


def incidents(listed: Iterable[Listed], calendar: clock.Calendar) -> Pieces:
    """One a piece, since each may name thousands of hosts."""

    def piece(incident: Listed) -> list[Listed]:
        shown = msgspec.structs.replace(
            incident,
            started=calendar.unix(incident.started),
            noticed=calendar.unix(incident.noticed),
            ended=None if incident.ended is None else calendar.unix(incident.ended),
            before_ms=incident.before_ms and rounded(incident.before_ms),
            after_ms=incident.after_ms and rounded(incident.after_ms),
            loss=incident.loss and rounded(incident.loss, _LOSS_STEPS),
        )
        return [shown]

    return encode_lazily({"incidents": map(piece, listed)})


def matrix_json(table: Hosts | Groups, with_predicted: bool, about: dict[str, Any]) -> Pieces:
    sources: list[list[str]] = []  # filled as the RTTs are sent, and sent after them

    def best(found: Answer) -> list[list[float]]:
        sources.append([_SOURCE_LETTERS[found.source].tobytes().decode()])
        return [rounded(found.rtt_ms).tolist()]

    matrix = {
        "names": table.names,
        **about,
        "rtt_ms": map(best, _matrix_rows(table)),
        "sources": iter(sources),
    }
    if with_predicted:
        rows = _matrix_rows(table)
        matrix["predicted_ms"] = ([rounded(found.predicted_ms).tolist()] for found in rows)
    return encode_lazily(matrix)


def matrix_csv(table: Hosts | Groups) -> Pieces:
    yield _csv_cells(["rtt_ms", *table.names]) + b"\n"
    for name, found in zip(table.names, _matrix_rows(table), strict=True):
        # A JSON array of numbers is a CSV row in brackets, and msgspec writes it far faster than csv does.
        numbers = encode(rounded(found.rtt_ms).tolist())[1:-1].replace(b"null", b"")
        yield _csv_cells([name]) + b"," + numbers + b"\n"


def service_discovery(view: View) -> Pieces:
    """Dead members stay listed, so that Prometheus reports them down; those that left do not."""
    rows = view.hosts(range(LEFT)).tolist()
    cards = [(view.cards[row], row == SELF) for row in rows if view.cards[row].metrics]

    def piece(part: slice) -> list[dict[str, Any]]:
        return [group for card, own in cards[part] if (group := _target_group(card, own))]

    return encode_lazily(map(piece, _parts(len(cards), ROWS_A_PIECE // 2)))


def by_name(view: View, rows: Rows) -> Rows:
    cards = view.cards
    return np.array(sorted(rows.tolist(), key=lambda row: cards[row].name.lower()), np.intp)


def _target_group(card: Card, own: bool) -> dict[str, Any] | None:
    try:
        listener = parse_address(card.metrics, None)
        address = Address(listener.host or card.host or "127.0.0.1", listener.port)
        # Another host's loopback port would be scraped on Prometheus's own host, under the wrong name.
        if not own and _is_loopback(address.host) and not _is_loopback(card.host):
            return None
    except ValueError:
        return None
    tags = {
        "__meta_dmfpeer_tag_" + re.sub(r"\W", "_", key, flags=re.A): text for key, text in card.tags.items()
    }
    return {
        "targets": [str(address)],
        "labels": {"instance": card.name, "__meta_dmfpeer_name": card.name, **tags},
    }


def _is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback


def _pairs(table: Hosts | Groups, names: NDArray[np.object_], pairs: Rows) -> list[msgspec.Struct]:
    a, b = pairs.T
    return list(
        map(_Pair, names[a].tolist(), names[b].tolist(), *_columns(table.distances(a, b, clock.now())))
    )


def _matrix_rows(table: Hosts | Groups) -> Iterator[Answer]:
    places = np.arange(len(table.names))
    return (table.distances(place, places, clock.now(), interval=False) for place in places.tolist())


def _columns(found: Answer, places: slice = slice(None)) -> list[list[Any]]:
    columns: list[list[Any]] = rounded(np.array(found)[:, places], np.array(_STEPS)[:, None]).tolist()
    columns[_SOURCE_AT] = _SOURCE_NAMES[found.source[places]].tolist()
    return columns


def _with_answers(
    entries: Iterable[dict[str, Any]], found: Answer, places: slice = slice(None)
) -> list[dict[str, Any]]:
    filled = list(entries)
    for field, column in zip(Answer._fields, _columns(found, places), strict=True):
        for entry, value in zip(filled, column, strict=True):
            entry[field] = value
    return filled


def _csv_cells(cells: Sequence[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(map(spreadsheet_text, cells))
    return line.getvalue().encode()


def _parts(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
