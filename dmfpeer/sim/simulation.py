"""One algorithm on one matrix, driven tick by tick."""

from functools import partial
from pathlib import Path

import numpy as np

from dmfpeer.atomic import replacing
from dmfpeer.core.config import PeerConfig
from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.sim.algorithm import AlgorithmFactory, Outcome
from dmfpeer.sim.baselines import dmf
from dmfpeer.sim.baselines.central import Nmf, Svd
from dmfpeer.sim.baselines.ides import Ides
from dmfpeer.sim.baselines.phoenix import Phoenix
from dmfpeer.sim.baselines.vivaldi import Vivaldi
from dmfpeer.sim.links import Conditions, Links, check_size
from dmfpeer.sim.network import Mesh
from dmfpeer.tuning import DEFAULT, Tuning

DAEMON_NEIGHBORS = PeerConfig.neighbors


# Each algorithm with its own default number of neighbors; None is every other host.
ALGORITHMS: dict[str, tuple[AlgorithmFactory, int | None]] = {
    "dmfpeer": (Mesh, DAEMON_NEIGHBORS),
    "dmf": (dmf.Dmf, dmf.NEIGHBORS),
    "vivaldi": (Vivaldi, None),
    "ides": (Ides, dmf.NEIGHBORS),
    "phoenix": (Phoenix, dmf.NEIGHBORS),
    "svd": (Svd, None),
    "nmf": (Nmf, None),
}


class Simulation:
    """A run of `ticks` ticks. It can be paused to look at it or change its links, and can go on longer."""

    def __init__(
        self,
        matrix: LatencyMatrix,
        algorithm: str = "dmfpeer",
        *,
        ticks: int = 600,
        neighbors: int | None = None,
        seed: int = 0,
        directed: bool = False,
        conditions: Conditions | None = None,
        tuning: Tuning = DEFAULT,
    ) -> None:
        check_size(matrix)
        factory, default_neighbors = ALGORITHMS[algorithm]
        self.links = Links(matrix.directed() if directed else matrix.symmetric(), ticks, conditions, seed)
        others = self.links.hosts - 1
        # Serf has no such limit: it walks all members.
        self.neighbors = others if algorithm == "vivaldi" else neighbors or default_neighbors or others
        self.algorithm, self.seed, self.directed, self.unit = algorithm, seed, directed, matrix.unit
        self.frames, self.origin = len(matrix.rtt_ms), matrix.origin
        self.tick = 0  # how many have been run
        factory = partial(Mesh, tuning=tuning) if algorithm == "dmfpeer" else factory
        self._hosts = factory(self.links, self.neighbors, seed, directed)

    def run_until(self, tick: int) -> None:
        while self.tick < tick:
            self.links.advance(self.tick)
            self._hosts.step(self.tick)
            self.tick += 1

    def outcome(self) -> Outcome:
        return self._hosts.outcome()

    def save(self, outcome: Outcome, path: Path) -> None:
        arrays = {name: array for name, array in vars(outcome).items() if array is not None}
        for name in ("names", "truth_ms", "measured", "probes", "up"):
            arrays[name] = getattr(self.links, name)
        with replacing(path) as file:  # given a name, numpy would add a suffix to it
            np.savez(file, **arrays)
