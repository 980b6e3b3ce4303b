"""Choices made from distances: where to put a service, and which relay beats the direct path."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dmfpeer.core.columns import Rows
from dmfpeer.core.query.estimator import UNKNOWN, Answer
from dmfpeer.core.query.view import View, smallest
from dmfpeer.core.records.ends import Each
from dmfpeer.model.vectors import Floats

Objective = Literal["mean", "max", "quorum"]
OBJECTIVES = ("mean", "max", "quorum")


class Candidate(NamedTuple):
    row: int
    cost_ms: float


class Relay(NamedTuple):
    row: int
    rtt_ms: float
    low_ms: float
    high_ms: float


class Placement:
    """The best of `rows` to serve some clients. A large table is filled a client at a time."""

    def __init__(self, view: View, rows: Rows) -> None:
        self._view, self._rows = view, rows
        self._clients: list[int] = []
        self._rtt_ms: list[Floats] = []

    def add_client(self, client: int, now: float) -> None:
        self._clients.append(client)
        self._rtt_ms.append(self._view.cost_ms(self._view.distances(client, self._rows, now, interval=False)))

    def best(self, objective: Objective, limit: int, now: float) -> list[Candidate]:
        tuning = self._view.config.tuning
        finalists = rank(self._rows, self._rtt_ms, objective, limit + tuning.runners_up)
        rows = np.array([row for row, _ in finalists], np.intp)
        pairs = np.repeat(self._clients, len(rows)), np.tile(rows, len(self._clients))
        cost_ms = self._view.cautious_cost_ms(self._view.distances(*pairs, now))
        return rank(rows, cost_ms.reshape(len(self._clients), -1), objective, limit)


def rank(rows: Rows, rtt_ms: Floats | Sequence[Floats], objective: Objective, limit: int) -> list[Candidate]:
    """`rtt_ms` has a row for each client and a column for each candidate, with NaN for no answer."""
    cost_ms = objective_ms(np.nan_to_num(rtt_ms, nan=np.inf, posinf=np.inf), objective)
    best = smallest(cost_ms, limit)
    return list(map(Candidate, rows[best].tolist(), cost_ms[best].tolist()))


def objective_ms(table_ms: Floats, objective: Objective) -> Each:
    """Of each column, or of a single one."""
    if objective == "quorum":  # the RTT within which a majority answers
        return np.sort(table_ms, axis=0)[len(table_ms) // 2]
    return table_ms.mean(axis=0) if objective == "mean" else table_ms.max(axis=0)


def detour(
    view: View, a: int, b: int, tags: Mapping[str, str], limit: int, now: float
) -> tuple[Answer, list[Relay]]:
    """The direct path, and the one-hop relays that are likely to beat it, surest gain first."""
    direct = view.distance(a, b, now)
    if direct.source == UNKNOWN:
        return direct, []
    rows = view.select(tags)  # a target runs nothing that could relay
    rows = rows[(rows != a) & (rows != b)]
    first, second = view.distances(a, rows, now), view.distances(b, rows, now)
    rtt_ms = first.rtt_ms + second.rtt_ms
    # The legs' errors are taken as independent, so their reaches add as squares.
    above_ms = np.hypot(first.high_ms - first.rtt_ms, second.high_ms - second.rtt_ms)
    below_ms = np.hypot(first.rtt_ms - first.low_ms, second.rtt_ms - second.low_ms)
    reach_ms = np.hypot(above_ms, np.nan_to_num(direct.rtt_ms - direct.low_ms))
    cost_ms = view.cost_ms(first) + view.cost_ms(second)
    no_gain = cost_ms + view.config.tuning.sure_gain * reach_ms >= view.cost_ms(direct)  # never, beside a cut
    # The best of many relays tends to be predicted too low, so its reach counts against each.
    best = smallest(np.where(no_gain, np.inf, cost_ms + reach_ms), limit)
    columns = (rows, rtt_ms, rtt_ms - below_ms, rtt_ms + above_ms)
    return direct, list(map(Relay, *(column[best].tolist() for column in columns)))
