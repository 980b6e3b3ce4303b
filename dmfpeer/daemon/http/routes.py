"""The /v1 routes: from parameters to the core's answers.

A route that takes more than microseconds is a generator, so that it runs in a turn of its own.
"""

from itertools import chain
from typing import Any

import msgspec
import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF, Rows
from dmfpeer.core.query import decisions, groups
from dmfpeer.core.query.estimator import SOURCES
from dmfpeer.core.query.groups import Group, Groups
from dmfpeer.core.query.view import UnknownHost, View
from dmfpeer.daemon import clock
from dmfpeer.daemon.http import render
from dmfpeer.daemon.http.encoding import Pieces, encode
from dmfpeer.daemon.http.place import placement
from dmfpeer.daemon.http.query import DEFAULT_LIMIT, MAX_CHOICES, Query, bad_parameter
from dmfpeer.daemon.http.refusal import Refusal

DEFAULT_SINCE = "1d"
# A batch is decoded in one go, which takes about 5 ms at this size.
MAX_PAIRS = 50_000
# Four million cells are 30 MB of JSON.
MAX_MATRIX_HOSTS = 2000
# A matrix of many groups samples fewer pairs for each cell, to stay near this many in all.
MATRIX_PAIRS = 500_000
# Rankings are asked for over and over, and cost ten times a request. Each is kept for a tick, and at most
# this long, unless a member's state or a cut changes first.
RANKING_LIFE_S = 1.0
MAX_RANKING_BYTES = 4 << 20


class _Batch(msgspec.Struct, forbid_unknown_fields=True):
    pairs: list[tuple[str, str]]


