"""A host's factors within its sites, where the vectors that span the world are far too coarse.

Within a site, RTT ~ height_i + height_j. The two hosts belong to different inner sites, and all pairs between
two of those are a block. Where a block does not fit that sum, or the world's vectors, the host publishes its
own RTT to the other site, and then RTT ~ that + the far host's height in its site. These factors are plain
times, so the records of two hosts fit together however much their ages differ.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.model.interval import MIN_WIDTH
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
    width: float  # 0 if the host leaves this site's pairs to the vectors


class Block(NamedTuple):
    label: int  # of the other site
    rtt_ms: float  # to a host there of no height
    width: float
    gain: float = 0.0  # how much of the logarithm's error this removes


class Position(NamedTuple):
    levels: tuple[Level, ...] = ()  # innermost first
    blocks: tuple[Block, ...] = ()  # likewise


class Pairs(NamedTuple):
    """A host's measured pairs."""

    rtt_ms: Floats
    world_ms: Floats  # as the vectors predict them
    level: NDArray[np.intp]  # the innermost of the host's sites that the other end shares, or their number
    their_level: NDArray[np.intp]  # the same in the other end's list
    labels: Labels  # (m, MAX_DEPTH): the other end's sites
    heights_ms: Floats  # and its heights in them
    all_pairs: list[int]  # at each level, measured or not
    members: int


def improve_position(old: Position, sites: list[Site], pairs: Pairs, tuning: Tuning) -> Position:
    errors = np.log(pairs.rtt_ms / (pairs.world_ms + 1e-6))
    heights_ms = [_height(old, site, pairs, depth, tuning) for depth, site in enumerate(sites)]
    left_to_vectors = set()
    for depth, height_ms in enumerate(heights_ms):
        here = np.flatnonzero(pairs.level == depth)
        predicted_ms = height_ms + pairs.heights_ms[here, pairs.their_level[here]] + 1e-6
        by_heights = np.log(pairs.rtt_ms[here] / predicted_ms)
        # A site with most of the fleet is at the vectors' own scale, and they can fit more than heights.
        large = 2 * sum(pairs.all_pairs[: depth + 1]) > pairs.members and len(here) >= tuning.level_pairs
        if large and _width(by_heights, 0, tuning) >= tuning.rough_width:
            left_to_vectors.add(depth)
        else:
            errors[here] = by_heights
    blocks = _blocks(pairs, errors.copy(), tuning)
    plain = np.ones(len(errors), np.bool_)
    for block in blocks:
        plain &= (pairs.labels != block.label).all(axis=1)
    levels = []
    for depth, site in enumerate(sites):
        width = _width(errors[plain & (pairs.level == depth)], pairs.all_pairs[depth], tuning)
        levels.append(Level(*site, heights_ms[depth], 0 if depth in left_to_vectors else width))
    return Position(tuple(levels), blocks)


def position_change(old: Position, new: Position) -> float:
    """The largest share by which an answer moves."""
    if [(at.label, not at.width) for at in old.levels] != [(at.label, not at.width) for at in new.levels]:
        return np.inf
    shares = [0.0]
    for was, now in zip(old.levels, new.levels, strict=True):
        shares.append(abs(now.height_ms - was.height_ms) / now.reach_ms)
        # The others go by a site's reach, but only roughly.
        shares += abs(now.width - was.width) / 2, abs(was.reach_ms / now.reach_ms - 1) / 8
    known_ms = {block.label: block.rtt_ms for block in old.blocks}
    for block in new.blocks:
        was_ms = known_ms.get(block.label)
        shares.append(block.gain / 2 if was_ms is None else abs(was_ms / block.rtt_ms - 1))
    return max(shares)


