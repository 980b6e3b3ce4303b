"""The experiments of the DMF paper (Liao, Geurts and Leduc, 2010), scored as there on all pairs."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.errors import InputError
from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.baselines.dmf import NEIGHBORS, RANK, RIDGE, Dmf
from dmfpeer.sim.baselines.ides import Ides
from dmfpeer.sim.baselines.survey import random_neighbors
from dmfpeer.sim.baselines.vivaldi import Vivaldi
from dmfpeer.sim.links import Links, check_size
from dmfpeer.sim.scores import Errors, Floats, error_quantiles, errors, scorable

RANKS = (2, 3, 5, 10, 20)
NEIGHBOR_COUNTS = (8, 16, 32, 64, 128)
RIDGES = (0.01, 1.0, 50.0, 500.0, 2000.0)
SEEDS = 5
SETTLED, LAST = 20, 100  # the paper's claim: no change between these iterations
# Scoring costs more than iterating, and the curves are flat late.
SCORED = (*range(1, 10), *range(10, SETTLED, 2), *range(SETTLED, LAST + 1, 10))


@dataclass(frozen=True)
class Trace:
    """One run: its errors at each of the `SCORED` iterations, and their distribution at the last."""

    history: dict[int, Errors]
    quantiles: Floats


class Paper:
    """The runs behind the figures. One that several figures share is made once."""

    def __init__(self, matrix: LatencyMatrix, seed: int) -> None:
        check_size(matrix)
        self._links = Links(matrix.symmetric(), ticks=1)
        self._pairs = scorable(self._links)
        if not self._pairs.any():
            raise InputError("the figures use the matrix's first frame, which has no RTT; remove that frame")
        self._seed = seed
        self._dmf = functools.cache(self._trace_dmf)

    def ranks(self) -> dict[str, Trace]:
        return {f"l = {rank}": self._dmf(rank, NEIGHBORS, RIDGE, self._seed) for rank in RANKS}

    def neighbor_counts(self) -> dict[str, Trace]:
        counts = [min(count, self._links.hosts - 1) for count in NEIGHBOR_COUNTS]
        return {f"k = {count}": self._dmf(RANK, count, RIDGE, self._seed) for count in counts}

    def ridges(self) -> dict[str, Trace]:
        return {f"lambda = {ridge:g}": self._dmf(RANK, NEIGHBORS, ridge, self._seed) for ridge in RIDGES}

    def seeds(self) -> dict[str, Trace]:
        seeds = range(self._seed, self._seed + SEEDS)
        return {f"seed {seed}": self._dmf(RANK, NEIGHBORS, RIDGE, seed) for seed in seeds}

    def drift(self) -> Floats:
        """`[iteration - 1, side, host]`: the vectors of a run in two dimensions."""
        return np.array([dmf.vectors.copy() for dmf in self._iterations(2, NEIGHBORS, RIDGE, self._seed)])

    def late_change_ms(self) -> Floats:
        """For each pair, the predicted RTT at iteration `LAST` less that at `SETTLED`."""
        runs = enumerate(self._iterations(RANK, NEIGHBORS, RIDGE, self._seed), 1)
        settled_ms, last_ms = (dmf.outcome().predicted_ms for count, dmf in runs if count in (SETTLED, LAST))
        return (last_ms - settled_ms)[self._pairs]

    def rivals(self) -> dict[str, Trace]:
        links, seed = self._links, self._seed
        ides = Ides(links, NEIGHBORS, seed, directed=False)
        ides.step(0)
        return {
            "DMF": self._dmf(RANK, NEIGHBORS, RIDGE, seed),
            f"Vivaldi, k = {NEIGHBORS}": self._trace(self._vivaldi_iterations(walk_all=False)),
            "Vivaldi, all": self._trace(self._vivaldi_iterations(walk_all=True)),
            "IDES": self._trace(iter([functools.cache(ides.outcome)] * LAST)),
        }

    def _iterations(self, rank: int, neighbors: int, ridge: float, seed: int) -> Iterator[Dmf]:
        dmf = Dmf(self._links, neighbors, seed, directed=False, rank=rank, ridge=ridge)
        dmf.survey.measure()
        for _ in range(LAST):
            dmf.iterate()
            yield dmf

    def _vivaldi_iterations(self, walk_all: bool) -> Iterator[Callable[[], Outcome]]:
        """An iteration is k updates a host: against k fixed neighbors as in the paper, or as Serf walks."""
        rng = np.random.default_rng(self._seed)
        vivaldi = Vivaldi(self._links, NEIGHBORS, self._seed, directed=False)
        neighbors = random_neighbors(self._links, NEIGHBORS, rng)
        for _ in range(LAST):
            for peers in rng.permuted(neighbors, axis=1).T:
                if walk_all:
                    vivaldi.step(0)
                else:
                    vivaldi.observe(np.arange(len(peers)), peers)
            yield vivaldi.outcome

    def _trace_dmf(self, rank: int, neighbors: int, ridge: float, seed: int) -> Trace:
        return self._trace(dmf.outcome for dmf in self._iterations(rank, neighbors, ridge, seed))

    def _trace(self, iterations: Iterator[Callable[[], Outcome]]) -> Trace:
        history = {}
        for count, outcome in enumerate(iterations, 1):
            if count in SCORED:
                predicted_ms = outcome().predicted_ms
                if found := errors(self._links.truth_ms, predicted_ms, self._pairs):
                    history[count] = found
        return Trace(history, error_quantiles(self._links.truth_ms, predicted_ms, self._pairs))
