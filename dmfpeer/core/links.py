"""Which few of its measurements a member publishes, so that third peers need not predict those pairs."""

import numpy as np

from dmfpeer.core.directory import Rows
from dmfpeer.core.records import LINKS
from dmfpeer.core.sites import ANCHOR
from dmfpeer.model.vectors import MIRROR, Floats, Vectors

# First come the nearest peers, the anchor among them, then the paths that the vectors explain worst. The
# remaining links correct the paths to well-connected members, which placements and detours choose among.
NEAR_LINKS, MISFIT_LINKS = 3, 2
# A member's claim to those falls with its rank by mean RTT, from about this share of the members on.
CENTRAL_SHARE = 0.05


def misfit(rtt_ms: Floats, root: Vectors) -> Floats:
    share: Floats = np.abs(root / np.sqrt(rtt_ms) - 1)
    return share


def choose_links(rtt_ms: Floats, root: Vectors, others: Vectors, anchor: int | None = None) -> Rows:
    """Places among the measured paths, given the predicted root and the far end's vectors for each."""
    order = rtt_ms.argsort()
    if anchor is not None:
        # If it is the nearest peer too, it stands in both places.
        later = order[ANCHOR:]
        order = np.concatenate([order[:ANCHOR], [anchor], later[later != anchor]])
    near, rest = order[:NEAR_LINKS], order[NEAR_LINKS:]
    errors = misfit(rtt_ms, root)
    rest = rest[(-errors[rest]).argsort()]
    worst, rest = rest[:MISFIT_LINKS], rest[MISFIT_LINKS:]
    everyone = (errors < 0.5) @ others  # but for the faulty
    rest = rest[(others @ everyone.take(MIRROR))[rest].argsort()]
    gain = np.abs(np.square(root) - rtt_ms)[rest] / (np.arange(len(rest)) + CENTRAL_SHARE * len(rest))
    return np.concatenate([near, worst, rest[(-gain).argsort()]])[:LINKS]
