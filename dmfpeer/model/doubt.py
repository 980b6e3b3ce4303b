"""How much a pair is worth measuring: the less sure its prediction, the more."""

import numpy as np

from dmfpeer.model.loss import residual_unit
from dmfpeer.model.vectors import Floats

# Errors count as relative on paths well above this RTT, and as absolute below it. Otherwise a peer would
# spend its probes on microseconds within its own site.
SHORT_MS = 5.0
# Another host's deviation counts up to this many times the usual, so that a faulty one cannot take all.
MAX_DEVIATION = 5.0


def pair_doubt(
    variance: Floats, rtt_ms: Floats, typical_ms: float, deviations: Floats, own_deviation: float
) -> Floats:
    """A score for each of a host's pairs, of which only the ratios matter.

    `variance` is that of the predicted root under this host's posterior. The other end's is unknown, and is
    taken to scale with its deviation. Deviations are given as multiples of the usual one.
    """
    deviations = np.minimum(deviations + 0.1, MAX_DEVIATION)
    both_ends = variance * (deviations**2 + (own_deviation + 0.1) ** 2)
    doubt: Floats = both_ends * deviations / residual_unit(rtt_ms + SHORT_MS, typical_ms + SHORT_MS) ** 2
    return doubt
