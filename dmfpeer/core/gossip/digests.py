"""Saying in few bytes what a peer holds of a slice of the members, and comparing that with another's.

A full digest names its members and their cards. Where both sides hold the same ones, as they nearly always
do, a checksum serves as well, and the same bytes list far more members. That shortens a round of all slices,
which is the time that a record takes for each hop.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.columns import NEVER, Mask, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.members.cards import SUSPECT
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.table import Records
from dmfpeer.core.wire import BRIEF_ENTRY_BYTES, FULL_ENTRY_BYTES, NEIGHBOR_FLAG, Digest, Roster

_LAST_ID = 2**64 - 1


class Comparison(NamedTuple):
    """The members of a digest's slice as this peer knows them, and what the sender holds of each."""

    rows: Rows
    entries: NDArray[np.uint16]
    owed: Rows  # places of the cards that it lacks
    unknown: Mask | None = None  # None if it lists the same members

    @property
    def measured(self) -> Mask:
        return self.entries & NEIGHBOR_FLAG > 0

    def versions_behind(self, held: NDArray[np.uint32]) -> NDArray[np.int16]:
        """By how much each of the sender's records is older than the one held here. Versions wrap."""
        theirs = self.entries & ~np.uint16(NEIGHBOR_FLAG)
        behind = ((held.astype(np.uint16) << 1) - theirs).view(np.int16)
        behind[theirs == 0] = 2**15 - 1
        behind[held == 0] = 0
        return behind


class Digests:
    """This peer's digests, which take the members in turn, and its reading of others'."""

    def __init__(self, context: Context, members: Members, records: Records, paths: Paths) -> None:
        self._context, self._members, self._records, self._paths = context, members, records, paths
        self._cursor = self._last_cursor = context.rng.getrandbits(64)
        self._full_due = 0

    def card_changed(self, _row: int) -> None:
        self.__dict__.pop("_live", None)

    @property
    def checksum(self) -> int:
        """Of all live members and their cards."""
        return self._live[2].item(-1) % 2**32

    def repeat(self) -> None:
        """The other side holds other cards in the last slice: go over it again, in full."""
        self._cursor, self._full_due = self._last_cursor, -(-FULL_ENTRY_BYTES // BRIEF_ENTRY_BYTES)

    def next(self, room: int) -> Digest:
        members = self._members
        rows, ids = members.by_id
        size = self._context.config.tuning.digest_bytes(room)
        full = self._full_due > 0 or len(rows) * FULL_ENTRY_BYTES <= size
        self._full_due -= self._full_due > 0
        count = size // (FULL_ENTRY_BYTES if full else BRIEF_ENTRY_BYTES)
        first = self._cursor if len(rows) > count else 0
        start = int(ids.searchsorted(np.uint64(first)))
        # Equal slices, so that the last one of a round is not a sliver.
        left = len(rows) - start
        stop = start + -(-left // max(1, -(-left // count)))
        last = ids.item(stop) - 1 if stop < len(rows) else _LAST_ID
        self._last_cursor, self._cursor = first, (last + 1) & _LAST_ID

        rows = rows[start:stop]
        roster: Roster | int
        if full:
            shift = self._context.rng.getrandbits(5)  # two ids that share a tag now will not next time
            tags = _tags(ids[start:stop], shift)
            roster = Roster(shift, tags.tobytes(), members.precedence[rows].tobytes())
        else:
            rows, roster = self._summary(first, last)
        entries = self._records.version[rows].astype("<u2") << 1
        entries |= (self._paths.measured_at[rows] > NEVER) * np.uint16(NEIGHBOR_FLAG)
        return Digest(first, last, entries.tobytes(), roster, room)

    def compare(self, digest: Digest) -> Comparison | None:
        """None if the digest is a brief one of other cards than those held."""
        members, roster = self._members, digest.roster
        entries = np.frombuffer(digest.entries, "<u2")
        if isinstance(roster, int):
            rows, checksum = self._summary(digest.first, digest.last)
            same = checksum == roster and len(rows) == len(entries)
            return Comparison(rows, entries, rows[:0]) if same else None
        rows, ids = members.by_id
        span = _span(ids, digest.first, digest.last)
        rows = rows[span]
        tags, precedences = _tags(ids[span], roster.shift), np.frombuffer(roster.precedences, np.uint8)
        if tags.tobytes() == roster.tags:
            return Comparison(rows, entries, (precedences != members.precedence[rows]).nonzero()[0])
        place_of = np.full(2**16, len(entries), np.int32)
        place_of[np.frombuffer(roster.tags, "<u2")] = np.arange(len(entries))
        places = place_of[tags]
        unknown = places == len(entries)
        # The dead are not introduced to those who have forgotten them.
        differs = np.append(precedences, np.uint8(0))[places] != members.precedence[rows]
        owed = np.where(unknown, members.state[rows] <= SUSPECT, differs)
        return Comparison(rows, np.append(entries, np.uint16(0))[places], owed.nonzero()[0], unknown)

    def _summary(self, first: int, last: int) -> tuple[Rows, int]:
        """The live members of a slice, and a checksum of who they are and of their cards."""
        rows, ids, sums = self._live
        span = _span(ids, first, last)
        return rows[span], (sums.item(span.stop) - sums.item(span.start)) % 2**32

    @cached_property
    def _live(self) -> tuple[Rows, NDArray[np.uint64], NDArray[np.uint64]]:
        """The live members' rows and ids, and the running sum that checksums are taken from."""
        members, (rows, _) = self._members, self._members.by_id
        rows = rows[members.state[rows] <= SUSPECT]
        ids = members.ids[rows]
        return rows, ids, np.append(np.uint64(0), ids * (members.precedence[rows] + np.uint64(1))).cumsum()


def _span(ids: NDArray[np.uint64], first: int, last: int) -> slice:
    return slice(int(ids.searchsorted(np.uint64(first))), int(ids.searchsorted(np.uint64(last), "right")))


def _tags(ids: NDArray[np.uint64], shift: int) -> NDArray[np.uint16]:
    return (ids >> shift).astype("<u2")
