"""Answers as JSON and CSV. Long ones come as an iterator of pieces, each a millisecond or two of work."""

import csv
import io
import ipaddress
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from dmfpeer.core import status
from dmfpeer.core.answers import SOURCES, UNKNOWN, Answers, Distances
from dmfpeer.core.cards import FREE, LEFT, Card
from dmfpeer.core.directory import SELF, Directory, Rows
from dmfpeer.daemon.address import Address, parse_address
from dmfpeer.daemon.http.encoding import Pieces, encode, encode_lazily
from dmfpeer.datasets.cells import spreadsheet_text

# Microseconds: finer than any measurement.
MS_DIGITS = 3
AGE_DIGITS = 1
_MS_STEPS, _AGE_STEPS = 10**MS_DIGITS, 10**AGE_DIGITS
ROWS_A_PIECE = 256
PAIRS_A_PIECE = 1024

_SOURCE_NAMES = np.array(SOURCES, object)
_SOURCE_LETTERS = np.array([ord("?" if name == "unknown" else name[0]) for name in SOURCES], np.uint8)
_ESTIMATE_FIELDS = ("rtt_ms", "source", "predicted_ms", "low_ms", "high_ms", "age_s")


class Pair(msgspec.Struct, gc=False, rename={"origin": "from"}):
    origin: str
    to: str
    rtt_ms: float | None
    source: str
    predicted_ms: float | None
    low_ms: float | None
    high_ms: float | None
    age_s: float | None


def ms(value: float | None) -> float | None:
    # round(value, digits) goes through decimal text, and takes five times as long.
    return value and round(value * _MS_STEPS) / _MS_STEPS


def host(card: Card) -> dict[str, Any]:
    return {"name": card.name, "address": card.address if card.host else None, "tags": card.tags}


def distance(answers: Answers, a: int, b: int) -> bytes:
    source, rtt_ms, predicted_ms, low_ms, high_ms, age_s = answers.distance(a, b, time.monotonic())
    cards = answers.directory.cards
    age_s = age_s and round(age_s * _AGE_STEPS) / _AGE_STEPS
    return encode(
        Pair(
            cards[a].name, cards[b].name, ms(rtt_ms), source, ms(predicted_ms), ms(low_ms), ms(high_ms), age_s
        )
    )


class Hosts:
    """Rows fixed for the length of an answer, during which a row may pass to another host."""

    def __init__(self, directory: Directory, rows: Rows) -> None:
        self.rows = rows
        self.names = [directory.cards[row].name for row in rows.tolist()]
        self._directory = directory
        self._ids = directory.ids[rows]

    def gone(self) -> NDArray[np.bool_]:
        mask: NDArray[np.bool_] = self._directory.ids[self.rows] != self._ids
        return mask


def distances(answers: Answers, hosts: Hosts, pairs: Rows) -> Pieces:
    """`pairs` has two columns of places in `hosts`."""
    names = np.array(hosts.names, object)

    def piece(part: slice) -> list[Pair]:
        a, b = pairs[part].T
        gone = hosts.gone()
        found = _blanked(answers.distances(hosts.rows[a], hosts.rows[b], time.monotonic()), gone[a] | gone[b])
        return list(map(Pair, names[a].tolist(), names[b].tolist(), *_columns(found)))

    return encode_lazily({"distances": map(piece, _parts(len(pairs), PAIRS_A_PIECE))})


def nearest(origin: Card, cards: list[Card], found: Distances) -> Pieces:
    def piece(part: slice) -> list[dict[str, Any]]:
        return _with_estimates(map(host, cards[part]), _columns(found, part))

    return encode_lazily({"from": origin.name, "peers": map(piece, _parts(len(cards), ROWS_A_PIECE))})


