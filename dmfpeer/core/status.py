"""A peer's account of itself and of its members, as plain data."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from dmfpeer.core.answers import MEASURED, Answers
from dmfpeer.core.cards import ALIVE, FREE, STATE_NAMES, TARGET
from dmfpeer.core.directory import SELF, Rows
from dmfpeer.core.peer import Peer
from dmfpeer.core.records import WIDTH
from dmfpeer.model.update import SPARSE
from dmfpeer.model.vectors import MODEL_ID, RANK


class Gauge(NamedTuple):
    """This peer's RTT to another, for metrics. NaN where there is none."""

    name: str
    predicted_ms: float
    measured_ms: float

    @property
    def relative_error(self) -> float:
        return abs(self.predicted_ms - self.measured_ms) / self.measured_ms


def is_trained(peer: Peer) -> bool:
    """Whether this peer's vectors are fit to answer from."""
    return bool(peer.directory.traits[SELF, WIDTH] > 0)


def member_counts(peer: Peer) -> dict[str, int]:
    """Hosts in each state, this one included."""
    counts = np.bincount(peer.directory.state, minlength=FREE).tolist()
    return dict(zip(STATE_NAMES, counts, strict=False))


def host_rows(peer: Peer) -> Rows:
    """Every member and target."""
    return np.flatnonzero(peer.directory.state != FREE)


def describe(peer: Peer, row: int, now: float) -> dict[str, Any]:
    directory = peer.directory
    card, state = directory.cards[row], directory.state.item(row)
    has_vectors = directory.traits.item(row, WIDTH) > 0
    entry = {
        "name": card.name,
        "address": card.address if card.host else None,
        "tags": card.tags,
        "state": STATE_NAMES[state],
        "vectors_age_s": round(max(now - directory.published_at.item(row), 0), 1) if has_vectors else None,
    }
    if state == TARGET:
        entry["probers"] = len(peer.targets.reports[row])
    return entry


def status(peer: Peer, now: float) -> dict[str, Any]:
    directory, fit = peer.directory, peer.learner.fit
    errors = sorted(error for error, _ in peer.accuracy.recent)
    covered = Counter(inside for _, inside in peer.accuracy.recent)
    # Where most pairs are measured, intervals are sized for those, and a left-out pair is no test of them.
    sparse = len(peer.samples.filters) <= (1 - SPARSE) * (peer.membership.live - 1)

    def names(rows: Any) -> list[str]:
        return sorted(directory.cards[row].name for row in rows)

    vectors = None
    if fit:
        (*x, a), (*y, b) = fit.learned.round(5).tolist()
        vectors = {
            "x": x,
            "y": y,
            "x_bias": a,
            "y_bias": b,
            "spread": round(fit.spread, 4),
            "updates": fit.steps,
        }
    return {
        "name": peer.config.name,
        "address": peer.identity.card.address if peer.identity.card.host else None,
        "tags": peer.identity.card.tags,
        "uptime_s": round(now - peer.started_at, 1),
        "members": member_counts(peer),
        "model": MODEL_ID,
        "rank": RANK,
        "trained": is_trained(peer),
        "settled": not peer.eager,
        "vectors": vectors,
        "neighbors": names(peer.neighbors.timeouts),
        "measured": names(peer.samples.filters),
        "unreachable": names(peer.watch.cut),
        "accuracy": {
            "samples": len(errors),
            "median_relative_error": round(errors[len(errors) // 2], 4) if errors else None,
            "p90_relative_error": round(errors[len(errors) * 9 // 10], 4) if errors else None,
            "interval_coverage": round(covered[True] / len(errors), 4) if errors and sparse else None,
        },
    }


class Gauges:
    """The peers that get metric series of their own: all, or a choice that holds still.

    Half of the places go to the nearest, each kept until it is far down the list. The rest go by id.
    """

    def __init__(self, answers: Answers, limit: int) -> None:
        self._answers = answers
        self._limit = limit
        self._near_ids: list[int] = []

    def read(self, now: float) -> list[Gauge]:
        answers = self._answers
        directory = answers.directory
        rows = np.flatnonzero((directory.state == ALIVE) | (directory.state == TARGET))
        rows = rows[rows != SELF]
        if len(rows) > self._limit:
            rows = self._choose(rows, now)
        found = answers.distances(SELF, rows, now)
        measured_ms = np.where(found.source == MEASURED, found.rtt_ms, np.nan)
        names = (directory.cards[row].name for row in rows.tolist())
        return list(map(Gauge, names, found.predicted_ms.tolist(), measured_ms.tolist()))

    def _choose(self, rows: Rows, now: float) -> Rows:
        directory = self._answers.directory
        half = (self._limit + 1) // 2
        ranked = directory.ids[self._answers.nearest(SELF, 4 * half, {}, now)[0]].tolist()
        kept = [host for host in self._near_ids if host in ranked]
        self._near_ids = list(dict.fromkeys(ranked[: (half + 3) // 4] + kept + ranked))[:half]
        # Targets were asked for by name, so they come before the members that only fill places.
        rest = rows[np.lexsort((directory.ids[rows], directory.state[rows] != TARGET))][: self._limit]
        near = [directory.row_of[host] for host in self._near_ids]
        return np.array(list(dict.fromkeys(near + rest.tolist()))[: self._limit], np.intp)
