"""The /v1 routes: from parameters to the core's answers.

A route that takes more than microseconds is a generator, so that it runs in a turn of its own.
"""

import time
from itertools import chain
from typing import cast

import msgspec
import numpy as np

from dmfpeer.core import decisions, limits
from dmfpeer.core.answers import Answers
from dmfpeer.core.directory import SELF
from dmfpeer.daemon.http import render
from dmfpeer.daemon.http.encoding import Pieces, encode
from dmfpeer.daemon.http.query import Query, bad_parameter
from dmfpeer.daemon.http.refusal import Refusal

DEFAULT_LIMIT = 10
# Nobody reads further down a ranking of candidates or relays.
MAX_CHOICES = 1000
# A batch is decoded in one go, which takes about 5 ms at this size.
MAX_PAIRS = 50_000
# Four million cells are 30 MB of JSON.
MAX_MATRIX_HOSTS = 2000
# Clients times candidates: the table is held in memory, 8 bytes a cell.
MAX_PLACE_CELLS = 2_000_000
# Rankings are asked for over and over, and cost ten times a request. Each is kept for a tick, and at most
# this long, unless a member's state or a cut changes first.
RANKING_LIFE_S = 1.0
MAX_RANKING_BYTES = 4 << 20


class _Batch(msgspec.Struct, forbid_unknown_fields=True):
    pairs: list[tuple[str, str]]


