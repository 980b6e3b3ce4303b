"""Finds the nested sites of a symmetric log, such as a fleet's regions, zones and racks.

Factors learned from 200 ms cannot tell 0.2 ms from 1.5 ms. Where hosts stand in few places, a better
factorization is each host's site times a table of RTTs between sites. A level of sites is the groups that
pairs faster than some cut connect. Here every RTT is a logarithm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.fit.candidate import MIN_GAIN
from dmfpeer.fit.scales import Floats
from dmfpeer.fit.scores import SPREAD_PER_MEDIAN

Ids = NDArray[np.intp]

# Each site is a factor of the saved model.
MAX_SITES = 512
# Cuts are tried a quarter apart.
CUT_STEP = float(np.log(1.25))
# The least spread that RTTs between two sites are taken to have.
MIN_SPREAD = 0.005
# The sites of one region are at most this much farther apart than the hosts of one site.
REGION_SPAN = float(np.log(12))
# Parallel routes and queues only add delay, so a low quantile of RTTs is far steadier than their median.
FLOOR_SHARE = 0.15
WAY_OUT_ROUNDS, WAY_OUT_STEP = 10, 0.7


class Pairs(NamedTuple):
    near: Ids
    far: Ids
    rtts: Floats
    weights: Floats

    def where(self, chosen: NDArray[np.bool_]) -> "Pairs":
        return Pairs(self.near[chosen], self.far[chosen], self.rtts[chosen], self.weights[chosen])


class Sites(NamedTuple):
    """`labels[host]` is its innermost site, and `table[site, site]` the RTT between two."""

    labels: Ids
    table: Floats

    def predict(self, pairs: Pairs) -> Floats:
        return self.table[self.labels[pairs.near], self.labels[pairs.far]]


def choose_cuts(hosts: int, known: Pairs, held_out: Pairs) -> list[float]:
    """From the outside in, while a further level predicts better. `known` has both directions."""

    def loss(sites: Sites) -> float:
        errors = np.abs(sites.predict(held_out) - held_out.rtts)
        return float(np.average(errors, weights=held_out.weights))

    cuts: list[float] = []
    sites = find_sites(hosts, known, cuts)
    left = np.arange(known.rtts.min(), np.median(known.rtts), CUT_STEP)
    while True:
        tried = {cut: finer for cut in left.tolist() if (finer := _divide(sites, known, cut))}
        best = min(tried, key=lambda cut: loss(tried[cut]), default=None)
        if best is None or loss(tried[best]) >= loss(sites) * (1 - MIN_GAIN):
            return cuts
        cuts.append(best)
        sites, left = tried[best], left[left < best]


def find_sites(hosts: int, known: Pairs, cuts: Sequence[float]) -> Sites:
    labels = np.zeros(hosts, np.intp)
    sites = Sites(labels, _medians(labels, known))
    for cut in cuts:
        sites = _divide(sites, known, cut) or sites
    return sites


def _divide(outer: Sites, known: Pairs, cut: float) -> Sites | None:
    """One level further in, unless that makes too many sites or leaves most hosts alone."""
    inside = outer.labels[known.near] == outer.labels[known.far]
    labels = _connected(len(outer.labels), known.where(inside & (known.rtts <= cut)))
    alone = np.bincount(labels)[labels] == 1
    if labels.max() >= MAX_SITES or alone.mean() > 0.5:
        return None
    placed = _place(labels, alone, outer.labels, known)
    if len(outer.table) == 1:
        placed = _by_way_out(labels, placed, alone, known, cut)
    parents = outer.labels[np.unique(placed, return_index=True)[1]]
    inherited = outer.table[np.ix_(parents, parents)]
    table = np.where(parents[:, None] == parents, _medians(placed, known), np.nan)
    if len(outer.table) == 1:
        # A site of lone hosts has no pair of its own, and is taken to be like the others.
        np.fill_diagonal(table, np.nan_to_num(table.diagonal(), nan=float(np.nanmedian(table.diagonal()))))
        # Two sites with no measured pair are as far apart as the shortest way through a third.
        known_table = np.nan_to_num(table, nan=np.inf)
        through = np.array([np.logaddexp(row, known_table).min(axis=1) for row in known_table])
        inherited = np.minimum(through, known.rtts.max())
    table = np.where(np.isnan(table), inherited, table)
    # A host placed by likeness keeps a row of its own, a little slower, so that surer hosts are named first.
    firsts = np.unique(labels, return_index=True)[1]
    margins = MIN_SPREAD * alone[firsts]
    return Sites(labels, table[np.ix_(placed[firsts], placed[firsts])] + margins[:, None] + margins)


def _connected(hosts: int, pairs: Pairs) -> Ids:
    labels = np.arange(hosts)
    while (labels[pairs.near] != labels[pairs.far]).any():
        np.minimum.at(labels, pairs.near, labels[pairs.far])
        labels = labels[labels]
    return np.unique(labels, return_inverse=True)[1]


def _medians(labels: Ids, known: Pairs) -> Floats:
    """The weighted median RTT between each two sites, or NaN."""
    count = labels.max() + 1
    cells = labels[known.near] * count + labels[known.far]
    return _quantiles(known.rtts, known.weights, cells, count * count, 0.5).reshape(count, count)


def _quantiles(values: Floats, weights: Floats, cells: Ids, count: int, share: float) -> Floats:
    # By cell, then by value. One key sorts several times faster than two.
    order = np.argsort(cells * (np.ptp(values) + 1) + values)
    totals = np.bincount(cells, weights, count)
    filled = totals > 0
    places = weights[order].cumsum().searchsorted((totals.cumsum() - (1 - share) * totals)[filled])
    found = np.full(count, np.nan)
    found[filled] = values[order[places]]
    return found


def _by_way_out(labels: Ids, placed: Ids, alone: NDArray[np.bool_], known: Pairs, cut: float) -> Ids:
    """Likeness finds a lone host's region, but hardly its zone. Zones differ in the time that their way out
    of the region takes, so the host joins the one whose time is most like its own."""
    hosts, close = len(labels), known.where(known.rtts <= cut + REGION_SPAN)
    region = _connected(placed.max() + 1, close._replace(near=placed[close.near], far=placed[close.far]))[
        placed
    ]
    far = known.where(region[known.near] != region[known.far])
    if not len(far.rtts):
        return placed
    count = region.max() + 1
    cells, rtts, way_out = region[far.near] * count + region[far.far], np.exp(far.rtts), np.zeros(hosts)
    for _ in range(WAY_OUT_ROUNDS):
        left = rtts - way_out[far.near] - way_out[far.far]
        left -= _quantiles(left, far.weights, cells, count * count, FLOOR_SHARE)[cells]
        way_out += WAY_OUT_STEP * np.nan_to_num(_quantiles(left, far.weights, far.near, hosts, FLOOR_SHARE))
    lone, mates = np.flatnonzero(alone), []
    for host in lone:
        # A site that it was measured to is another, or the two would be connected.
        others = np.flatnonzero(
            (region == region[host]) & ~np.isin(labels, labels[known.far[known.near == host]])
        )
        others = others[others != host]
        mates.append(others[np.abs(way_out[others] - way_out[host]).argmin()] if len(others) else host)
    ends = labels[np.append(lone, mates).astype(np.intp)]
    return _connected(labels.max() + 1, known._replace(near=ends, far=np.roll(ends, len(lone))))[labels]


def _place(labels: Ids, alone: NDArray[np.bool_], outer: Ids, known: Pairs) -> Ids:
    """A host that was measured to none of its site's hosts joins the site with the most similar RTTs."""
    table = _medians(labels, known)
    # The spread differs with the RTT, so it is measured for each power of e.
    settled = known.where(~alone[known.near] & ~alone[known.far])
    errors, bands = np.abs(Sites(labels, table).predict(settled) - settled.rtts), settled.rtts.round()
    centers = np.unique(bands)
    spreads = [SPREAD_PER_MEDIAN * np.median(errors[bands == center]) + MIN_SPREAD for center in centers]
    placed = labels.copy()
    theirs = known.where(alone[known.near] & ~alone[known.far])
    for host in np.unique(theirs.near):
        own = theirs.where(theirs.near == host)
        sites = np.unique(labels[~alone & (outer == outer[host])])
        misses = (table[np.ix_(sites, labels[own.far])] - own.rtts) / np.interp(own.rtts, centers, spreads)
        # A Student-t loss, in which an RTT that the site lacks counts as a usual miss.
        costs = np.log1p(np.nan_to_num(misses, nan=2.0) ** 2 / 4) @ own.weights
        if len(sites) and costs.min() < np.log(2) * own.weights.sum():
            placed[host] = sites[costs.argmin()]
    return np.unique(placed, return_inverse=True)[1]
