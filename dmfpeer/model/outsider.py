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

# How many members, roughly, count as look-alikes, and the weight of all members beside them.
LOOKALIKES = 8
GENERAL_SHARE = 0.1
# Variance of the host's own access delay beyond its look-alikes', for a typical RTT of 1.
BIAS_FREEDOM = 0.002
# The scale of ordinary residuals, and the rounds of reweighing them.
NOISE, ROUNDS = 0.04, 4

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

    misfit = np.log1p(((members @ features.T - root) / (2 * NOISE * unit)) ** 2).sum(axis=1)
    likeness = 1 / (1 + misfit.argsort().argsort() / tuning.lookalikes) ** 3
    likeness /= likeness.sum()
    center = likeness @ members
    offsets = members - center
    prior = (offsets.T * (likeness + GENERAL_SHARE / len(members))) @ offsets
    prior += BIAS_FREEDOM * typical_ms * np.outer(_BIASES, _BIASES)

    gain = prior @ features.T
    kernel = features @ gain
    surprise = root - features @ center
    residual = np.zeros_like(root)
    for _ in range(ROUNDS):
        noise = unit**2 / robust_weight(residual, np.full_like(root, NOISE**2))
        inverse = np.linalg.inv(kernel + np.diag(noise))
        strength = inverse @ surprise
        residual = strength * noise / unit

    left_out = np.abs(strength / inverse.diagonal() / unit)
    # One or two probers say next to nothing about the rest of the world.
    width = quantile(left_out, 0.9) + 2 / len(root) ** 2
    return (center + gain @ strength).astype(np.float32), min(max(width, MIN_WIDTH), MAX_WIDTH)
