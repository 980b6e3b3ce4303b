"""Telling faulty members from sound ones, without a measurement.

Learned vectors predict about the same for the two directions of a path, and garbled ones do not. A residual
does not show this: with few paths, a fit bends until it explains even a garbled neighbor.
"""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.model.loss import MAX_SPREAD
from dmfpeer.model.quantile import quantile
from dmfpeer.model.vectors import MIRROR, SIDE, Floats, Vectors

WITNESSES = 9
# Vectors count half once their directions differ by this many times the usual, plus this share of the
# typical root.
USUAL_GAPS, ROOT_SHARE = 4, 0.04
LOST_WEIGHT = 0.01

_SIGNS = np.repeat(np.array([1, -1], np.float32), SIDE)


def credibility(vectors: Vectors, spreads: Floats, typical_ms: float) -> Floats:
    """Near 1 for each sound host, and near 0 for one that is garbled, or alone in fitting nothing."""
    return _coherence(vectors, typical_ms) * np.where(lost(spreads), LOST_WEIGHT, 1.0)


def lost(spreads: Floats) -> NDArray[np.bool_]:
    """The hosts that cannot explain their own measurements, where most hosts can."""
    return spreads >= max(0.99 * MAX_SPREAD, 2 * quantile(spreads, 0.5))


def _coherence(vectors: Vectors, typical_ms: float) -> Floats:
    """Near 1 for each host whose directions agree as well as most, falling to 0."""
    witnesses = vectors[:: len(vectors) // WITNESSES or 1][:WITNESSES]
    gaps = np.abs(vectors @ (witnesses.take(MIRROR, axis=1) * _SIGNS).T)
    gaps.sort()
    gap = gaps[:, len(witnesses) // 2].astype(np.float64)
    square = np.square(gap / (USUAL_GAPS * quantile(gap, 0.5) + ROOT_SHARE * typical_ms**0.5))
    weights: Floats = 1 / (1 + square * square * square)
    return weights
