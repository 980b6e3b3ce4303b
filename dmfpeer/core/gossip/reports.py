"""Which few of its measurements a member publishes, so that third peers need not predict those pairs."""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.columns import Rows
from dmfpeer.core.records.layout import ANCHOR, MISFIT_REPORTS, NEAR_REPORTS, REPORTS
from dmfpeer.model.vectors import MIRROR, Floats, Vectors
from dmfpeer.tuning import Tuning


def misfit(rtt_ms: Floats, root: Vectors) -> Floats:
    share: Floats = np.abs(root / np.sqrt(rtt_ms) - 1)
    return share


def choose_anchor(
    rtt_ms: Floats, nearest_ms: Vectors, ids: NDArray[np.uint64], typical_ms: float, tuning: Tuning
) -> int | None:
    """The place, among the measured members, of the one that the whole site reports its RTT to.

    The vectors cannot fit the pairs within many sites, so those are bounded by the way through the anchor.
    Members that are very near their own nearest come first, then low ids, so that the site's members agree.
    """
    places = np.flatnonzero(rtt_ms < tuning.site_share * typical_ms)
    if not len(places):
        return None
    places = places[rtt_ms[places] < rtt_ms[places].min() + tuning.anchor_share * typical_ms]
    _, octaves = np.frexp(nearest_ms[places])
    return int(places[np.lexsort((ids[places], octaves, nearest_ms[places] == 0))[0]])


def choose_reports(rtt_ms: Floats, root: Vectors, others: Vectors, anchor: int | None = None) -> Rows:
    """Places among the measured paths, given the predicted root and the far end's vectors for each.

    First come the nearest peers, the anchor among them, then the paths that the vectors explain worst. The
    rest are badly predicted paths to central members, because placements and detours choose among those.
    """
    order = rtt_ms.argsort()
    if anchor is not None:
        # If it is the nearest peer too, it stands in both places.
        later = order[ANCHOR:]
        order = np.concatenate([order[:ANCHOR], [anchor], later[later != anchor]])
    near, rest = order[:NEAR_REPORTS], order[NEAR_REPORTS:]
    errors = misfit(rtt_ms, root)
    rest = rest[(-errors[rest]).argsort()]
    worst, rest = rest[:MISFIT_REPORTS], rest[MISFIT_REPORTS:]
    everyone = (errors < 0.5) @ others  # but for the faulty
    rest = rest[(others @ everyone.take(MIRROR))[rest].argsort()]
    gain = np.abs(np.square(root) - rtt_ms)[rest] / (np.arange(len(rest)) + len(rest) / 20)
    return np.concatenate([near, worst, rest[(-gain).argsort()]])[:REPORTS]