class Routes:
    def __init__(self, answers: Answers) -> None:
        self._answers = answers
        self._directory = answers.directory
        self._ranking_life_s = min(RANKING_LIFE_S, answers.peer.config.interval_s)
        self._rankings: dict[str, bytes] = {}
        self._ranking_bytes = 0
        self._rankings_expire = 0.0
        self._rankings_roster = (0, 0)

    def distance(self, text: str) -> bytes:
        query = Query(text, ("from", "to"))
        to = query.required("to")
        return render.distance(self._answers, self._origin(query), self._answers.resolve(to))

    def distances(self, text: str, body: bytes) -> Pieces:
        Query(text, ())
        try:
            pairs = msgspec.json.decode(body, type=_Batch).pairs
        except (ValueError, RecursionError) as error:
            message = f'the body must be {{"pairs": [["a", "b"], ...]}}: {error!s:.200}'
            raise Refusal(400, "bad_body", message) from None
        if len(pairs) > MAX_PAIRS:
            raise Refusal(
                413, "too_large", f"{len(pairs)} pairs are over the limit of {MAX_PAIRS}; split them"
            )
        places: dict[str, int] = {}
        rows: list[int] = []
        parts = []
        for start in range(0, len(pairs), render.PAIRS_A_PIECE):
            names = list(chain.from_iterable(pairs[start : start + render.PAIRS_A_PIECE]))
            for name in dict.fromkeys(names):
                if name not in places:
                    places[name] = len(rows)
                    rows.append(self._answers.resolve(name))
            parts.append(np.fromiter(map(places.__getitem__, names), np.intp, len(names)))
            yield b""
        del pairs, places, body  # a slow reader must not keep these alive
        hosts = render.Hosts(self._directory, np.array(rows, np.intp))
        table = np.concatenate(parts or [np.empty(0, np.intp)]).reshape(-1, 2)
        yield from render.distances(self._answers, hosts, table)

    def nearest(self, text: str) -> bytes | Pieces:
        now = time.monotonic()
        roster = (self._directory.roster_changes, self._answers.peer.watch.cut_changes)
        if now >= self._rankings_expire or roster != self._rankings_roster:
            self._rankings, self._ranking_bytes = {}, 0
            self._rankings_expire, self._rankings_roster = now + self._ranking_life_s, roster
        elif kept := self._rankings.get(text):
            return kept
        return self._rank(text)

    def _rank(self, text: str) -> Pieces:
        query = Query(text, ("from", "limit", "tag"))
        limit, tags = query.limit(DEFAULT_LIMIT, limits.MAX_MEMBERS), query.tags()
        origin, cards = self._origin(query), self._directory.cards
        rows, found = self._answers.nearest(origin, limit, tags, time.monotonic())
        pieces = render.nearest(cards[origin], [cards[row] for row in rows.tolist()], found)
        if len(rows) <= render.ROWS_A_PIECE and self._ranking_bytes < MAX_RANKING_BYTES:
            body = self._rankings[text] = b"".join(pieces)
            self._ranking_bytes += len(text) + len(body)
            yield body
        else:
            yield from pieces

    def matrix(self, text: str, wants_csv: bool) -> tuple[Pieces, bool]:
        """The pieces, and whether they are CSV."""
        query = Query(text, ("tag", "format", "predicted"))
        as_csv = query.choice("format", ("csv", "json") if wants_csv else ("json", "csv")) == "csv"
        with_predicted = query.choice("predicted", ("false", "true")) == "true"
        if as_csv and with_predicted:
            raise bad_parameter("a CSV file holds one matrix; ask for JSON to get 'predicted' too")
        rows = self._answers.select(query.tags(), targets=True)
        if len(rows) > MAX_MATRIX_HOSTS:
            message = (
                f"{len(rows)} hosts are over the limit of {MAX_MATRIX_HOSTS} for a matrix; filter by tag"
            )
            raise Refusal(400, "too_large", message)
        hosts = render.Hosts(self._directory, render.by_name(self._directory, rows))
        if as_csv:
            return render.matrix_csv(self._answers, hosts), True
        return render.matrix_json(self._answers, hosts, with_predicted), False

    def place(self, text: str) -> Pieces:
        query = Query(text, ("clients", "objective", "tag", "limit"))
        objective = cast(decisions.Objective, query.choice("objective", decisions.OBJECTIVES))
        limit, rows = query.limit(DEFAULT_LIMIT, MAX_CHOICES), self._answers.select(query.tags())
        clients, cards = self._clients(query), self._directory.cards
        if len(clients) * len(rows) > MAX_PLACE_CELLS:
            raise Refusal(
                400,
                "too_large",
                f"{len(clients)} clients times {len(rows)} candidates are over the limit of "
                f"{MAX_PLACE_CELLS}; filter the candidates by tag",
            )
        names = [cards[client].name for client in clients]
        best: list[decisions.Candidate] = []
        for found in decisions.place(self._answers, clients, rows, objective, limit, time.monotonic()):
            best += found
            yield b""
        candidates = [render.host(cards[row]) | {"cost_ms": render.ms(cost_ms)} for row, cost_ms in best]
        yield encode({"objective": objective, "clients": names, "candidates": candidates})

    def detour(self, text: str) -> Pieces:
        query = Query(text, ("from", "to", "tag", "limit"))
        limit, tags, to = query.limit(DEFAULT_LIMIT, MAX_CHOICES), query.tags(), query.required("to")
        a, b, cards = self._origin(query), self._answers.resolve(to), self._directory.cards
        direct, relays = decisions.detour(self._answers, a, b, tags, limit, time.monotonic())
        listed = [
            render.host(cards[row])
            | dict(zip(("rtt_ms", "low_ms", "high_ms"), map(render.ms, times), strict=True))
            for row, *times in relays
        ]
        ends = {"from": cards[a].name, "to": cards[b].name}
        yield encode(
            {**ends, "direct_ms": render.ms(direct.rtt_ms), "direct_source": direct.source, "relays": listed}
        )

    def peers(self, text: str) -> Pieces:
        return render.peers(self._answers, Query(text, ("tag",)).tags())

    def service_discovery(self, text: str) -> Pieces:
        Query(text, ())
        return render.service_discovery(self._directory)

    def _origin(self, query: Query) -> int:
        name = query.values.get("from")
        return SELF if name is None else self._answers.resolve(name)

    def _clients(self, query: Query) -> list[int]:
        if "clients" not in query.lists:
            raise bad_parameter("'clients' is required: hosts, separated by commas")
        rows = []
        for value in query.lists["clients"]:
            try:
                rows.append(self._answers.resolve(value))  # a name may itself hold a comma
            except LookupError:
                rows += [self._answers.resolve(name.strip()) for name in value.split(",")]
        return list(dict.fromkeys(rows))
