"""A host's factors within its sites, where the vectors that span the world are far too coarse.

Within a site, RTT ~ height_i + height_j. The two hosts belong to different inner sites, and all pairs between
two of those are a block. Where a block does not fit that sum, or the world's vectors, the host publishes its
own RTT to the other site, and then RTT ~ that + the far host's height in its site. These factors are plain
times, so the records of two hosts fit together however much their ages differ.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.model.loss import robust_weight
from dmfpeer.model.quantile import quantile
from dmfpeer.model.sites import Labels, Site
from dmfpeer.model.vectors import Floats
from dmfpeer.tuning import Tuning

MAX_BLOCKS = 7


class Level(NamedTuple):
    """A host in one of its sites. Every width is half the 90% interval of the RTT's logarithm."""

    label: int
    reach_ms: float
    height_ms: float
    width: float


class Block(NamedTuple):
    label: int  # of the other site
    rtt_ms: float  # to a host there of no height
    width: float
    gain: float = 0.0  # how much of the logarithm's error this removes


class Position(NamedTuple):
    levels: tuple[Level, ...] = ()  # innermost first
    blocks: tuple[Block, ...] = ()


class Pairs(NamedTuple):
    """A host's measured pairs."""

    rtt_ms: Floats
    world_ms: Floats  # as the vectors predict them
    level: NDArray[np.intp]  # the innermost of the host's sites that the other end shares, or their number
    height_ms: Floats  # of the other end, in that site
    inner: Labels  # the other end's next site inward, or 0
    inner_height_ms: Floats  # and its height there


def improve_position(old: Position, sites: list[Site], pairs: Pairs, tuning: Tuning) -> Position:
    old_heights_ms = {level.label: level.height_ms for level in old.levels}
    predicted_ms, heights_ms = pairs.world_ms.copy(), []
    for depth, site in enumerate(sites):
        here = pairs.level == depth
        height_ms = site.reach_ms / 2
        if here.any():
            height_ms = _height(pairs.rtt_ms[here], pairs.height_ms[here], tuning)
        # The other ends move too, so half a step each closes the difference.
        heights_ms.append((height_ms + old_heights_ms.get(site.label, height_ms)) / 2)
        predicted_ms[here] = heights_ms[-1] + pairs.height_ms[here]
    errors = np.log(pairs.rtt_ms / (predicted_ms + 1e-6))
    blocks = _blocks(pairs, errors, tuning)
    plain = np.ones(len(errors), np.bool_)
    for block in blocks:
        plain &= pairs.inner != block.label
    levels = (
        Level(*site, height_ms, _width(errors[plain & (pairs.level == depth)], tuning))
        for depth, (site, height_ms) in enumerate(zip(sites, heights_ms, strict=True))
    )
    return Position(tuple(levels), blocks)


def position_change(old: Position, new: Position) -> float:
    """The largest share by which an answer moves."""
    if [level.label for level in old.levels] != [level.label for level in new.levels]:
        return np.inf
    shares = [0.0]
    for was, now in zip(old.levels, new.levels, strict=True):
        shares.append(abs(now.height_ms - was.height_ms) / now.reach_ms)
        # The others go by a site's reach, but only roughly.
        shares += abs(now.width - was.width) / 2, abs(now.reach_ms / was.reach_ms - 1) / 8
    known_ms = {block.label: block.rtt_ms for block in old.blocks}
    for block in new.blocks:
        was_ms = known_ms.get(block.label)
        shares.append(block.gain / 2 if was_ms is None else abs(was_ms / block.rtt_ms - 1))
    return max(shares)


def _height(rtt_ms: Floats, heights_ms: Floats, tuning: Tuning) -> float:
    # Between just two inner sites only the sum of heights is known. The slight pull to half fixes the split.
    own_ms = rtt_ms - heights_ms + tuning.height_pull * (heights_ms - rtt_ms / 2)
    errors = (own_ms - quantile(own_ms, 0.5)) / rtt_ms
    weights = robust_weight(errors, np.full_like(errors, tuning.site_spread**2)) / rtt_ms**2
    return max(float(own_ms @ weights / weights.sum()), 0)


def _width(errors: Floats, tuning: Tuning) -> float:
    if not len(errors):
        return 1.0
    sizes = np.sort(np.abs(errors))
    seen = (sizes[len(sizes) * 4 // 5] + sizes[len(sizes) * 19 // 20]) / 2
    return float(np.hypot(seen, tuning.lone_width / len(sizes)))


def _blocks(pairs: Pairs, errors: Floats, tuning: Tuning) -> tuple[Block, ...]:
    """The blocks whose pairs agree with each other much better than with their prediction."""
    grouped = pairs.inner > 0
    labels, group, counts = np.unique(pairs.inner[grouped], return_inverse=True, return_counts=True)
    starts = counts.cumsum() - counts

    def medians(values: Floats) -> Floats:
        ordered = values[np.lexsort((values, group))]
        middle: Floats = (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
        return middle

    rtt_ms, heights_ms = pairs.rtt_ms[grouped], pairs.inner_height_ms[grouped]
    to_site_ms = np.maximum(medians(rtt_ms - heights_ms), 1e-3)
    spreads = medians(np.abs(np.log(rtt_ms / (to_site_ms[group] + heights_ms))))
    # For normal errors, nine in ten are within 2.44 times the median.
    widths = np.hypot(2.44 * spreads * (1 + 1 / counts), tuning.lone_width / 2 / counts)
    gains = (np.abs(medians(errors[grouped])) - widths) * (counts > 1)
    best = (-gains).argsort()[:MAX_BLOCKS]
    best = best[gains[best] > 0]
    return tuple(map(Block, *(column[best].tolist() for column in (labels, to_site_ms, widths, gains))))
