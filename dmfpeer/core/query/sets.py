"""Placing a set of hosts by one peer's answers: caches, or voters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmfpeer.core.columns import Rows
from dmfpeer.core.query.caches import Steps, choose_caches
from dmfpeer.core.query.decisions import Objective, objective_ms
from dmfpeer.core.query.groups import Group
from dmfpeer.core.query.view import View
from dmfpeer.core.query.voters import Lead, choose_voters, without
from dmfpeer.model.vectors import Floats

# What a client costs that is not reached. It outweighs any RTTs, so a set first serves as many as it can.
UNSERVED_MS = 1e9


class Cache(NamedTuple):
    row: int
    cost_ms: float  # over its own clients; NaN if it has none
    clients: list[int]


class Caches(NamedTuple):
    hosts: list[Cache]  # the busiest first
    cost_ms: float
    unserved: list[int]


class Voter(NamedTuple):
    row: int
    cost_ms: float  # if it leads
    commit_ms: float  # if it leads
    if_lost: Lead


class Voters(NamedTuple):
    hosts: list[Voter]  # the leader first
    unserved: list[int]
    fatal_sites: list[str]  # those that hold so many voters that the others are no majority


class SetPlacement:
    """Chooses `count` of the rows, and with `spread` at most one from each of those groups."""

    def __init__(
        self, view: View, rows: Rows, spread: Sequence[Group] | None, count: int, now: float
    ) -> None:
        self._view, self._count, self._now = view, count, now
        self._rows, self._labels = rows, np.arange(len(rows))
        if spread is not None:
            self._rows = np.concatenate([group.rows for group in spread])
            self._labels = np.repeat(np.arange(len(spread)), [len(group.rows) for group in spread])
        # Rows differ from peer to peer, and ties should not.
        order = view.ids(self._rows).argsort()
        self._rows, self._labels = self._rows[order], self._labels[order]

    def caches(self, clients: list[int], objective: Objective) -> Steps[Caches]:
        reached, table_ms = yield from self._table(clients)
        if not len(reached):
            return Caches([], np.nan, clients)
        chosen = yield from choose_caches(table_ms, self._labels, self._count, worst=objective == "max")
        nearest, cost_ms = table_ms[:, chosen].argmin(axis=1), table_ms[:, chosen].min(axis=1)
        served, hosts = cost_ms < UNSERVED_MS, []
        for place, row in enumerate(self._rows[chosen].tolist()):
            own = served & (nearest == place)
            own_ms = float(objective_ms(cost_ms[own], objective)) if own.any() else np.nan
            hosts.append(Cache(row, own_ms, reached[own].tolist()))
        hosts.sort(key=lambda cache: -len(cache.clients))
        return Caches(
            hosts, float(objective_ms(cost_ms[served], objective)), _others(clients, reached[served])
        )

    def voters(self, clients: list[int]) -> Steps[Voters]:
        reached, table_ms = yield from self._table(clients)
        access_ms = table_ms.sum(axis=0) / max(len(reached), 1)
        chosen = yield from choose_voters(
            lambda place: self._costs_ms(self._rows.item(place), self._rows),
            access_ms,
            self._labels,
            self._count,
        )
        if not len(chosen) or (clients and not len(reached)):
            return Voters([], _others(clients, reached), [])
        rows, served = self._rows[chosen], table_ms[:, chosen[0]] < UNSERVED_MS
        pairs = np.repeat(rows, len(rows)), np.tile(rows, len(rows))
        rtt_ms = _known(self._view.distances(*pairs, self._now).rtt_ms).reshape(len(rows), -1)
        cost_ms = objective_ms(self._costs_ms(*pairs).reshape(len(rows), -1).T, "quorum")
        if served.any():
            own_ms = table_ms[np.ix_(served, chosen)]
            cost_ms += np.where(own_ms < UNSERVED_MS, own_ms, np.inf).mean(axis=0)
        if_lost = [without(place, rtt_ms, access_ms[chosen]) for place in range(len(rows))]
        hosts = map(
            Voter, rows.tolist(), cost_ms.tolist(), objective_ms(rtt_ms.T, "quorum").tolist(), if_lost
        )
        yield
        return Voters(list(hosts), _others(clients, reached[served]), self._fatal_sites(rows))

    def _table(self, clients: list[int]) -> Steps[tuple[Rows, Floats]]:
        """The clients that reach some candidate, and a line of costs for each."""
        reached, table_ms = list[int](), np.empty((len(clients), len(self._rows)))
        for client in clients:
            if (costs_ms := self._costs_ms(client, self._rows)).min() < np.inf:
                table_ms[len(reached)] = np.minimum(costs_ms, UNSERVED_MS)
                reached.append(client)
            yield
        return np.array(reached, np.intp), table_ms[: len(reached)]

    def _costs_ms(self, a: int | Rows, b: Rows) -> Floats:
        return _known(self._view.cautious_cost_ms(self._view.distances(a, b, self._now)))

    def _fatal_sites(self, voters: Rows) -> list[str]:
        names, sites = [], list(self._view.sites().fleet.inner)
        for site in sites:
            if 2 * np.isin(voters, site.rows).sum() >= len(voters):
                names.append(site.name)
                sites += site.inner
        return names


def _known(values_ms: Floats) -> Floats:
    return np.where(values_ms == values_ms, values_ms, np.inf)


def _others(clients: list[int], served: Rows) -> list[int]:
    return sorted(set(clients).difference(served.tolist()))
