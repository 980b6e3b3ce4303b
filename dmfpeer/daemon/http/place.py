"""/v1/place: a ranking of single hosts, or with `count` one set."""

from collections.abc import Generator
from typing import Any, TypeVar, cast

from dmfpeer.core.columns import Rows
from dmfpeer.core.members.cards import Card
from dmfpeer.core.query import decisions, groups
from dmfpeer.core.query.caches import Steps
from dmfpeer.core.query.groups import Group
from dmfpeer.core.query.sets import Caches, SetPlacement, Voters
from dmfpeer.core.query.tags import Unknown
from dmfpeer.core.query.view import View
from dmfpeer.daemon import clock
from dmfpeer.daemon.http.encoding import Pieces, encode
from dmfpeer.daemon.http.query import DEFAULT_LIMIT, MAX_CHOICES, Query, bad_parameter
from dmfpeer.daemon.http.refusal import Refusal
from dmfpeer.daemon.http.render import rounded

T = TypeVar("T")

# Past this many hosts, the groups among the clients are sampled.
MAX_GROUP_CLIENTS = 256
# Clients times candidates: the table is held in memory, 8 bytes a cell.
MAX_CELLS = 2_000_000
# The search for caches reads that table a few times for each host of the set.
MAX_COUNT = 32


def placement(view: View, text: str) -> Pieces:
    query = Query(text, ("clients", "objective", "tag", "service", "among", "limit", "count", "spread"))
    objective = cast(decisions.Objective, query.choice("objective", decisions.OBJECTIVES))
    count, limit = query.number("count", 0, MAX_COUNT), query.limit(DEFAULT_LIMIT, MAX_CHOICES)
    if count and "limit" in query.values:
        raise bad_parameter("'count' asks for one set, and 'limit' for a ranking of single hosts; give one")
    if not count and "spread" in query.values:
        raise bad_parameter("'spread' needs 'count', the number of hosts to spread")
    named, among = _named(view, query, "clients"), _named(view, query, "among")
    service, key = query.values.get("service"), query.values.get("spread")
    rows = groups.candidates(view, query.tags(), service, among)
    if not (named or count or among):
        raise bad_parameter("'clients' is required: hosts or KEY=VALUE, separated by commas")
    if not (named or count):
        named = among
    everyone = [] if objective == "quorum" else [Group("", view.select({}))]
    clients = _clients(view, named or everyone, len(rows))
    cards = list(view.cards)  # as they are now, since a row may pass to another host
    if not count:
        found = yield from _ranking(view, cards, rows, clients, objective, limit)
    else:
        spread = None if key is None else groups.apart(view, key, rows)
        _check_count(count, len(rows), service, key, spread)
        search = SetPlacement(view, rows, spread, count, clock.now())
        found = {"count": count, "spread": key}
        if objective == "quorum":
            found |= _voters(cards, (yield from _paced(search.voters(clients))), spread)
        else:
            found |= _caches(cards, (yield from _paced(search.caches(clients, objective))))
    yield encode({"objective": objective, "clients": [client.name for client in named], **found})


def _named(view: View, query: Query, parameter: str) -> list[Group]:
    named = []
    for value in dict.fromkeys(query.lists.get(parameter, ())):
        try:
            named.append(groups.resolve(view, value))  # a name may itself hold a comma
        except Unknown:
            if "," not in value:
                raise
            named += [groups.resolve(view, name.strip()) for name in dict.fromkeys(value.split(","))]
    return list({(group.name, group.rows.item(0)): group for group in named}.values())


def _clients(view: View, named: list[Group], candidates: int) -> list[int]:
    clients = groups.members(view, named, min(MAX_GROUP_CLIENTS, MAX_CELLS // max(candidates, 1)))
    if len(clients) * candidates > MAX_CELLS:
        raise Refusal(
            400,
            "too_large",
            f"{len(clients)} clients times {candidates} candidates are over the limit of "
            f"{MAX_CELLS}; filter the candidates by tag",
        )
    return clients


def _check_count(
    count: int, candidates: int, service: str | None, key: str | None, spread: list[Group] | None
) -> None:
    if count > candidates:
        what = f"healthy instances of {service!r}" if service else "live candidates"
        raise Refusal(400, "impossible", f"a set of {count} needs as many {what}, and there are {candidates}")
    if spread is not None and count > len(spread):
        raise Refusal(
            400,
            "impossible",
            f"a set of {count} needs as many values of {key!r}, and the live candidates have {len(spread)}; "
            "lower the count, or spread by a key with more values",
        )


def _ranking(
    view: View, cards: list[Card], rows: Rows, clients: list[int], objective: decisions.Objective, limit: int
) -> Generator[bytes, None, dict[str, Any]]:
    ranking = decisions.Placement(view, rows)
    for client in clients:
        ranking.add_client(client, clock.now())
        yield b""
    best = ranking.best(objective, limit, clock.now())
    return {"candidates": [cards[row].summary() | {"cost_ms": rounded(cost_ms)} for row, cost_ms in best]}


def _caches(cards: list[Card], found: Caches) -> dict[str, Any]:
    hosts = [
        cards[row].summary() | {"cost_ms": rounded(cost_ms), "serves": _names(cards, clients)}
        for row, cost_ms, clients in found.hosts
    ]
    return {"cost_ms": rounded(found.cost_ms), "candidates": hosts, "unserved": _names(cards, found.unserved)}


def _voters(cards: list[Card], found: Voters, spread: list[Group] | None) -> dict[str, Any]:
    names = [cards[voter.row].name for voter in found.hosts]
    group_of = {row: group.name for group in spread or () for row in group.rows.tolist()}
    hosts = [
        cards[row].summary() | {"cost_ms": rounded(cost_ms), "commit_ms": rounded(commit_ms)}
        for row, cost_ms, commit_ms, _ in found.hosts
    ]
    losses = [
        {
            "lost": group_of.get(row, cards[row].name),
            "leader": None if leader is None else names[leader],
            "commit_ms": rounded(float(commit_ms)),
        }
        for row, _, _, (leader, commit_ms) in found.hosts
    ]
    fatal = [loss["lost"] for loss in losses if loss["leader"] is None] + found.fatal_sites
    first = hosts[0] if hosts else {}
    return {
        "leader": first.get("name"),
        "cost_ms": first.get("cost_ms"),
        "commit_ms": first.get("commit_ms"),
        "candidates": hosts,
        "unserved": _names(cards, found.unserved),
        "losses": losses,
        "ends_quorum": list(dict.fromkeys(fatal)),
    }


def _names(cards: list[Card], rows: list[int]) -> list[str]:
    return sorted((cards[row].name for row in rows), key=str.lower)


def _paced(steps: Steps[T]) -> Generator[bytes, None, T]:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(T, end.value)
        yield b""
