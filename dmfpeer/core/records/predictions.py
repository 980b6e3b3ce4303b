"""The model's RTT between hosts, with its interval."""

import math

from dmfpeer.core.records.ends import Each, End, One
from dmfpeer.core.records.layout import ANCHOR, REPORT_RTT
from dmfpeer.core.records.table import Records
from dmfpeer.model.vectors import predicted_rtt, rtt_interval
from dmfpeer.tuning import Tuning


def predict(
    records: Records, tuning: Tuning, a: End, b: End, ops: type[One] = One, interval: bool = True
) -> tuple[Each, Each, Each]:
    """The RTT and its interval's ends: NaN unless the vectors of both hosts are trained.

    Over many pairs the interval is most of the work. Without `interval`, both its ends are the RTT.
    """
    typical_a, _, _, width_a, nearest_a = ops.cells(records.traits, a)
    typical_b, _, _, width_b, nearest_b = ops.cells(records.traits, b)
    widths = width_a * width_b
    root = ops.where(widths > 0, ops.dot(records.vectors, b, records.mirror(records.vectors[a])), math.nan)
    rtt_ms = low_ms = high_ms = predicted_rtt(root, ops.larger(nearest_a, nearest_b))
    if interval:
        low_ms, high_ms = rtt_interval(root, rtt_ms, typical_a * typical_b, widths)

    def through_anchor(a: End, b: End, site_ms: Each, low_ms: Each) -> tuple[Each, Each]:
        to_anchor_ms = records.numbers[:, REPORT_RTT + ANCHOR]
        relayed_ms = ops.at(to_anchor_ms, a) + ops.at(to_anchor_ms, b)
        within = (relayed_ms > 0) & (relayed_ms < site_ms)
        lower_ms = -ops.larger(-low_ms, -tuning.anchored_low_share * relayed_ms)
        return ops.where(within, -relayed_ms, -math.inf), lower_ms

    # The upper end stays the vectors' own, since a direct path can be slower than a detour.
    shared = ops.at(records.reported, a, ANCHOR) == ops.at(records.reported, b, ANCHOR)
    site_ms = tuning.site_share * (typical_a + typical_b)
    lowest, low_ms = ops.prefer((-rtt_ms, low_ms), shared, through_anchor, a, b, site_ms, low_ms)
    return -lowest, low_ms, high_ms
