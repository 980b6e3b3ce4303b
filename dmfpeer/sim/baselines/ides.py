"""IDES (Mao, Saul and Smith, 2006): factorize a few landmarks, and place every other host against them."""

import numpy as np

from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.baselines.central import RANK, factorize
from dmfpeer.sim.baselines.least_squares import Floats, normal_equations, solve_free, with_ridge
from dmfpeer.sim.baselines.survey import Survey
from dmfpeer.sim.links import Links

# Not in the published method: hosts that reach few landmarks need it, and it helps the others a little.
RIDGE = 0.01


class Ides:
    """The SVD variant, with `neighbors` landmarks chosen at random."""

    def __init__(self, links: Links, neighbors: int, seed: int, directed: bool) -> None:
        self._landmarks = np.random.default_rng(seed).permutation(links.hosts)[:neighbors]
        self._links = links
        self._survey = Survey(links, np.tile(self._landmarks, (links.hosts, 1)), directed)

    def step(self, tick: int) -> None:
        if self._survey.due(tick):
            self._survey.measure()
            self._survey.charge_fetch(np.flatnonzero(self._links.up), 2 * RANK)

    def outcome(self) -> Outcome:
        to_ms, from_ms = self._survey.rtt_ms
        outgoing, incoming = factorize(to_ms[self._landmarks], RANK, non_negative=False)
        return self._survey.outcome(
            self._place(outgoing, incoming, to_ms), self._place(incoming, outgoing, from_ms)
        )

    def _place(self, own: Floats, other: Floats, rtt_ms: Floats) -> Floats:
        """One side's vectors for all hosts, given both sides' for the landmarks."""
        gram, right = normal_equations(other, rtt_ms)
        vectors = solve_free(with_ridge(gram, RIDGE), right, right)
        vectors[self._landmarks] = own
        return vectors
