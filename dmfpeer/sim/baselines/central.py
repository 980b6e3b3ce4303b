"""SVD and NMF at one server that collects every host's measurements."""

import numpy as np

from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.baselines.least_squares import (
    Floats,
    Solver,
    normal_equations,
    solve_free,
    solve_non_negative,
    with_ridge,
)
from dmfpeer.sim.baselines.survey import Survey, random_neighbors
from dmfpeer.sim.links import Links

RANK = 10  # the DMF paper's, for all methods
SWEEPS = 40  # of alternating least squares; the error has stopped moving by then
# The ridge for a matrix that is almost all gaps; it falls to nothing as the matrix fills.
SPARSE_RIDGE = 0.03


def factorize(rtt_ms: Floats, rank: int, non_negative: bool) -> tuple[Floats, Floats]:
    """Outgoing and incoming vectors that fit the known entries with the least squared error.

    An SVD cannot skip entries, and the diagonal is always missing. So the truncated SVD of the matrix with
    its gaps filled is the start, and alternating least squares on the known entries finishes the job.
    """
    known = np.isfinite(rtt_ms)
    left, strengths, right = np.linalg.svd(np.where(known, rtt_ms, rtt_ms[known].sum() / max(known.sum(), 1)))
    root = np.sqrt(strengths[:rank])
    outgoing, incoming = left[:, :rank] * root, right[:rank].T * root
    solve: Solver = solve_free
    if non_negative:
        outgoing, incoming, solve = np.abs(outgoing), np.abs(incoming), solve_non_negative
    ridge = SPARSE_RIDGE * float(1 - known.mean()) ** 2

    def refit(own: Floats, other: Floats, values_ms: Floats) -> Floats:
        gram, target = normal_equations(other, values_ms)
        return solve(with_ridge(gram, ridge), target, own)

    for _ in range(SWEEPS):
        outgoing = refit(outgoing, incoming, rtt_ms)
        incoming = refit(incoming, outgoing, rtt_ms.T)
    return outgoing, incoming


class Svd:
    """With every other host as a neighbor, this shows the most that a model of this rank can hold."""

    non_negative = False

    def __init__(self, links: Links, neighbors: int, seed: int, directed: bool) -> None:
        peers = random_neighbors(links, neighbors, np.random.default_rng(seed))
        self._survey = Survey(links, peers, directed)
        self._vectors: tuple[Floats, Floats] | None = None

    def step(self, tick: int) -> None:
        if self._survey.due(tick):
            self._survey.measure()
            self._survey.numbers_sent += self._survey.peers.shape[1]
            self._vectors = None

    def outcome(self) -> Outcome:
        if self._vectors is None:
            self._vectors = factorize(self._survey.matrix_ms(), RANK, self.non_negative)
        return self._survey.outcome(*self._vectors)


class Nmf(Svd):
    non_negative = True
