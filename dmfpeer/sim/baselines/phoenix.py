"""Phoenix (Chen et al., 2009): non-negative vectors, fitted with less weight on references that fit badly."""

import numpy as np

from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.baselines.least_squares import Floats, normal_equations, solve_non_negative, with_ridge
from dmfpeer.sim.baselines.survey import ITERATION_TICKS, Survey, random_neighbors
from dmfpeer.sim.links import Links

RANK = 8
CUTOFF = 10  # a reference whose residual is this many times the median gets no weight
RIDGE = 0.01  # stops the two sides' scales from drifting apart


def reference_weights(residuals_ms: Floats) -> Floats:
    """Each row's weights: 1 up to its median residual, then the inverse square, then 0."""
    unanswered = np.isnan(residuals_ms).all(axis=1, keepdims=True)  # nanmedian would warn of such a row
    median_ms = np.nanmedian(np.where(unanswered, 0, residuals_ms), axis=1, keepdims=True)
    ratio = residuals_ms / np.maximum(median_ms, np.finfo(np.float32).tiny)
    return np.where(ratio <= CUTOFF, np.maximum(ratio, 1) ** -2, 0)


class Phoenix:
    def __init__(self, links: Links, neighbors: int, seed: int, directed: bool) -> None:
        rng = np.random.default_rng(seed)
        self._links = links
        self._survey = Survey(links, random_neighbors(links, neighbors, rng), directed)
        self._vectors = rng.random((2, links.hosts, RANK))  # outgoing, then incoming

    def step(self, tick: int) -> None:
        if self._survey.due(tick):
            self._survey.measure()
        if tick % ITERATION_TICKS == 0 and self._links.up.any():
            hosts = np.flatnonzero(self._links.up)
            for side in (0, 1):
                basis = self._vectors[1 - side][self._survey.peers[hosts]]
                rtt_ms = self._survey.rtt_ms[side, hosts]
                self._vectors[side, hosts] = _fit(basis, rtt_ms, self._vectors[side, hosts])
            self._survey.charge_fetch(hosts, 2 * RANK)

    def outcome(self) -> Outcome:
        return self._survey.outcome(*self._vectors)


def _fit(basis: Floats, rtt_ms: Floats, vectors: Floats) -> Floats:
    """A plain fit to find the residuals, then a weighted one."""
    gram, right = normal_equations(basis, rtt_ms)
    vectors = solve_non_negative(with_ridge(gram, RIDGE), right, vectors)
    weights = reference_weights(np.abs((basis @ vectors[..., None])[..., 0] - rtt_ms))
    gram, right = normal_equations(basis, rtt_ms, weights)
    return solve_non_negative(with_ridge(gram, RIDGE), right, vectors)
