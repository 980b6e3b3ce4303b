"""One algorithm on one matrix, driven tick by tick."""

import re
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from dmfpeer.atomic import replacing
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.incidents.listing import Listed
from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.sim.algorithm import AlgorithmFactory, Observed, Outcome
from dmfpeer.sim.baselines import dmf
from dmfpeer.sim.baselines.central import Nmf, Svd
from dmfpeer.sim.baselines.ides import Ides
from dmfpeer.sim.baselines.phoenix import Phoenix
from dmfpeer.sim.baselines.vivaldi import Vivaldi
from dmfpeer.sim.links import Conditions, Links, check_size
from dmfpeer.sim.network import Mesh
from dmfpeer.sim.scenario import Scenario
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
        scenario: Scenario | None = None,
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
        self.scenario = scenario or Scenario()
        self._changes = set(self.scenario.changes())
        self._killed: set[int] = set()
        factory = partial(Mesh, tuning=tuning, tags=self.scenario.tags) if algorithm == "dmfpeer" else factory
        self._hosts = factory(self.links, self.neighbors, seed, directed)

    def run_until(self, tick: int) -> None:
        while self.tick < tick:
            self.links.advance(self.tick)
            self._apply_faults()
            self._hosts.step(self.tick)
            self.tick += 1

    def outcome(self) -> Outcome:
        return self._hosts.outcome()

    def observed(self, host: int) -> Observed:
        """A baseline's hosts all predict from everyone's coordinates, so all answer alike."""
        if isinstance(self._hosts, Mesh):
            return self._hosts.observed(host)
        return Observed(self.outcome().predicted_ms)

    @property
    def mesh(self) -> Mesh:
        """For experiments on dmfpeer's own peers."""
        return cast(Mesh, self._hosts)

    def incidents(self, host: int) -> list[Listed]:
        """As that host lists them, with the matrix's names. The baselines have none."""
        if not isinstance(self._hosts, Mesh) or host not in self._hosts.peers:
            return []

        def named(text: str) -> str:
            return re.sub(r"(?<![^ ])host-(\d+)\b", lambda found: self.links.names[int(found[1])], text)

        return [
            replace(
                each,
                where=named(each.where),
                summary=named(each.summary),
                hosts=sorted(map(named, each.hosts)),
                others=each.others and sorted(map(named, each.others)),
            )
            for each in self._hosts.peers[host].view.incidents()
        ]

    def _apply_faults(self) -> None:
        links, before = self.links, self._killed
        if self.tick in self._changes:
            added_ms, loss, self._killed = self.scenario.effects(self.tick, links.names)
            links.impose(added_ms, loss)
        if isinstance(self._hosts, Mesh):
            links.killed |= self._killed
            for host in sorted(before - self._killed):
                self._hosts.start(host)
        else:  # a baseline has no daemon apart from its host
            links.up[list(before)] = True
            links.up[list(self._killed)] = False

    def save(self, outcome: Outcome, observed: Observed, path: Path) -> None:
        arrays: dict[str, Any] = vars(outcome) | {
            "observed_ms": observed.rtt_ms,
            "observed_low_ms": observed.low_ms,
            "observed_high_ms": observed.high_ms,
            "up": self.links.running,
        }
        arrays |= {name: getattr(self.links, name) for name in ("names", "truth_ms", "measured", "probes")}
        with replacing(path) as file:  # given a name, numpy would add a suffix to it
            np.savez(file, **{name: array for name, array in arrays.items() if array is not None})
