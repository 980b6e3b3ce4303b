"""The voters of a consensus group, and what the loss of one does to them.

A write goes from a client to the leader, and commits once a majority has answered the leader. So the best
voters for a leader are its nearest hosts, and only the leader has to be searched for.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dmfpeer.core.columns import Rows
from dmfpeer.core.query.caches import Steps
from dmfpeer.core.query.decisions import objective_ms
from dmfpeer.model.vectors import Floats

# Each leader that is tried takes its RTT to every candidate. Up to this many, the search is exhaustive.
MAX_LEADERS = 160


class Lead(NamedTuple):
    """`leader` is a place among the voters, or None where none reaches a majority."""

    leader: int | None
    commit_ms: float


def choose_voters(
    costs_from: Callable[[int], Floats], access_ms: Floats, labels: Rows, count: int
) -> Steps[Rows]:
    """The places of `count` candidates with different labels, leader first, or none if there are no such.

    `costs_from` gives one candidate's costs to all, and `access_ms` is what the clients pay to reach each.
    """
    # By the triangle inequality, a host commits no sooner than another does, less the RTT between them. The
    # next leader to try is the one that could be cheapest, and of several the one that is least known.
    least_ms, untried = np.full(len(labels), -np.inf), np.arange(len(labels))
    found: list[tuple[float, float, list[int]]] = []
    for _ in range(min(len(labels), MAX_LEADERS)):
        hope_ms = (access_ms + np.maximum(least_ms, 0))[untried]
        hopeful = untried[hope_ms == hope_ms.min()]
        leader = hopeful.item(least_ms[hopeful].argmin())
        untried, costs_ms = untried[untried != leader], costs_from(leader)
        if voters := _nearest(leader, costs_ms, labels, count):
            commit_ms = objective_ms(costs_ms[voters], "quorum")
            found.append((access_ms[leader] + commit_ms, costs_ms[voters].sum(), voters))
            least_ms = np.maximum(least_ms, commit_ms - costs_ms)
        yield
    return np.array(min(found)[2] if found else [], np.intp)


def without(lost: int, rtt_ms: Floats, access_ms: Floats) -> Lead:
    """The first voter leads on if it can, and else the best survivor does."""
    left_ms = rtt_ms.copy()
    left_ms[lost] = left_ms[:, lost] = np.inf
    commit_ms = objective_ms(left_ms.T, "quorum")
    leader = 0 if commit_ms[0] < np.inf else int((access_ms + commit_ms).argmin())
    return Lead(leader if commit_ms[leader] < np.inf else None, commit_ms[leader])


def _nearest(leader: int, costs_ms: Floats, labels: Rows, count: int) -> list[int]:
    voters = [leader]
    while len(voters) < count:
        costs_ms = np.where(labels == labels[voters[-1]], np.inf, costs_ms)
        if costs_ms.min() == np.inf:
            return []
        voters.append(int(costs_ms.argmin()))
    return voters
