"""DMF exactly as published (Liao, Geurts and Leduc, 2010): Algorithm 1, on half the RTT in ms."""

import numpy as np

from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.baselines.survey import ITERATION_TICKS, Survey, random_neighbors
from dmfpeer.sim.links import Links

# The paper's l, k and lambda.
RANK = 10
NEIGHBORS = 32
RIDGE = 50.0


class Dmf:
    def __init__(
        self, links: Links, neighbors: int, seed: int, directed: bool, rank: int = RANK, ridge: float = RIDGE
    ) -> None:
        self._links = links
        self._rng = np.random.default_rng(seed)
        self._ridge = ridge * np.eye(rank)
        self.survey = Survey(links, random_neighbors(links, neighbors, self._rng), directed)
        self.vectors = self._rng.random((2, links.hosts, rank))  # X, then Y

    def step(self, tick: int) -> None:
        if self.survey.due(tick):
            self.survey.measure()
        if tick % ITERATION_TICKS == 0:
            self.iterate()

    def iterate(self) -> None:
        """The paper's iteration: n times, pick a host at random and solve equations 7 and 8 for it."""
        links, peers = self._links, self.survey.peers
        known = np.isfinite(self.survey.rtt_ms)[..., None]
        distance_ms = np.nan_to_num(self.survey.rtt_ms)[..., None] / 2
        picked = self._rng.integers(links.hosts, size=links.hosts)
        picked = picked[links.up[picked]]
        opposite = self.vectors[::-1]  # x is fitted against the neighbors' y, and y against their x
        for host in picked.tolist():
            basis = opposite[:, peers[host]] * known[:, host]
            solution = np.linalg.solve(basis.mT @ basis + self._ridge, basis.mT @ distance_ms[:, host])
            self.vectors[:, host] = solution[..., 0]
        self.survey.charge_fetch(picked, 2 * len(self._ridge))

    def outcome(self) -> Outcome:
        return self.survey.outcome(2 * self.vectors[0], self.vectors[1])
