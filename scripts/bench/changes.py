"""Experiments that change the network under a settled run, and an asymmetric matrix to run on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.sim.scores import Floats, Pairs, relative_errors, scorable
from dmfpeer.sim.simulation import Simulation

JOINERS = 3  # one host's error is too noisy to judge by
HOST_DELAY_MS = 50.0
REGION_FACTOR = 1.4
REGION_SHARE = 0.2  # of all hosts, in each of the two regions
RECOVERED = 1.5  # times the reference error
# The ticks after each change at which the error is read; the deadlines are among them.
JOIN_DEADLINE, HOST_DEADLINE, REGION_DEADLINE = 30, 90, 300
EARLY_READINGS = range(10, 121, 10)
REGION_READINGS = range(30, REGION_DEADLINE + 1, 30)

# For `asymmetric`: routes between this many regions differ by direction, by a log-normal factor.
ROUTE_REGIONS = 6
ROUTE_SIGMA = 0.4
UPLINK_SHARE = 0.25  # the mean delay of a host's uplink, as a share of the median RTT


@dataclass(frozen=True)
class Recovery:
    """The model's median relative error on the pairs that a change touched, by ticks since the change."""

    change: str
    reference: float  # before the change; for joiners, the lowest that they reach
    deadline: int
    errors: dict[int, float]

    @property
    def recovered_at(self) -> int | None:
        """The first reading from which the error stays within `RECOVERED` times the reference."""
        last_bad = max(
            (tick for tick, error in self.errors.items() if error > RECOVERED * self.reference), default=0
        )
        return min((tick for tick in self.errors if tick > last_bad), default=None)


class Changes:
    """Make this before the first tick, since it keeps a few hosts down. For a matrix of one frame."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        links = simulation.links
        order = np.random.default_rng(simulation.seed).permutation(links.hosts)
        self._joiners, self._slowed = order[:JOINERS], order[JOINERS : JOINERS + 1]
        links.up[self._joiners] = False

    def run(self) -> list[Recovery]:
        """Hosts join while one slows down; once those have settled, two regions move apart.

        No pair counts for two changes, so one run serves all three.
        """
        links = self._simulation.links
        joining, slowing = self._pairs_of(self._joiners), self._pairs_of(self._slowed)
        between = between_regions(links.truth_ms)
        joined, slowed, crossing = joining & ~slowing, slowing & ~joining, between & ~joining & ~slowing

        (host_before,) = self._errors(slowed)
        links.up[self._joiners] = True
        links.truth_ms[slowing] += HOST_DELAY_MS
        joiner_errors, host_errors = self._follow(EARLY_READINGS, joined, slowed)

        (region_before,) = self._errors(crossing)
        links.truth_ms[between] *= REGION_FACTOR
        late_errors, region_errors = self._follow(REGION_READINGS, joined, crossing)
        final = min(*joiner_errors.values(), *late_errors.values())
        return [
            Recovery(f"{JOINERS} hosts join", final, JOIN_DEADLINE, joiner_errors),
            Recovery(f"a host +{HOST_DELAY_MS:g} ms", host_before, HOST_DEADLINE, host_errors),
            Recovery(f"two regions +{REGION_FACTOR - 1:.0%}", region_before, REGION_DEADLINE, region_errors),
        ]

    def _pairs_of(self, hosts: NDArray[np.intp]) -> Pairs:
        chosen = np.isin(np.arange(self._simulation.links.hosts), hosts)
        return np.logical_or.outer(chosen, chosen) & ~np.eye(len(chosen), dtype=np.bool_)

    def _follow(self, readings: range, *groups: Pairs) -> list[dict[int, float]]:
        start, rows = self._simulation.tick, []
        for offset in readings:
            self._simulation.run_until(start + offset)
            rows.append(self._errors(*groups))
        return [dict(zip(readings, column, strict=True)) for column in zip(*rows, strict=True)]

    def _errors(self, *groups: Pairs) -> list[float]:
        links, predicted_ms = self._simulation.links, self._simulation.outcome().predicted_ms
        pairs = scorable(links)
        return [
            float(np.median(relative_errors(links.truth_ms, predicted_ms, pairs & group))) for group in groups
        ]


def between_regions(truth_ms: Floats) -> Pairs:
    """The pairs between the tightest group of hosts and the tightest in the half that is farthest from it."""
    hosts = len(truth_ms)
    size = max(2, int(hosts * REGION_SHARE))
    rtt_ms = np.where(np.isnan(truth_ms), np.inf, truth_ms)
    radius_ms = np.sort(rtt_ms, axis=1)[:, size - 1]
    by_distance = np.argsort(rtt_ms[radius_ms.argmin()])
    first, rest, far = by_distance[:size], by_distance[size:], by_distance[hosts // 2 :]
    second = rest[np.argsort(rtt_ms[far[radius_ms[far].argmin()], rest])[:size]]
    pairs = np.zeros(truth_ms.shape, dtype=np.bool_)
    pairs[np.ix_(first, second)] = True
    return pairs | pairs.T


def asymmetric(matrix: LatencyMatrix, seed: int) -> LatencyMatrix:
    """A synthetic directed matrix: hosts get slow uplinks, and routes differ by direction."""
    rng = np.random.default_rng(seed)
    rtt_ms = matrix.symmetric().rtt_ms[0]
    centers = rng.choice(len(rtt_ms), ROUTE_REGIONS, replace=False)
    region = np.nan_to_num(rtt_ms[:, centers], nan=np.inf).argmin(axis=1)
    skew = np.triu(rng.normal(0, ROUTE_SIGMA, (ROUTE_REGIONS, ROUTE_REGIONS)), 1)
    uplink_ms = rng.exponential(UPLINK_SHARE * np.nanmedian(rtt_ms), (len(rtt_ms), 1))
    directed_ms = rtt_ms * np.exp(skew - skew.T)[np.ix_(region, region)] + uplink_ms
    np.fill_diagonal(directed_ms, 0)
    return LatencyMatrix(matrix.names, directed_ms[None], matrix.unit)
