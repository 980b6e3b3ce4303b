"""Vectors for a host that runs no daemon, from the RTTs that a few members measured to it.

As IDES does for an ordinary host, this solves a regression on the probers' vectors. A few measurements
cannot fix every dimension, so the members that look most like the host supply the prior.
"""

import numpy as np

from dmfpeer.model.interval import MAX_WIDTH, MIN_WIDTH
from dmfpeer.model.loss import residual_unit, robust_weight
from dmfpeer.model.quantile import quantile
from dmfpeer.model.vectors import LEARNED, MIRROR, SIZE, Floats, Vectors
from dmfpeer.tuning import Tuning

_BIASES = np.zeros(SIZE)
_BIASES[LEARNED[:, -1]] = 1


def place_outsider(
    rtt_ms: Floats, probers: Vectors, members: Vectors, tuning: Tuning
) -> tuple[Vectors, float]:
    """The host's vectors and its interval width, given each prober's RTT to it."""
    features = probers[:, MIRROR].astype(np.float64) / 2
    root = np.sqrt(rtt_ms)
    typical_ms = quantile(rtt_ms, 0.5)
    unit = residual_unit(rtt_ms, typical_ms)

    misfit = np.log1p(((members @ features.T - root) / (2 * tuning.target_spread * unit)) ** 2).sum(axis=1)
    likeness = 1 / (1 + misfit.argsort().argsort() / tuning.lookalikes) ** 3
    likeness /= likeness.sum()
    center = likeness @ members
    offsets = members - center
    prior = (offsets.T * (likeness + tuning.general_share / len(members))) @ offsets
    prior += tuning.prior_freedom * typical_ms * np.outer(_BIASES, _BIASES)

    gain = prior @ features.T
    kernel = features @ gain
    surprise = root - features @ center
    residual = np.zeros_like(root)
    for _ in range(4):  # rounds of weighing the residuals again
        noise = unit**2 / robust_weight(residual, np.full_like(root, tuning.target_spread**2))
        inverse = np.linalg.inv(kernel + np.diag(noise))
        strength = inverse @ surprise
        residual = strength * noise / unit

    left_out = np.abs(strength / inverse.diagonal() / unit)
    # One or two probers say next to nothing about the rest of the world.
    width = quantile(left_out, 0.9) + 2 / len(root) ** 2
    return (center + gain @ strength).astype(np.float32), min(max(width, MIN_WIDTH), MAX_WIDTH)