def _height(old: Position, site: Site, pairs: Pairs, depth: int, tuning: Tuning) -> float:
    here = np.flatnonzero(pairs.level == depth)
    if not len(here):
        return site.reach_ms / 2
    rtt_ms, places = pairs.rtt_ms[here], pairs.their_level[here]
    theirs_ms = pairs.heights_ms[here, places]
    own_ms = rtt_ms - theirs_ms
    errors = (own_ms - quantile(own_ms, 0.5)) / rtt_ms
    weights = robust_weight(errors, np.full_like(errors, tuning.site_spread**2)) / rtt_ms**2
    height_ms = float(own_ms @ weights / weights.sum())
    if len(set(np.where(places > 0, pairs.labels[here, places - 1], -1 - here).tolist())) == 1:
        # Between just two inner sites only the sum of their heights is known, so the two share it evenly.
        beside_ms = pairs.heights_ms[(pairs.labels == site.label) & (pairs.level < depth)[:, None]]
        height_ms += (quantile(theirs_ms, 0.5) - quantile(np.append(beside_ms, height_ms), 0.5)) / 4
    height_ms = min(max(height_ms, 0), site.reach_ms)
    # The other ends move too, so half a step each closes the difference. A site that has grown or shrunk
    # by a whole gap starts afresh.
    for level in old.levels:
        if level.label == site.label and 1 / 2 < level.reach_ms / site.reach_ms < 2:
            return (height_ms + level.height_ms) / 2
    return height_ms


def _width(errors: Floats, all_pairs: int, tuning: Tuning) -> float:
    if not (count := len(errors)):
        return 1.0
    seen = np.interp(0.9 * count - 1.25, np.arange(count), np.sort(np.abs(errors)))
    # That holds nine in ten of the measured pairs. Others need more room, the fewer those are.
    seen *= 1 + 4 * max(1 / count - 1 / max(all_pairs, 1), 0)
    return max(float(np.hypot(seen, tuning.lone_width / count**2)), MIN_WIDTH)


def _blocks(pairs: Pairs, errors: Floats, tuning: Tuning) -> tuple[Block, ...]:
    """The blocks whose pairs agree with each other much better than with their prediction.

    The largest sites are looked at first, then those within them for what is left. `errors` is used up.
    """
    found: dict[int, Block] = {}
    for inward in range(1, pairs.their_level.max(initial=0) + 1):
        here = np.flatnonzero(pairs.their_level >= inward)
        if np.count_nonzero(np.abs(errors[here]) > tuning.site_spread) < 2:
            break
        depths = pairs.their_level[here] - inward
        labels, first, group, counts = np.unique(pairs.labels[here, depths], True, True, True)
        rtt_ms, heights_ms = pairs.rtt_ms[here], pairs.heights_ms[here, depths]
        to_site_ms = np.maximum(_medians(rtt_ms - heights_ms, group, counts), 1e-3)
        left = np.log(rtt_ms / (to_site_ms[group] + heights_ms))
        # A few pairs may agree by chance, so a block is no tighter than this host's blocks are on the whole.
        sums = np.bincount(group, np.abs(left))
        spreads = np.maximum(sums / counts, sums.sum() / max(len(here) - len(labels), 1))
        # Of normal errors, nine in ten are within about twice the mean.
        widths = np.hypot(2 * spreads * (1 + 1 / counts), tuning.lone_width / counts)
        gains = np.abs(_medians(errors[here], group, counts)) - widths - tuning.site_spread
        # Pairs that all end in one inner site, or at one host, speak only for that.
        inner = np.where(depths > 0, pairs.labels[here, depths - 1], -1 - here)
        better = (gains > 0) & (np.bincount(group, inner != inner[first][group]) > 0)
        errors[here] = np.where(better[group], left, errors[here])
        for block in map(Block, *(each[better].tolist() for each in (labels, to_site_ms, widths, gains))):
            found.setdefault(block.label, block)
    least = sorted((block.gain for block in found.values()), reverse=True)[:MAX_BLOCKS]
    return tuple(block for block in reversed(found.values()) if block.gain >= least[-1])[:MAX_BLOCKS]


def _medians(values: Floats, group: NDArray[np.intp], counts: NDArray[np.intp]) -> Floats:
    ordered, starts = values[np.lexsort((values, group))], counts.cumsum() - counts
    middle: Floats = (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
    return middle
