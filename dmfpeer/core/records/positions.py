"""The part of a record that says which sites its member is in, and where in them.

It travels beside the records of a message, and only for the members that have one.
"""

import numpy as np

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
_LONGEST = np.float16(limits.MAX_RTT_MS).view(np.uint16)
_WIDEST = np.float16(MAX_WIDTH).view(np.uint16)
_MOST = np.array([_LONGEST, _LONGEST, _WIDEST])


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
    batch = np.frombuffer(packed, POSITION)
    # Read as integers, non-negative floats keep their order, and NaN and negative ones come after them all.
    in_sites, to_blocks = batch["in_sites"].view(np.uint16), batch["to_blocks"].view(np.uint16)
    faults = in_sites > _MOST, to_blocks > _MOST[1:], batch["record"] >= records
    if any(map(np.count_nonzero, faults)):
        raise ValueError("a position is out of range")


def beside(packed: bytes, records: int) -> Batch:
    """A position for each of so many records."""
    batch, spread = np.frombuffer(packed, POSITION), np.zeros(records, POSITION)
    spread.view(_WHOLE)[batch["record"]] = batch.view(_WHOLE)
    return spread
