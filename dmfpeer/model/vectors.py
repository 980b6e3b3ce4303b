"""A host's vectors, and the RTT that two hosts' vectors predict.

Host i has an outgoing x and an incoming y, each with a bias: sqrt(d_ij) ~ x_i.y_j + a_i + b_j. They are
stored as one flat array, [x, 1, a, y, 1, b], so that a prediction is a single dot product with the other
host's mirrored array.
"""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.model.loss import Value, residual_unit

Floats = NDArray[np.float64]
Vectors = NDArray[np.float32]

RANK = 24
# Names the meaning and layout of the vectors. Vectors of different models are never mixed.
MODEL_ID = "sqrt24"

SIDE = RANK + 2
SIZE = 2 * SIDE
# Positions of what is learned, by side: the factors, then the bias.
LEARNED = np.array([[*range(RANK), RANK + 1], [*range(SIDE, SIDE + RANK), SIZE - 1]])
MIRROR = np.array([*range(SIDE, SIDE + RANK), SIZE - 1, SIZE - 2, *range(RANK), RANK + 1, RANK])

# Each host searches for its nearest peer, so a pair is seldom closer than either end's best so far. Just
# over 1, so that a guess never outranks that measurement.
FLOOR_SHARE = 1.002
# Of the typical RTT. The vectors cannot tell anything shorter from nothing.
UNRESOLVED_SHARE = 0.05


def from_learned(learned: NDArray[np.floating]) -> Vectors:
    """Stored arrays (..., SIZE) from factors and biases (..., 2, RANK + 1)."""
    vectors = np.empty((*learned.shape[:-1], SIDE), np.float32)
    vectors[..., :-1] = learned
    vectors[..., -1] = vectors[..., RANK]
    vectors[..., RANK] = 1
    return vectors.reshape(*learned.shape[:-2], SIZE)


def directions(directed: bool) -> Vectors:
    """Weights of the terms of a dot product: the mean of both directions, or the outgoing one alone."""
    return np.repeat(np.array([1, 0] if directed else [0.5, 0.5], np.float32), SIDE)


def larger(a: Value, b: Value | float) -> Value:
    """max() as arithmetic: one formula then serves arrays, and single floats at Python's own speed."""
    return (a + b + abs(a - b)) / 2


def unbounded_rtt(roots: Vectors) -> Floats:
    """What the vectors alone predict."""
    return np.square(np.maximum(roots, 0), dtype=np.float64)


def rtt_interval(
    root: Value, rtt_ms: Value, typical_ms_product: Value, width_product: Value
) -> tuple[Value, Value]:
    """The ends of the 90% interval of a predicted RTT. The products are over the pair's two hosts."""
    bounded_root, width, typical_ms = rtt_ms**0.5, width_product**0.5, typical_ms_product**0.5
    reach = width * residual_unit(rtt_ms, typical_ms)
    # Vectors put short pairs too far apart by about as many milliseconds as they miss typical ones by.
    below = larger(reach, width * typical_ms**0.5 / 2) / bounded_root
    # The floor may be wrong, so the lower end starts halfway to the unbounded prediction. Dividing keeps
    # it positive however unsure the prediction is.
    low_ms = ((bounded_root + larger(root, 0.0)) / (2 + 2 * below * (1 + below))) ** 2
    # Hosts that are predicted to be close may be in one rack, and not have found that out yet.
    unresolved_ms = larger(UNRESOLVED_SHARE * typical_ms - rtt_ms / 4, 0.0)
    return low_ms / (1 + (2 * unresolved_ms / low_ms) ** 2), (bounded_root + reach) ** 2
