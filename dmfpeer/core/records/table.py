"""The latest record of each member, and the vectors in use for each host."""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.columns import NEVER, SELF, Mask, Rows, Table, column
from dmfpeer.core.context import Context
from dmfpeer.core.events import NoteChanged
from dmfpeer.core.records import layout, positions, quality
from dmfpeer.core.records.ends import Each, End, Many, One
from dmfpeer.core.wire import Note
from dmfpeer.model.position import MAX_BLOCKS, Position
from dmfpeer.model.sites import MAX_DEPTH
from dmfpeer.model.vectors import MIRROR, SIZE, Vectors, directions


class Records(Table):
    version = column(0, np.uint32)  # 0 for no record
    packed = column([0] * layout.RECORD.itemsize, np.uint8)  # the record as it arrived, to be passed on
    # the record's `peers` again, side by side, which makes a search quick
    reported = column([0] * layout.REPORTS, np.uint32)
    # this peer's own are its latest, which it may not have published
    vectors = column([0] * SIZE, np.float32)
    traits = column([0] * (layout.NEAREST + 1), np.float32)
    published_at = column(NEVER, np.float64)
    steady_since = column(NEVER, np.float64)  # measurements of the host from before this are void
    packed_quality = column([0] * 3, np.uint8)
    usual = column([np.nan] * 3, np.float32)  # the same, as numbers
    located = column(False, np.bool_)  # the record came with a position
    packed_position = column([0] * positions.POSITION.itemsize, np.uint8)
    # A member's sites, innermost first; 0 for unused. This peer's own are its latest, like its vectors.
    sites = column([0] * MAX_DEPTH, np.uint32)
    in_sites = column([[0] * 3] * MAX_DEPTH, np.float32)
    blocks = column([0] * MAX_BLOCKS, np.uint32)
    to_blocks = column([[0] * 2] * MAX_BLOCKS, np.float16)

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.notes: dict[int, Note] = {}
        self._context = context
        self._directions = directions(context.config.directed)
        self.grow(1)

    def grow(self, rows: int) -> None:
        super().grow(rows)
        self.numbers: NDArray[np.float16] = self.packed.view(layout.RECORD)[:, 0]["numbers"]
        self.reach_ms, self.height_ms, self.site_width = self.in_sites.transpose(2, 0, 1)

    @property
    def trained(self) -> Mask:
        """The hosts whose vectors are fit to answer from."""
        return self.traits[:, layout.WIDTH] > 0

    def mirror(self, vectors: Vectors) -> Vectors:
        """What gives, by a dot product with another host's vectors, the root of the RTT to that host."""
        mirrored: Vectors = (vectors * self._directions).take(MIRROR, axis=-1)
        return mirrored

    def own_roots(self, rows: Rows) -> Vectors:
        """The predicted root of this peer's RTT to each of these hosts."""
        return self.vectors.take(rows, axis=0) @ self.mirror(self.vectors[SELF])

    def levels(self, rows: Rows) -> tuple[Rows, Rows]:
        """The innermost site that each host shares with this peer: its place in this peer's list, and in the
        host's. Where they share none, the places are the lengths of the lists."""
        own, theirs = Many.match(self.sites, SELF, self.sites, rows)
        depths = np.count_nonzero(self.sites.take(rows, axis=0), axis=1)
        return np.where(own < 0, np.count_nonzero(self.sites[SELF]), own), np.where(own < 0, depths, theirs)

    def carriers(self, label: int) -> Rows:
        rows: Rows = (self.sites.ravel() == label).nonzero()[0] // MAX_DEPTH
        return rows

    def in_own_sites(self) -> Mask:
        """The hosts that share a site with this peer, unless it leaves that site to the vectors."""
        shared = np.zeros(len(self.sites), np.bool_)
        for label in self.sites[SELF, self.site_width[SELF] > 0]:
            shared[self.carriers(label)] = True
        return shared

    def void(self, a: End, b: End, at: Each, ops: type[One] = Many) -> Each:
        """Whether an end has shifted or moved since the pair was measured: for one pair, or for arrays."""
        return at < ops.larger(ops.at(self.steady_since, a), ops.at(self.steady_since, b))

    def store(
        self,
        rows: Rows,
        batch: layout.Batch,
        notes: list[Note],
        now: float,
        located: layout.Batch | None = None,
    ) -> None:
        """Keep sound records in their members' rows, with a position for each. Ages count back from `now`."""
        located = np.zeros(len(rows), positions.POSITION) if located is None else located
        self.packed_position[rows] = located.view(np.uint8).reshape(-1, positions.POSITION.itemsize)
        self.located[rows] = located["sites"][:, 0] | located["blocks"][:, 0]
        self.use_positions(rows, located)
        numbers = batch["numbers"][:, : layout.TRAITS.stop].astype(np.float32)
        self.packed[rows] = batch.view(np.uint8).reshape(-1, layout.RECORD.itemsize)
        self.version[rows] = batch["version"]
        self.reported[rows] = batch["peers"]
        self.vectors[rows] = layout.unpack_vectors(batch, numbers[:, layout.SCALE])
        self.traits[rows] = numbers[:, layout.TRAITS]
        self.published_at[rows] = published_at = now - numbers[:, layout.AGE].astype(np.float64)
        since = np.where(rows == SELF, NEVER, published_at - numbers[:, layout.STEADY])
        self.steady_since[rows] = np.maximum(self.steady_since[rows], since)
        if notes or self.notes:
            by_id = {note.id: note for note in notes}
            for row, host_id in zip(rows.tolist(), batch["id"].tolist(), strict=True):
                self._set_note(row, by_id.get(host_id))

    def export(self, rows: list[int]) -> tuple[bytes, list[Note], bytes]:
        """The records of these rows as they travel: with their ages, their notes and their positions."""
        batch = self.packed.take(rows, axis=0)
        # A record published within this very instant may seem a rounding error from the future.
        ages = np.minimum(abs(self._context.now - self.published_at.take(rows)), layout.MAX_AGE_S)
        batch.view("<f2")[:, layout.AGE_PLACE] = ages
        located = self.packed_position.take(rows, axis=0)
        located.view("<u2")[:, 0] = np.arange(len(rows))
        notes = [self.notes[row] for row in rows if row in self.notes]
        return batch.tobytes(), notes, located.compress(self.located.take(rows), axis=0).tobytes()

    def export_quality(self, rows: list[int]) -> bytes:
        return self.packed_quality.take(rows, axis=0).tobytes()

    def use_quality(self, rows: Rows | int, packed: quality.Packed) -> None:
        self.packed_quality[rows], self.usual[rows] = packed, quality.unpack(packed)

    def use_positions(self, rows: Rows, located: layout.Batch) -> None:
        self.sites[rows], self.in_sites[rows] = located["sites"], located["in_sites"]
        self.blocks[rows], self.to_blocks[rows] = located["blocks"], located["to_blocks"]

    def use_own(self, vectors: Vectors) -> None:
        self.vectors[SELF] = vectors

    def use_solved(self, row: int, vectors: Vectors, typical_ms: float, width: float, at: float) -> None:
        """A target publishes nothing, so each peer solves its vectors."""
        self.vectors[row], self.published_at[row] = vectors, at
        self.traits[row, [layout.TYPICAL, layout.WIDTH]] = typical_ms, width

    def void_before(self, row: int, since: float) -> None:
        self.steady_since[row] = since

    def disown(self, row: int) -> None:
        """The host is in another place: its record answers nothing until it publishes another."""
        self.void_before(row, self._context.now)
        self.traits[row] = 0
        self.use_positions(np.array([row]), positions.pack(Position()))
        if row == SELF:
            self.version[SELF] = 0

    def forget(self, row: int) -> None:
        self._clear(row)
        self._set_note(row, None)

    def _set_note(self, row: int, note: Note | None) -> None:
        old = self.notes.pop(row, None)
        if note:
            self.notes[row] = note
        if note or old:
            self._context.emit(NoteChanged(row))
