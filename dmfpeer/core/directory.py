"""Everything a peer holds about each host, as columns with one row a host. Row 0 is the peer itself.

Columns keep a query over 10,000 members to a few array operations. A freed row is used again, so
whoever keeps state by row adds a function to `on_drop`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core import records
from dmfpeer.core.cards import DEAD, FREE, LEFT, SUSPECT, TARGET, Card, member_id
from dmfpeer.core.wire import Note
from dmfpeer.model.vectors import MIRROR, SIZE, Vectors, directions

Rows = NDArray[np.intp]
SELF = 0
NEVER = -1e18

_NOBODY = Card("")
_NO_SHORT_ID = 2**32 - 1
# Column -> its type, the shape of a cell, and the value of an empty one.
_COLUMNS: dict[str, tuple[Any, tuple[int, ...], float]] = {
    "ids": (np.uint64, (), 0),
    "state": (np.int8, (), FREE),
    "precedence": (np.uint8, (), 0),
    "callable": (np.bool_, (), False),
    "down": (np.bool_, (), True),
    "introduced": (np.bool_, (), False),
    "version": (np.uint32, (), 0),
    "packed": (np.uint8, (records.RECORD.itemsize,), 0),
    "links": (np.uint32, (records.LINKS,), 0),
    "vectors": (np.float32, (SIZE,), 0),
    "traits": (np.float32, (5,), 0),
    "published_at": (np.float64, (), NEVER),
    "steady_since": (np.float64, (), NEVER),
    "rtt_ms": (np.float32, (2,), np.nan),
    "measured_at": (np.float64, (), NEVER),
    "unrest": (np.float64, (), 0),
    "tried_at": (np.float64, (), NEVER),
}


class Directory:
    ids: NDArray[np.uint64]
    state: NDArray[np.int8]
    precedence: NDArray[np.uint8]  # of the card, as digests carry it
    callable: NDArray[np.bool_]  # a live member other than this one, which accepts connections
    down: NDArray[np.bool_]  # a dead or departed member, or a target that none of its probers reaches
    introduced: NDArray[np.bool_]  # it is known to hold this peer's present card
    version: NDArray[np.uint32]  # of the record; 0 for none
    packed: NDArray[np.uint8]  # the record as it arrived, to be passed on
    links: NDArray[np.uint32]  # the record's `peers` again, side by side, which makes a search quick
    vectors: Vectors
    traits: NDArray[np.float32]
    published_at: NDArray[np.float64]
    steady_since: NDArray[np.float64]  # measurements of the host from before this time are void
    rtt_ms: NDArray[np.float32]  # filtered, from this peer and to it
    measured_at: NDArray[np.float64]
    unrest: NDArray[np.float64]  # the peer's running total of it, when the pair was measured
    tried_at: NDArray[np.float64]  # last probe by either end, answered or not

    def __init__(self, own: Card, directed: bool = False) -> None:
        self.cards: list[Card] = []
        self.notes: dict[int, Note] = {}
        self.row_of: dict[int, int] = {}
        self.on_drop: list[Callable[[int], None]] = []
        self.roster_changes = 0  # counts changes of any card, for those who cache
        self.directions = directions(directed)
        self._free: list[int] = []
        self._sorted: tuple[Rows, NDArray[np.uint64]] | None = None
        self._short: tuple[NDArray[np.uint32], Rows, NDArray[np.uint32]] | None = None
        for name, (kind, shape, _) in _COLUMNS.items():
            setattr(self, name, np.empty((0, *shape), kind))
        self.add(member_id(own.name), own)

    def __len__(self) -> int:
        return len(self.row_of)

    def reserve(self, count: int) -> None:
        """Make room for `count` hosts in all."""
        size = len(self.cards)
        if count <= size:
            return
        for name, (kind, shape, empty) in _COLUMNS.items():
            setattr(
                self,
                name,
                np.concatenate([getattr(self, name), np.full((count - size, *shape), empty, kind)]),
            )
        self.records: records.Records = self.packed.view(records.RECORD)[:, 0]
        self.cards += [_NOBODY] * (count - size)
        self._short = None
        self._free[:0] = range(count - 1, size - 1, -1)

    def add(self, host_id: int, card: Card, *, target: bool = False) -> int:
        if not self._free:
            self.reserve(len(self.cards) * 9 // 8 + 8)
        row = self.row_of[host_id] = self._free.pop()
        self.ids[row] = host_id
        self.set_card(row, card, TARGET if target else card.state)
        self._sorted = self._short = None
        return row

    def set_card(self, row: int, card: Card, state: int) -> None:
        """`state` is this peer's own view; the card's is what it tells others."""
        self.cards[row] = card
        self.state[row] = state
        self.precedence[row] = card.precedence & 0xFF
        self.callable[row] = state <= SUSPECT and row != SELF and not card.outward_only
        self.down[row] = state in (DEAD, LEFT)
        self.roster_changes += 1

    def drop(self, row: int) -> None:
        for forget in self.on_drop:
            forget(row)
        del self.row_of[self.ids.item(row)]
        self.notes.pop(row, None)
        self.cards[row] = _NOBODY
        for name, (_, _, empty) in _COLUMNS.items():
            getattr(self, name)[row] = empty
        self._free.append(row)
        self._sorted = self._short = None
        self.roster_changes += 1

    def by_id(self) -> tuple[Rows, NDArray[np.uint64]]:
        """The members' rows and ids, in order of id."""
        if self._sorted is None:
            rows = np.flatnonzero(self.state <= LEFT)
            rows = rows[self.ids[rows].argsort()]
            self._sorted = rows, self.ids[rows]
        return self._sorted

    def short_ids(self) -> NDArray[np.uint32]:
        """For each row, the 32 bits by which records and notes name its host.

        They are the upper half of a member's id, or the lower half where two members share the upper.
        A peer that knows only one of the two then finds no match, rather than the wrong one.
        """
        return self._short_index()[0]

    def find_short(self, short_ids: NDArray[np.uint32]) -> Rows:
        """The rows of those short ids that belong to a member."""
        by_row, rows, ordered = self._short_index()
        rows = rows.take(ordered.searchsorted(short_ids), mode="clip")
        return rows.compress(by_row[rows] == short_ids)

    def _short_index(self) -> tuple[NDArray[np.uint32], Rows, NDArray[np.uint32]]:
        if self._short is None:
            rows, ids = self.by_id()
            short = (ids >> 32).astype(np.uint32)
            shared = np.isin(short, short[1:][short[1:] == short[:-1]])
            short[shared] = ids[shared].astype(np.uint32)
            by_row = np.full(len(self.cards), _NO_SHORT_ID, np.uint32)
            by_row[rows] = short
            order = short.argsort()
            self._short = by_row, rows[order], short[order]
        return self._short

    def mirror(self, row: int) -> Vectors:
        """The array whose dot product with a host's vectors is the root of the RTT from `row` to it."""
        mirrored: Vectors = (self.vectors[row] * self.directions).take(MIRROR)
        return mirrored

    def store(self, rows: Rows, batch: records.Records, now: float) -> NDArray[np.float32]:
        """Keep sound records in their members' rows. Returns their leading numbers."""
        numbers = batch["numbers"][:, : records.TRAITS.stop].astype(np.float32)
        self.packed[rows] = batch.view(np.uint8).reshape(-1, records.RECORD.itemsize)
        self.version[rows] = batch["version"]
        self.links[rows] = batch["peers"]
        self.vectors[rows] = records.unpack_vectors(batch, numbers[:, records.SCALE])
        self.traits[rows] = numbers[:, records.TRAITS]
        self.published_at[rows] = published_at = now - numbers[:, records.AGE].astype(np.float64)
        self.steady_since[rows] = np.maximum(
            self.steady_since[rows], published_at - numbers[:, records.STEADY]
        )
        return numbers

    def export(self, rows: list[int], now: float) -> tuple[bytes, list[Note]]:
        """The records of these rows as they travel: with their ages, and their notes."""
        batch = self.packed.take(rows, axis=0)
        # A record published within this very instant may seem a rounding error from the future.
        ages = np.minimum(abs(now - self.published_at.take(rows)), records.MAX_AGE_S)
        batch.view("<f2")[:, records.AGE_PLACE] = ages
        notes = [self.notes[row] for row in rows if row in self.notes] if self.notes else []
        return batch.tobytes(), notes
