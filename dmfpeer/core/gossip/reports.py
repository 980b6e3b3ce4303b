"""Which few of its measurements a member publishes, so that third peers need not predict those pairs."""

import numpy as np

from dmfpeer.core.columns import Mask, Rows
from dmfpeer.core.records.layout import MISFIT_REPORTS, NEAR_REPORTS, REPORTS
from dmfpeer.model.vectors import MIRROR, Floats, Vectors
from dmfpeer.tuning import Tuning


def misfit(rtt_ms: Floats, root: Floats) -> Floats:
    share: Floats = np.abs(root / np.sqrt(rtt_ms) - 1)
    return share


def choose_reports(rtt_ms: Floats, root: Floats, others: Vectors, in_site: Mask, tuning: Tuning) -> Rows:
    """Places among the measured paths, given the predicted root and the far end's vectors for each.

    First come the nearest peers, then the paths that the model explains worst. The rest are badly predicted
    paths to central members, because placements and detours choose among those.
    """
    order, errors = rtt_ms.argsort(), misfit(rtt_ms, root)
    # A site's heights rank its hosts well enough, so there only the very nearest is needed.
    is_near = np.arange(len(order)) < np.where(in_site[order], 1, NEAR_REPORTS)
    near, rest = order[is_near], order[~is_near]
    rest = rest[(-errors[rest]).argsort()]
    count = np.count_nonzero(errors[rest[:MISFIT_REPORTS]] > tuning.misfit_share)
    worst, rest = rest[:count], rest[count:][~in_site[rest[count:]]]
    everyone = (errors < 0.5) @ others  # but for the faulty
    rest = rest[(others @ everyone.take(MIRROR))[rest].argsort()]
    gain = np.abs(np.square(root) - rtt_ms)[rest] / (np.arange(len(rest)) + len(rest) / 20)
    return np.concatenate([near, worst, rest[(-gain).argsort()]])[:REPORTS]