class Routes:
    def __init__(self, view: View) -> None:
        self._view = view
        self._calendar = clock.Calendar()
        self._rankings: dict[str, bytes] = {}
        self._ranked_in, self._rankings_expire = view.generation, 0.0

    def distance(self, text: str) -> bytes | Pieces:
        query = Query(text, ("from", "to"))
        to = query.required("to")
        try:
            return render.distance(self._view, self._origin(query), self._view.resolve(to))
        except UnknownHost:
            return self._group_distance(query)

    def _group_distance(self, query: Query) -> Pieces:
        yield render.group_distance(self._ends(query))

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
        named: dict[int, Group] = {}  # by place, where that is no host's
        parts = []
        for start in range(0, len(pairs), render.PAIRS_A_PIECE):
            names = list(chain.from_iterable(pairs[start : start + render.PAIRS_A_PIECE]))
            for name in dict.fromkeys(names):
                if name not in places:
                    places[name] = len(rows)
                    try:
                        rows.append(self._view.resolve(name))
                    except UnknownHost:
                        named[len(rows)] = groups.resolve(self._view, name)
                        rows.append(SELF)
                        yield b""
            parts.append(np.fromiter(map(places.__getitem__, names), np.intp, len(names)))
            yield b""
        del pairs, places, body  # a slow reader must not keep these alive
        ends: render.Hosts | Groups = render.Hosts(self._view, np.array(rows, np.intp))
        if named:
            every = [named.get(place) or groups.of_host(self._view, row) for place, row in enumerate(rows)]
            ends = Groups(self._view, every)
        yield from render.distances(ends, np.concatenate(parts or [np.empty(0, np.intp)]).reshape(-1, 2))

    def nearest(self, text: str) -> bytes | Pieces:
        if (now := clock.now()) >= self._rankings_expire or self._ranked_in != self._view.generation:
            self._ranked_in, self._rankings_expire = self._view.generation, now + RANKING_LIFE_S
            self._rankings.clear()
        return self._rankings.get(text) or self._rank(text)

    def _rank(self, text: str) -> Pieces:
        query, view = Query(text, ("from", "limit", "tag", "service")), self._view
        limit, service = query.limit(DEFAULT_LIMIT, limits.MAX_MEMBERS), query.values.get("service")
        rows = groups.candidates(view, query.tags(), service)
        # The nearest instance of a service may be the origin's own.
        try:
            origin = self._origin(query)
        except UnknownHost:
            group, limit = groups.resolve(view, query.values["from"]), query.limit(DEFAULT_LIMIT, MAX_CHOICES)
            rows = rows if service else rows[np.isin(rows, group.rows, invert=True, kind="table")]
            rows, found = groups.nearest(view, group, rows, limit, clock.now())
            name = group.name
        else:
            is_instance = service and origin in rows
            rows, found = view.nearest(origin, limit, rows, clock.now())
            if is_instance:
                rows = np.append(origin, rows)[:limit]
                found = view.distances(origin, rows, clock.now())
            name = view.cards[origin].name
        pieces = render.nearest(view, name, rows, found, service)
        if len(rows) > render.ROWS_A_PIECE:
            yield from pieces
            return
        body = b"".join(pieces)
        if (len(self._rankings) + 1) * (len(text) + len(body)) <= MAX_RANKING_BYTES:
            self._rankings[text] = body
        yield body

    def matrix(self, text: str, wants_csv: bool) -> tuple[Pieces, bool]:
        """The pieces, and whether they are CSV."""
        query = Query(text, ("by", "site", "tag", "format", "predicted"))
        as_csv = query.choice("format", ("csv", "json") if wants_csv else ("json", "csv")) == "csv"
        with_predicted = query.choice("predicted", ("false", "true")) == "true"
        if as_csv and with_predicted:
            raise bad_parameter("a CSV file holds one matrix; ask for JSON to get 'predicted' too")
        table, about = self._matrix_ends(query)
        if as_csv:
            return render.matrix_csv(table), True
        return render.matrix_json(table, with_predicted, about), False

    def _matrix_ends(self, query: Query) -> tuple[render.Hosts | Groups, dict[str, Any]]:
        """The hosts or groups of a matrix, and what else the answer says of them."""
        view, by, within = self._view, query.values.get("by"), query.values.get("site")
        rows: Rows = view.select(query.tags(), targets=True)
        site = view.site(within) if within else None
        if site:
            rows = np.intersect1d(rows, site.rows)
        if not by:
            _check_matrix_size(len(rows), "hosts", "filter by tag or site, or group them with 'by'")
            return render.Hosts(view, render.by_name(view, rows)), {}
        if by == "site":
            found = groups.by_site(view, site or view.sites().fleet, rows)
        else:
            # No key holds an equals sign, so `site=` is the tag.
            found = groups.by_tag(view, by.removesuffix("="), rows[view.status.up()[rows]])
        _check_matrix_size(len(found), "groups", "filter by tag or site")
        pairs = min(max(MATRIX_PAIRS // max(len(found), 1) ** 2, 1), groups.SAMPLED_PAIRS)
        return Groups(view, found, pairs), {"by": by, "sizes": [len(group.rows) for group in found]}

    def place(self, text: str) -> Pieces:
        return placement(self._view, text)

    def detour(self, text: str) -> Pieces:
        query = Query(text, ("from", "to", "tag", "limit"))
        limit, tags, to = query.limit(DEFAULT_LIMIT, MAX_CHOICES), query.tags(), query.required("to")
        try:
            a, b = self._origin(query), self._view.resolve(to)
        except UnknownHost:
            a, b = self._ends(query).typical_pair(0, 1, clock.now())
        cards = self._view.cards
        direct, relays = decisions.detour(self._view, a, b, tags, limit, clock.now())
        times = decisions.Relay._fields[1:]
        listed = [cards[r.row].summary() | {t: render.rounded(getattr(r, t)) for t in times} for r in relays]
        about = {"direct_ms": render.rounded(direct.rtt_ms), "direct_source": SOURCES[direct.source]}
        yield encode({"from": cards[a].name, "to": cards[b].name, **about, "relays": listed})

    def peers(self, text: str) -> Pieces:
        query, view = Query(text, ("tag", "service")), self._view
        if service := query.values.get("service"):
            return render.peers(view, view.select(query.tags(), service=service))
        rows = view.hosts()
        return render.peers(view, rows[view.tags.having(query.tags())[rows]])

    def sites(self, text: str) -> Pieces:
        Query(text, ())
        yield from render.sites(self._view)

    def incidents(self, text: str) -> Pieces:
        query, unix = Query(text, ("since", "state")), self._calendar.unix
        since, state = query.moment("since", DEFAULT_SINCE), query.choice("state", ("all", "open", "closed"))
        chosen = (
            incident
            for incident in self._view.incidents()
            if state in ("all", incident.state) and (incident.ended is None or unix(incident.ended) >= since)
        )
        yield from render.incidents(chosen, self._calendar)

    def service_discovery(self, text: str) -> Pieces:
        Query(text, ())
        return render.service_discovery(self._view)

    def _origin(self, query: Query) -> int:
        name = query.values.get("from")
        return SELF if name is None else self._view.resolve(name)

    def _ends(self, query: Query) -> Groups:
        view, name = self._view, query.values.get("from")
        origin = groups.of_host(view, SELF) if name is None else groups.resolve(view, name)
        return Groups(view, [origin, groups.resolve(view, query.required("to"))])


def _check_matrix_size(count: int, what: str, cure: str) -> None:
    if count > MAX_MATRIX_HOSTS:
        message = f"{count} {what} are over the limit of {MAX_MATRIX_HOSTS} for a matrix; {cure}"
        raise Refusal(400, "too_large", message)
