"""Answers as JSON and CSV. Long ones come as an iterator of pieces, each a millisecond or two of work."""

import csv
import io
import ipaddress
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from dmfpeer.core.columns import SELF, Mask, Rows
from dmfpeer.core.members.cards import LEFT, Card
from dmfpeer.core.query.estimator import SOURCES, UNKNOWN, Answer
from dmfpeer.core.query.view import View
from dmfpeer.core.records.ends import Each
from dmfpeer.daemon import clock
from dmfpeer.daemon.address import Address, parse_address
from dmfpeer.daemon.http.encoding import Pieces, encode, encode_lazily
from dmfpeer.datasets.cells import spreadsheet_text

# An answer is rounded to microseconds, which is finer than any measurement, and to tenths of a second.
MS_DIGITS = 3
_STEPS = [10.0 if field.endswith("_s") else 10.0**MS_DIGITS for field in Answer._fields]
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


def distances(view: View, hosts: Hosts, pairs: Rows) -> Pieces:
    """`pairs` has two columns of places in `hosts`."""
    names = np.array(hosts.names, object)

    def piece(part: slice) -> list[msgspec.Struct]:
        a, b = pairs[part].T
        gone = hosts.gone()
        found = _blanked(view.distances(hosts.rows[a], hosts.rows[b], clock.now()), gone[a] | gone[b])
        return list(map(_Pair, names[a].tolist(), names[b].tolist(), *_columns(found)))

    return encode_lazily({"distances": map(piece, _parts(len(pairs), PAIRS_A_PIECE))})


def nearest(view: View, origin: int, rows: Rows, found: Answer) -> Pieces:
    cards = [view.cards[row] for row in rows.tolist()]

    def piece(part: slice) -> list[dict[str, Any]]:
        return _with_answers(map(Card.summary, cards[part]), found, part)

    pieces = map(piece, _parts(len(rows), ROWS_A_PIECE))
    return encode_lazily({"from": view.cards[origin].name, "peers": pieces})


def peers(view: View, tags: dict[str, str]) -> Pieces:
    rows = [row for row in view.hosts().tolist() if not tags or tags.items() <= view.cards[row].tags.items()]
    hosts = Hosts(view, by_name(view, np.array(rows, np.intp)))

    def piece(part: slice) -> list[dict[str, Any]]:
        now, rows = clock.now(), hosts.rows[part][~hosts.gone(part)]
        entries = (view.cards[row].summary() | view.status.of_host(row, now) for row in rows.tolist())
        return _with_answers(entries, view.distances(SELF, rows, now))

    return encode_lazily({"peers": map(piece, _parts(len(rows), ROWS_A_PIECE))})


def matrix_json(view: View, hosts: Hosts, with_predicted: bool) -> Pieces:
    sources: list[list[str]] = []  # filled as the RTTs are sent, and sent after them

    def best(found: Answer) -> list[list[float]]:
        sources.append([_SOURCE_LETTERS[found.source].tobytes().decode()])
        return [rounded(found.rtt_ms).tolist()]

    matrix = {"names": hosts.names, "rtt_ms": map(best, _matrix_rows(view, hosts)), "sources": iter(sources)}
    if with_predicted:
        rows = _matrix_rows(view, hosts)
        matrix["predicted_ms"] = ([rounded(found.predicted_ms).tolist()] for found in rows)
    return encode_lazily(matrix)


def matrix_csv(view: View, hosts: Hosts) -> Pieces:
    yield _csv_cells(["rtt_ms", *hosts.names]) + b"\n"
    for name, found in zip(hosts.names, _matrix_rows(view, hosts), strict=True):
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


def _matrix_rows(view: View, hosts: Hosts) -> Iterator[Answer]:
    for place, row in enumerate(hosts.rows.tolist()):
        gone = hosts.gone()
        yield _blanked(view.distances(row, hosts.rows, clock.now(), interval=False), gone | gone[place])


def _blanked(found: Answer, gone: Mask) -> Answer:
    if not gone.any():
        return found
    blank = Answer(*(np.where(gone, np.nan, column) for column in found))
    return blank._replace(source=np.where(gone, UNKNOWN, found.source))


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
