"""The robust, scale-free loss. Plain arithmetic, so that floats, arrays and numba can all use it."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Value = TypeVar("Value", float, NDArray[np.float64])

# Bounds of a host's spread, the scale of its ordinary residuals.
MIN_SPREAD, MAX_SPREAD = 0.01, 0.25


def residual_unit(rtt: Value, typical_rtt: Value | float) -> Value:
    """The change of sqrt(RTT) that counts as an error of 1: about 100% at the typical RTT.

    The exponent lies between an absolute loss (0) and a relative one (0.5), because routes and queues
    disturb short paths more, in proportion, than long ones.
    """
    unit: Value = 0.5 * typical_rtt**0.2 * rtt**0.3
    return unit


def robust_weight(residual: Value, variance: Value) -> Value:
    """The weight of a measurement under a Student-t loss: far outliers pull less, not more."""
    return 1.0 / (variance + residual * residual / 4.0)
