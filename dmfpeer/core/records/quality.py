"""Three bytes beside each record: its member's usual loss, and its jitter as a time plus a share of the RTT.

Each is a step on a scale of ratios, so that any byte is sound. A zero stands for unknown.
"""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.records.layout import RECORD
from dmfpeer.model.vectors import Floats

Packed = NDArray[np.uint8]
BYTES = 3
LOSS, NEAR_JITTER, JITTER_SHARE = range(3)
_UNITS = np.array([1, 1000, 1], np.float32)
_STEPS = np.array([np.nan, 0, *np.geomspace(1e-6, 1, 254)], np.float32)


def pack(values: Floats) -> Packed:
    return np.where(np.isnan(values), 0, _STEPS[1:-1].searchsorted(values / _UNITS / 1.03) + 1).astype(
        np.uint8
    )


def unpack(packed: Packed) -> NDArray[np.float32]:
    values: NDArray[np.float32] = _STEPS.take(packed) * _UNITS
    return values


def beside(packed: bytes, records: int) -> Packed:
    """An older peer passes on records without them."""
    return np.frombuffer(packed or bytes(BYTES * records), np.uint8).reshape(-1, BYTES)


def check(packed: bytes, records: bytes) -> None:
    """Raises ValueError."""
    if packed and len(packed) * RECORD.itemsize != BYTES * len(records):
        raise ValueError("the losses and jitters have the wrong length")
