"""Telling faulty members from sound ones, without a measurement.

Learned vectors predict about the same for the two directions of a path, and garbled ones do not. A residual
does not show this: with few paths, a fit bends until it explains even a garbled neighbor.
"""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.model.loss import MAX_SPREAD
from dmfpeer.model.quantile import quantile
from dmfpeer.model.vectors import MIRROR, SIDE, Floats, Vectors
from dmfpeer.tuning import Tuning

_WITNESSES = 9  # hosts toward which the two directions are compared
_SIGNS = np.repeat(np.array([1, -1], np.float32), SIDE)


def credibility(vectors: Vectors, spreads: Floats, typical_ms: float, tuning: Tuning) -> Floats:
    """Near 1 for each sound host, and near 0 for one that is garbled, or alone in fitting nothing."""
    witnesses = vectors[:: len(vectors) // _WITNESSES or 1][:_WITNESSES]
    gaps = np.abs(vectors @ (witnesses.take(MIRROR, axis=1) * _SIGNS).T)
    gaps.sort()
    gap = gaps[:, len(witnesses) // 2].astype(np.float64)
    square = np.square(gap / (tuning.usual_gaps * quantile(gap, 0.5) + tuning.gap_share * typical_ms**0.5))
    weights: Floats = np.where(lost(spreads), 0.01, 1.0) / (1 + square * square * square)
    return weights


def lost(spreads: Floats) -> NDArray[np.bool_]:
    """The hosts that cannot explain their own measurements, where most hosts can."""
    return spreads >= max(0.99 * MAX_SPREAD, 2 * quantile(spreads, 0.5))