def peers(answers: Answers, tags: dict[str, str]) -> Pieces:
    directory = answers.directory
    ordered = by_name(directory, status.host_rows(answers.peer))

    def piece(part: slice) -> list[dict[str, Any]]:
        now, rows = time.monotonic(), ordered[part]
        rows = rows[directory.state[rows] != FREE]
        if tags:
            rows = rows[[tags.items() <= directory.cards[row].tags.items() for row in rows.tolist()]]
        entries = (status.describe(answers.peer, row, now) for row in rows.tolist())
        return _with_estimates(entries, _columns(answers.distances(SELF, rows, now)))

    return encode_lazily({"peers": map(piece, _parts(len(ordered), ROWS_A_PIECE))})


def matrix_json(answers: Answers, hosts: Hosts, with_predicted: bool) -> Pieces:
    sources: list[list[str]] = []  # filled as the RTTs are sent, and sent after them

    def best(found: Distances) -> list[list[float]]:
        sources.append([_SOURCE_LETTERS[found.source].tobytes().decode()])
        return [found.rtt_ms.round(MS_DIGITS).tolist()]

    matrix = {
        "names": hosts.names,
        "rtt_ms": map(best, _matrix_rows(answers, hosts)),
        "sources": iter(sources),
    }
    if with_predicted:
        matrix["predicted_ms"] = (
            [f.predicted_ms.round(MS_DIGITS).tolist()] for f in _matrix_rows(answers, hosts)
        )
    return encode_lazily(matrix)


def matrix_csv(answers: Answers, hosts: Hosts) -> Pieces:
    yield _csv_cells(["rtt_ms", *hosts.names]) + b"\n"
    for name, found in zip(hosts.names, _matrix_rows(answers, hosts), strict=True):
        # A JSON array of numbers is a CSV row in brackets, and msgspec writes it far faster than csv does.
        numbers = encode(found.rtt_ms.round(MS_DIGITS).tolist())[1:-1].replace(b"null", b"")
        yield _csv_cells([name]) + b"," + numbers + b"\n"


def service_discovery(directory: Directory) -> Pieces:
    """Dead members stay listed, so that Prometheus reports them down; those that left do not."""
    rows = np.flatnonzero(directory.state < LEFT).tolist()
    cards = [(directory.cards[row], row == SELF) for row in rows if directory.cards[row].metrics]

    def piece(part: slice) -> list[dict[str, Any]]:
        return [group for card, own in cards[part] if (group := _target_group(card, own))]

    return encode_lazily(map(piece, _parts(len(cards), ROWS_A_PIECE // 2)))


def by_name(directory: Directory, rows: Rows) -> Rows:
    cards = directory.cards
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


def _matrix_rows(answers: Answers, hosts: Hosts) -> Iterator[Distances]:
    for place, row in enumerate(hosts.rows.tolist()):
        gone = hosts.gone()
        yield _blanked(answers.distances(row, hosts.rows, time.monotonic()), gone | gone[place])


def _blanked(found: Distances, gone: NDArray[np.bool_]) -> Distances:
    if gone.any():
        found.source[gone] = UNKNOWN
        for column in (found.rtt_ms, found.predicted_ms, found.low_ms, found.high_ms, found.age_s):
            column[gone] = np.nan
    return found


def _columns(found: Distances, part: slice = slice(None)) -> list[list[Any]]:
    """In the order of _ESTIMATE_FIELDS."""
    times = np.array([found.rtt_ms[part], found.predicted_ms[part], found.low_ms[part], found.high_ms[part]])
    rtt_ms, *model = times.round(MS_DIGITS).tolist()
    sources = _SOURCE_NAMES[found.source[part]].tolist()
    return [rtt_ms, sources, *model, found.age_s[part].round(AGE_DIGITS).tolist()]


def _with_estimates(entries: Iterable[dict[str, Any]], columns: list[list[Any]]) -> list[dict[str, Any]]:
    filled = list(entries)
    for field, column in zip(_ESTIMATE_FIELDS, columns, strict=True):
        for entry, value in zip(filled, column, strict=True):
            entry[field] = value
    return filled


def _csv_cells(cells: Sequence[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(map(spreadsheet_text, cells))
    return line.getvalue().encode()


def _parts(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
