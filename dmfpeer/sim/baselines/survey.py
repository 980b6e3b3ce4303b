"""The measurements behind the factorizing baselines: each host probes a fixed list of others."""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.links import Links

# These methods have no wire format. They are charged the least that one could cost: an ICMP echo and its
# reply for a probe, and a 32-bit float for each number fetched from another host.
BYTES_PER_PROBE = 2 * 84
BYTES_PER_NUMBER = 4
# The iterative methods update this often, so that a default run holds 120 iterations.
ITERATION_TICKS = 5

Floats = NDArray[np.float64]


def random_neighbors(links: Links, neighbors: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """For each host, that many distinct others, or all of them.

    Pairs that the matrix lacks come last, as if a host had already replaced the neighbors that never answer.
    """
    order = rng.random(links.truth_ms.shape) + np.isnan(links.truth_ms)
    np.fill_diagonal(order, np.inf)
    return np.argsort(order, axis=1)[:, : min(neighbors, links.hosts - 1)].copy()


class Survey:
    """`rtt_ms[0, i, k]` is the last RTT from host i to `peers[i, k]`, and `rtt_ms[1, i, k]` the one back."""

    def __init__(self, links: Links, peers: NDArray[np.intp], directed: bool) -> None:
        self.peers = peers
        self.rtt_ms = np.full((2, *peers.shape), np.nan)
        self.numbers_sent = np.zeros(links.hosts, dtype=np.int64)
        self._links = links
        self._directed = directed

    def due(self, tick: int) -> bool:
        """Rounds open and close the run, and are spaced to cost a host at most one probe a tick between."""
        period = self.peers.shape[1] * (2 if self._directed else 1)
        left = self._links.ticks - 1 - tick
        return tick == 0 or left == 0 or (left % period == 0 and tick + 1 >= 2 * period)

    def measure(self) -> None:
        """Let every live host probe all its peers. A lost probe leaves the earlier sample in place."""
        links = self._links
        hosts, slots = np.nonzero(links.up[:, None] & (self.peers != np.arange(links.hosts)[:, None]))
        peers = self.peers[hosts, slots]
        to_ms = links.probe_many(hosts, peers)
        from_ms = to_ms.copy()
        if self._directed:
            live = links.up[peers]
            from_ms[live] = links.probe_many(peers[live], hosts[live])
        fresh_ms = np.stack([to_ms, from_ms])
        self.rtt_ms[:, hosts, slots] = np.where(np.isnan(fresh_ms), self.rtt_ms[:, hosts, slots], fresh_ms)

    def matrix_ms(self) -> Floats:
        """Every sample in one matrix, as a central server would hold them."""
        hosts = self._links.hosts
        both_ms = np.full((2, hosts, hosts), np.nan)
        np.put_along_axis(both_ms, self.peers[None], self.rtt_ms, axis=2)
        matrix_ms: Floats = np.where(np.isnan(both_ms[0]), both_ms[1].T, both_ms[0])
        return matrix_ms

    def charge_fetch(self, hosts: NDArray[np.intp], numbers: int) -> None:
        """Count that each of `hosts` fetched so many numbers from each of its peers."""
        self.numbers_sent += numbers * np.bincount(self.peers[hosts].ravel(), minlength=self._links.hosts)

    def outcome(self, outgoing: Floats, incoming: Floats) -> Outcome:
        """The dot products as they are: these methods neither clip them nor answer from samples."""
        predicted_ms = outgoing @ incoming.T
        np.fill_diagonal(predicted_ms, 0)
        bytes_sent = self._links.probes * BYTES_PER_PROBE + self.numbers_sent * BYTES_PER_NUMBER
        return Outcome(predicted_ms, predicted_ms, bytes_sent)
