"""Which few of its measurements a member publishes, so that third peers need not predict those pairs."""

import numpy as np

from dmfpeer.core.columns import Rows
from dmfpeer.core.records.layout import MISFIT_REPORTS, NEAR_REPORTS, REPORTS
from dmfpeer.model.vectors import MIRROR, Floats, Vectors


def misfit(rtt_ms: Floats, root: Floats) -> Floats:
    share: Floats = np.abs(root / np.sqrt(rtt_ms) - 1)
    return share


def choose_reports(rtt_ms: Floats, root: Floats, others: Vectors) -> Rows:
    """Places among the measured paths, given the predicted root and the far end's vectors for each.

    First come the nearest peers, then the paths that the vectors explain worst. The
    rest are badly predicted paths to central members, because placements and detours choose among those.
    """
    order = rtt_ms.argsort()
    near, rest = order[:NEAR_REPORTS], order[NEAR_REPORTS:]
    errors = misfit(rtt_ms, root)
    rest = rest[(-errors[rest]).argsort()]
    worst, rest = rest[:MISFIT_REPORTS], rest[MISFIT_REPORTS:]
    everyone = (errors < 0.5) @ others  # but for the faulty
    rest = rest[(others @ everyone.take(MIRROR))[rest].argsort()]
    gain = np.abs(np.square(root) - rtt_ms)[rest] / (np.arange(len(rest)) + len(rest) / 20)
    return np.concatenate([near, worst, rest[(-gain).argsort()]])[:REPORTS]
