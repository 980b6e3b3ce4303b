"""Tries sites against the learned factors on the same held-out edges, and writes them as factors."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from dmfpeer.fit.blocks import PARTS, TEST, TRAINING, VALIDATION, Grid
from dmfpeer.fit.scales import Floats
from dmfpeer.fit.scores import measure_fit, score, score_bands
from dmfpeer.fit.sites import Pairs, choose_cuts, find_sites

# The search holds the edges in memory, in both directions.
MAX_EDGES = 2_000_000


class SiteModel(NamedTuple):
    """`rows` are each side's biases and factors. The scores are from before it saw the held-out edges."""

    rows: list[Floats]
    loss: float
    test: dict[str, float | None]
    bands: list[dict[str, Any]]

    @property
    def sites(self) -> int:
        return int(self.rows[0].shape[1]) - 1


def fit_sites(grid: Grid, loss_to_beat: float) -> SiteModel | None:
    """For a symmetric grid with held-out edges."""
    scale, hosts = grid.scale, sum(map(len, grid.ids[0]))
    if not scale.robust or grid.edges(TRAINING, PARTS) > MAX_EDGES:
        return None

    def targets(logarithms: Floats) -> Floats:
        return scale.targets(np.exp(logarithms))

    known, validation, test = (_pairs(grid, part, part + 1) for part in (TRAINING, VALIDATION, TEST))
    cuts = choose_cuts(hosts, known, validation)
    sites = find_sites(hosts, known, cuts)
    fit = measure_fit(scale, targets(validation.rtts), validation.weights, targets(sites.predict(validation)))
    if not cuts or fit.loss >= loss_to_beat:
        return None
    scored = scale, targets(test.rtts), targets(sites.predict(test))
    labels, table = find_sites(hosts, _pairs(grid, TRAINING, PARTS), cuts)
    factors = np.eye(len(table))[labels], targets(table)[labels] - scale.mean
    rows = [np.pad(each, ((0, 0), (1, 0))) for each in factors]
    return SiteModel(rows, fit.loss, score(*scored), score_bands(*scored))


def _pairs(grid: Grid, first: int, stop: int) -> Pairs:
    """Some parts of every cell, with the hosts numbered block by block, as in the saved model."""
    starts = np.cumulative_sum([len(ids) for ids in grid.ids[0]], include_initial=True)
    cells = []
    for row, column in product(range(grid.blocks), repeat=2):
        cells.append(grid.file.read(*grid.bounds[row, column, [first, stop]].tolist()))
        cells[-1][:, :2] += starts[[row, column]]
    edges = np.concatenate(cells)
    near, far = edges.T[:2].astype(np.intp)
    targets, weights = edges.view(np.float32).T[2:].astype(np.float64)
    return Pairs(near, far, np.log(grid.scale.values(targets)), weights)
