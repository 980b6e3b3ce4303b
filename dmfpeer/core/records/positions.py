"""The part of a record that says which sites its member is in, and where in them.

It travels beside the records of a message, and only for the members that have one.
"""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core import limits
from dmfpeer.core.records.layout import Batch
from dmfpeer.model.position import MAX_BLOCKS, Position
from dmfpeer.model.sites import MAX_DEPTH

POSITION = np.dtype(
    [
        ("record", "<u2"),  # the place of its record in the message
        ("sites", "<u4", MAX_DEPTH),  # labels, innermost first; 0 for unused
        ("blocks", "<u4", MAX_BLOCKS),
        ("in_sites", "<f2", (MAX_DEPTH, 3)),  # reach, height and width
        ("to_blocks", "<f2", (MAX_BLOCKS, 2)),  # RTT and width
    ]
)
_WHOLE = np.dtype((np.void, POSITION.itemsize))  # which is copied many times faster than field by field
MAX_WIDTH = 4.0


def _highest() -> NDArray[np.uint16]:
    """As integers, non-negative floats keep their order, and NaN and negative ones come after them all."""
    bounds = np.full(POSITION.itemsize // 2, 0xFFFF, np.uint16)
    bounds.view(POSITION)["in_sites"] = limits.MAX_RTT_MS, limits.MAX_RTT_MS, MAX_WIDTH
    bounds.view(POSITION)["to_blocks"] = limits.MAX_RTT_MS, MAX_WIDTH
    return bounds


_HIGHEST = _highest()


def pack(position: Position) -> Batch:
    """For a batch of one record."""
    packed = np.zeros(1, POSITION)
    for depth, (label, reach_ms, height_ms, width) in enumerate(position.levels):
        packed["sites"][0, depth] = label
        packed["in_sites"][0, depth] = reach_ms, height_ms, min(width, MAX_WIDTH)
    for place, (label, rtt_ms, width, _) in enumerate(position.blocks):
        packed["blocks"][0, place] = label
        packed["to_blocks"][0, place] = rtt_ms, min(width, MAX_WIDTH)
    return packed


def check(packed: bytes, records: int) -> None:
    """Raises ValueError."""
    words = np.frombuffer(packed, "<u2").reshape(-1, len(_HIGHEST))
    if np.count_nonzero(words > _HIGHEST) or max(words[:, 0].tolist()) >= records:
        raise ValueError("a position is out of range")


def beside(packed: bytes, records: int) -> Batch:
    """A position for each of so many records."""
    batch, spread = np.frombuffer(packed, POSITION), np.zeros(records, POSITION)
    spread.view(_WHOLE)[batch["record"]] = batch.view(_WHOLE)
    return spread
