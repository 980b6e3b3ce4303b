"""Vivaldi as Serf and Consul run it: the `coordinate` package with its defaults, in seconds.

Two things favor it over a real Serf agent. Every host predicts from everyone's current coordinate, where an
agent has only the one from its last ping, and a host that goes down is skipped at once.
"""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.links import Links

DIMENSIONS = 8
ERROR_MAX = 1.5
ERROR_GAIN = 0.25  # VivaldiCE
FORCE_GAIN = 0.25  # VivaldiCC
HEIGHT_MIN_S = 1e-5
ADJUSTMENT_WINDOW = 20
FILTER_SAMPLES = 3
GRAVITY_RHO = 150.0
COINCIDENT_S = 1e-6  # two points closer than this have no direction between them
RTT_MAX_S = 10.0  # Serf discards a longer sample
# What an idle Serf 0.9.4 agent sends in a second: a ping, an ack with its coordinate, and state syncs.
BYTES_PER_PROBE = 310

Floats = NDArray[np.float64]
Hosts = NDArray[np.intp]


class Vivaldi:
    """Each tick a host probes the next of all members in shuffled order, so `neighbors` plays no part."""

    def __init__(self, links: Links, neighbors: int, seed: int, directed: bool) -> None:
        self._links = links
        self._rng = np.random.default_rng(seed)
        hosts = links.hosts
        self._position_s = np.zeros((hosts, DIMENSIONS))
        self._height_s = np.full(hosts, HEIGHT_MIN_S)
        self._error = np.full(hosts, ERROR_MAX)
        self._adjustment_s = np.zeros(hosts)
        self._residuals_s = np.zeros((hosts, ADJUSTMENT_WINDOW))
        self._updates = np.zeros(hosts, dtype=np.intp)
        self._samples_s = np.full((hosts, hosts, FILTER_SAMPLES), np.nan, dtype=np.float32)
        self._walk = (np.arange(hosts)[:, None] + np.arange(1, hosts)) % hosts
        self._cursor = np.zeros(hosts, dtype=np.intp)

    def step(self, tick: int) -> None:
        hosts = np.flatnonzero(self._links.up)
        if len(hosts) > 1:
            self.observe(hosts, self._next_live_peers(hosts))

    def observe(self, hosts: Hosts, peers: Hosts) -> None:
        """Let each of `hosts`, which are distinct, probe its peer and move."""
        sample_s = self._links.probe_many(hosts, peers) / 1000
        usable = sample_s <= RTT_MAX_S
        hosts, peers = hosts[usable], peers[usable]
        rtt_s = np.maximum(self._filter(hosts, peers, sample_s[usable]), COINCIDENT_S)
        # The coordinate in the peer's ack, from before the peer's own move in this tick.
        position_s, height_s = self._position_s[peers], self._height_s[peers]

        raw_s = self._raw_s(hosts, position_s, height_s)
        estimate_s = _adjusted(raw_s, self._adjustment_s[hosts] + self._adjustment_s[peers])
        error = self._error[hosts]
        weight = error / np.maximum(error + self._error[peers], COINCIDENT_S)
        error += ERROR_GAIN * weight * (np.abs(estimate_s - rtt_s) / rtt_s - error)
        self._error[hosts] = np.minimum(error, ERROR_MAX)
        self._push(hosts, FORCE_GAIN * weight * (rtt_s - estimate_s), position_s, height_s)

        slots = self._updates[hosts] % ADJUSTMENT_WINDOW
        self._updates[hosts] += 1
        self._residuals_s[hosts, slots] = rtt_s - self._raw_s(hosts, position_s, height_s)
        self._adjustment_s[hosts] = self._residuals_s[hosts].mean(axis=1) / 2

        origin_s, floor_s = np.zeros_like(position_s), np.full_like(height_s, HEIGHT_MIN_S)
        drift_s = _adjusted(self._raw_s(hosts, origin_s, floor_s), self._adjustment_s[hosts])
        self._push(hosts, -((drift_s / GRAVITY_RHO) ** 2), origin_s, floor_s)

    def outcome(self) -> Outcome:
        squares = (self._position_s**2).sum(axis=1)
        apart = np.add.outer(squares, squares) - 2 * self._position_s @ self._position_s.T
        raw_s = np.sqrt(np.maximum(apart, 0)) + np.add.outer(self._height_s, self._height_s)
        predicted_ms = 1000 * _adjusted(raw_s, np.add.outer(self._adjustment_s, self._adjustment_s))
        np.fill_diagonal(predicted_ms, 0)
        # Serf answers from coordinates alone, even for a pair that it has measured.
        return Outcome(predicted_ms, predicted_ms, self._links.probes * BYTES_PER_PROBE)

    def _next_live_peers(self, hosts: Hosts) -> Hosts:
        peers = np.empty_like(hosts)
        waiting = np.arange(len(hosts))
        while len(waiting):
            walkers = hosts[waiting]
            starting = walkers[self._cursor[walkers] == 0]
            self._walk[starting] = self._rng.permuted(self._walk[starting], axis=1)
            peers[waiting] = self._walk[walkers, self._cursor[walkers]]
            self._cursor[walkers] = (self._cursor[walkers] + 1) % self._walk.shape[1]
            waiting = waiting[~self._links.up[peers[waiting]]]
        return peers

    def _filter(self, hosts: Hosts, peers: Hosts, sample_s: Floats) -> Floats:
        """The median of the pair's last samples; of two, Serf takes the larger."""
        recent_s = np.column_stack([self._samples_s[hosts, peers, 1:], sample_s])
        self._samples_s[hosts, peers] = recent_s
        middle = np.isfinite(recent_s).sum(axis=1) // 2
        median_s: Floats = np.sort(recent_s, axis=1)[np.arange(len(hosts)), middle]
        return median_s

    def _raw_s(self, hosts: Hosts, position_s: Floats, height_s: Floats) -> Floats:
        apart_s = np.linalg.norm(self._position_s[hosts] - position_s, axis=1)
        raw_s: Floats = apart_s + self._height_s[hosts] + height_s
        return raw_s

    def _push(self, hosts: Hosts, force_s: Floats, position_s: Floats, height_s: Floats) -> None:
        """Move each host away from the given coordinate by its force."""
        away = self._position_s[hosts] - position_s
        apart_s = np.linalg.norm(away, axis=1)
        distinct = apart_s > COINCIDENT_S
        away[~distinct] = self._rng.random(((~distinct).sum(), DIMENSIONS)) - 0.5
        self._position_s[hosts] += away * (force_s / np.linalg.norm(away, axis=1))[:, None]
        own_s = self._height_s[hosts]
        growth_s = (own_s + height_s) * force_s / np.where(distinct, apart_s, np.inf)
        self._height_s[hosts] = np.maximum(own_s + growth_s, HEIGHT_MIN_S)


def _adjusted(raw_s: Floats, adjustment_s: Floats) -> Floats:
    return np.where(raw_s + adjustment_s > 0, raw_s + adjustment_s, raw_s)
