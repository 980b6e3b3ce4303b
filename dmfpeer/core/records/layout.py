"""A member's record: its vectors, how good they are, and a few of its measurements, in 208 bytes.

Records have a fixed size so that a peer checks and merges a whole batch in a few array operations.
Times travel as ages, because peers share no clock.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core import limits
from dmfpeer.model.interval import MAX_WIDTH
from dmfpeer.model.loss import MAX_SPREAD, MIN_SPREAD
from dmfpeer.model.vectors import RANK, Floats, Vectors, from_learned

# A record's reports are measurements of the member's own, first to its nearest peers, then those that its
# vectors explain worst.
REPORTS, NEAR_REPORTS, MISFIT_REPORTS = 10, 3, 2

# Columns of `numbers`. STEADY is how long before publishing the member's RTTs last shifted as a whole.
AGE, STEADY, SCALE, URGENT, FIRST_TRAIT = range(5)
REPORT_RTT, REPORT_AGE = 8, 8 + REPORTS
# The traits are the five columns from FIRST_TRAIT: the last one is the first report's RTT.
# A width of 0 marks vectors that are not yet fit to answer from.
TYPICAL, SPREAD, DEVIATION, WIDTH, NEAREST = range(5)
TRAITS = slice(FIRST_TRAIT, REPORT_RTT + 1)

RECORD = np.dtype(
    [
        ("id", "<u8"),
        ("version", "<u4"),
        ("peers", "<u4", REPORTS),  # short ids; 0 for an unused report
        ("numbers", "<f2", REPORT_AGE + REPORTS),
        ("learned", "<i2", (2, RANK + 1)),  # in units of SCALE / FULL_SCALE
    ]
)
Batch = NDArray[np.void]
HEAD = struct.Struct(f"<QI{RECORD.itemsize - 12}x")  # a record's id and version
AGE_PLACE = (12 + 4 * REPORTS) // 2 + AGE  # of the age, in a record seen as half-precision floats

FULL_SCALE = 32767
MAX_AGE_S = 60_000.0  # near the largest half-precision float
MAX_SCALE = 2_000.0  # ten times the square root of the longest RTT
MAX_VERSION = 2**32 - 2**20

_BOUNDS = np.array(
    [
        (0, MAX_AGE_S),
        (0, MAX_AGE_S),
        (0, MAX_SCALE),
        (0, 1),
        (limits.MIN_RTT_MS, limits.MAX_RTT_MS),
        (MIN_SPREAD, MAX_SPREAD),
        (0, MAX_SCALE),
        (0, MAX_WIDTH),
        *[(0, limits.MAX_RTT_MS)] * REPORTS,
        *[(0, MAX_AGE_S)] * REPORTS,
    ],
    np.float16,
)
# Read as integers, non-negative floats keep their order, and NaN and negative ones come after them all.
_LOWEST, _HIGHEST = _BOUNDS.view(np.uint16).T.copy()
_SPAN = _HIGHEST - _LOWEST


def pack(member: int, version: int, peers: NDArray[Any], numbers: Floats, learned: Floats) -> Batch:
    """One record. This fills in SCALE, and brings every number within its bounds."""
    record = np.zeros(1, RECORD)
    numbers[SCALE] = np.abs(learned).max() * 1.001 + 1e-4
    numbers = np.minimum(np.maximum(numbers, _BOUNDS[:, 0]), _BOUNDS[:, 1])
    record["id"], record["version"], record["numbers"] = member, version, numbers
    record["peers"][0, : len(peers)] = peers
    scale = float(record["numbers"][0, SCALE])
    record["learned"] = np.rint(np.minimum(np.maximum(learned / scale, -1), 1) * FULL_SCALE)
    return record


def sound(records: Batch) -> NDArray[np.bool_]:
    """Which records hold only finite numbers in range."""
    beyond = records["numbers"].view(np.uint16) - _LOWEST > _SPAN  # what is too low wraps around
    valid: NDArray[np.bool_] = records["version"] <= MAX_VERSION
    if np.count_nonzero(beyond):
        valid &= ~beyond.any(axis=1)
    return valid


def unpack_vectors(records: Batch, scale: NDArray[np.float32]) -> Vectors:
    return from_learned(records["learned"] * (scale / FULL_SCALE)[:, None, None])
