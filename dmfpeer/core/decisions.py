"""Choices made from distances: where to put a service, and which relay beats the direct path."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dmfpeer.core.answers import PREDICTED, Answers, Distance, smallest
from dmfpeer.core.directory import Rows
from dmfpeer.model.vectors import Floats

Objective = Literal["mean", "max", "quorum"]
OBJECTIVES = ("mean", "max", "quorum")

# A relay is offered if its gain is this many times the combined reach of the three 90% intervals.
SURE_ENOUGH = 0.4
# The cheapest of many candidates tends to be one whose predictions are too low. So where an interval reaches
# beyond this multiple of the RTT, this share of the excess counts as cost.
SURE_REACH, DOUBT_SHARE = 1.1, 0.5
# Intervals are dear, so they are worked out for only this many candidates beyond those asked for.
RUNNERS_UP = 32


class Candidate(NamedTuple):
    row: int
    cost_ms: float


class Relay(NamedTuple):
    row: int
    rtt_ms: float
    low_ms: float
    high_ms: float


def place(
    answers: Answers, clients: Sequence[int], rows: Rows, objective: Objective, limit: int, now: float
) -> Iterator[list[Candidate]]:
    """The best of `rows` to serve the clients. `quorum` is the RTT within which a majority answers.

    The answer comes last. The empty lists before it are pauses, in which a daemon does its other work.
    """
    rtt_ms = np.empty((len(clients), len(rows)))
    for at, client in enumerate(clients):
        rtt_ms[at] = answers.rtts(client, rows, now)
        yield []
    rows = np.array([row for row, _ in rank_candidates(rows, rtt_ms, objective, limit + RUNNERS_UP)], np.intp)
    rtt_ms = np.empty((len(clients), len(rows)))
    for at, client in enumerate(clients):
        found = answers.distances(client, rows, now)
        excess_ms = np.maximum(found.high_ms - SURE_REACH * found.rtt_ms, 0)
        rtt_ms[at] = found.rtt_ms + DOUBT_SHARE * excess_ms * (found.source == PREDICTED)
        yield []
    yield rank_candidates(rows, rtt_ms, objective, limit)


def rank_candidates(rows: Rows, rtt_ms: Floats, objective: Objective, limit: int) -> list[Candidate]:
    """`rtt_ms` has a row for each client and a column for each candidate, with NaN for no answer."""
    rtt_ms = np.where(np.isnan(rtt_ms), np.inf, rtt_ms)
    cost_ms: Floats
    if objective == "quorum":
        cost_ms = np.sort(rtt_ms, axis=0)[len(rtt_ms) // 2]
    else:
        cost_ms = rtt_ms.mean(axis=0) if objective == "mean" else rtt_ms.max(axis=0)
    best = smallest(cost_ms, limit)
    return list(map(Candidate, rows[best].tolist(), cost_ms[best].tolist()))


def detour(
    answers: Answers, a: int, b: int, tags: Mapping[str, str], limit: int, now: float
) -> tuple[Distance, list[Relay]]:
    """The direct path, and the one-hop relays that are likely to beat it, surest gain first."""
    direct = answers.distance(a, b, now)
    if direct.rtt_ms is None and direct.source != "unreachable":
        return direct, []
    rows = answers.select(tags)
    rows = rows[(rows != a) & (rows != b)]
    first, second = answers.distances(a, rows, now), answers.distances(b, rows, now)
    rtt_ms = first.rtt_ms + second.rtt_ms
    # The legs' errors are taken as independent, so their reaches add as squares.
    above_ms = np.hypot(first.high_ms - first.rtt_ms, second.high_ms - second.rtt_ms)
    below_ms = np.hypot(first.rtt_ms - first.low_ms, second.rtt_ms - second.low_ms)
    doubt_ms = above_ms
    if direct.rtt_ms is not None and direct.low_ms is not None:
        doubt_ms = np.hypot(above_ms, direct.rtt_ms - direct.low_ms)
    likely = rtt_ms + SURE_ENOUGH * doubt_ms < (np.inf if direct.rtt_ms is None else direct.rtt_ms)
    # The best of many relays tends to be predicted too low, so the doubt counts against each.
    best = smallest(np.where(likely, rtt_ms + doubt_ms, np.inf), limit)
    columns = (rows, rtt_ms, rtt_ms - below_ms, rtt_ms + above_ms)
    return direct, list(map(Relay, *(column[best].tolist() for column in columns)))
