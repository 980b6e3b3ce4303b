"""The model's RTT between hosts, with its interval.

It comes from the innermost site that the two share, or else from their vectors. A block that either has
published for the other's site goes before both.
"""

import math

from dmfpeer.core.records.ends import Each, End, One, Ranked
from dmfpeer.core.records.table import Records
from dmfpeer.model.vectors import FLOOR_SHARE, rtt_interval


def predict(
    records: Records, a: End, b: End, ops: type[One] = One, interval: bool = True
) -> tuple[Each, Each, Each]:
    """The RTT and its interval's ends: NaN unless the vectors of both hosts are trained.

    Over many pairs the interval is most of the work. Without `interval`, its ends mean nothing.
    """
    at = ops.at
    typical_a, _, _, width_a, nearest_a = ops.cells(records.traits, a)
    typical_b, _, _, width_b, nearest_b = ops.cells(records.traits, b)
    widths = width_a * width_b
    trained = widths > 0
    root = ops.where(trained, ops.dot(records.vectors, b, records.mirror(records.vectors[a])), math.nan)
    floor_ms = FLOOR_SHARE * ops.larger(nearest_a, nearest_b) + 1e-6
    rtt_ms = low_ms = high_ms = ops.larger(root * abs(root), floor_ms)
    if interval:
        low_ms, high_ms = rtt_interval(root, rtt_ms, typical_a * typical_b, widths)

    def in_site(a: End, b: End, level_a: Each, level_b: Each) -> Ranked:
        rtt_ms = at(records.height_ms, a, level_a) + at(records.height_ms, b, level_b)
        squares = at(records.site_width, a, level_a) ** 2 + at(records.site_width, b, level_b) ** 2
        return _around(squares > 0, rtt_ms, (squares / 2) ** 0.5)

    def in_block(a: End, b: End, block: Each, inner_b: Each) -> Ranked:
        rtt_ms = at(records.to_blocks, a, block, 0) + at(records.height_ms, b, inner_b)
        width = at(records.to_blocks, a, block, 1)
        return _around(1 + 1 / (1 + width), rtt_ms, width)

    best: Ranked = 0 * widths, rtt_ms, low_ms, high_ms
    level_a, level_b = ops.match(records.sites, a, records.sites, b)
    best = ops.prefer(best, trained & (level_a >= 0), in_site, a, b, level_a, level_b)
    block, level_b = ops.match(records.blocks, a, records.sites, b)
    best = ops.prefer(best, trained & (block >= 0), in_block, a, b, block, level_b)
    level_a, block = ops.match(records.sites, a, records.blocks, b)
    best = ops.prefer(best, trained & (block >= 0), in_block, b, a, block, level_a)
    rtt_ms = ops.larger(best[1], floor_ms)
    return rtt_ms, best[2], ops.larger(best[3], rtt_ms)


def _around(rank: Each, rtt_ms: Each, width: Each) -> Ranked:
    rtt_ms, factor = rtt_ms + 1e-6, math.e**width
    return rank, rtt_ms, rtt_ms / factor, rtt_ms * factor
