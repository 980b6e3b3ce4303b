"""Spreading records and cards within a fixed number of bytes.

A request carries a digest of what the caller holds for a slice of the members. The reply fills the room
that the caller offers with what it lacks most. Slices take turns, so the bytes of a tick do not grow with
the cluster; the time for a change to reach everyone does.
"""

import random
from bisect import bisect_left, bisect_right
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core import records
from dmfpeer.core.cards import SUSPECT, Card
from dmfpeer.core.directory import NEVER, SELF
from dmfpeer.core.membership import Membership, card_bytes
from dmfpeer.core.targets import Targets
from dmfpeer.core.wire import NEIGHBOR_FLAG, PRECEDENCE_MASK, Digest, Note

# Bytes that a request asks for in return: once settled, while eager, and at most. A new peer starts near
# the most, and asks for half as much after START_TICKS.
SETTLED_ROOM, EAGER_ROOM, MAX_ROOM = 1700, 6500, 60_000
START_TICKS = 14
# A digest lists a few members for each record that the reply can hold, so that there is a choice.
MIN_DIGEST, MAX_DIGEST, ROOM_PER_ENTRY = 96, 1024, 40
# A much-called peer shares this many bytes a tick among its settled callers, so that it too sends under
# 4 kB. Each reply takes REPLY_BYTES before any record.
SERVED_PER_TICK, REPLY_BYTES = 2400, 700
# A measured peer's vectors train the caller's own, so they count for more than others.
NEIGHBOR_PRIORITY = 3
# An urgent record rides on this many messages, with at most so many on each and in waiting.
PUSHES, PUSHED_PER_MESSAGE, MAX_PUSHED = 4, 2, 8

_LAST_ID = 2**64 - 1
_NEIGHBOR_FLAG = np.uint8(NEIGHBOR_FLAG)
_PRIORITIES = np.where(np.arange(256) & NEIGHBOR_FLAG, NEIGHBOR_PRIORITY, 1).astype(np.int32)  # by flags


class Gossip:
    def __init__(
        self, membership: Membership, targets: Targets, rejected: Counter[str], rng: random.Random
    ) -> None:
        self.syncing = False  # the last reply could not hold all the members that this peer lacks
        self._directory = membership.directory
        self._targets = targets
        self._rejected = rejected
        self._rng = rng
        self._cursor = rng.getrandbits(64)
        self._next_cursor = self._cursor
        self._pushed: dict[int, int] = {}
        self._allowance = 0
        self._directory.on_drop.append(self._forget)

    def tick(self) -> None:
        self._allowance = min(max(self._allowance, 0) + SERVED_PER_TICK, 4 * SERVED_PER_TICK)

    def digest(self, ticks: int, eager: bool) -> Digest:
        directory = self._directory
        room = max(EAGER_ROOM, int(MAX_ROOM * START_TICKS / (START_TICKS + ticks))) if eager else SETTLED_ROOM
        room = MAX_ROOM if self.syncing else room
        size = min(max(MIN_DIGEST, int(room / ROOM_PER_ENTRY)), MAX_DIGEST)
        rows, ids = directory.by_id()
        if not self.syncing:
            self._cursor = self._next_cursor
        first = self._cursor if len(rows) > size else 0
        start = bisect_left(ids.data, first)
        # Equal slices, so that the last one of a round is not a sliver.
        left = len(rows) - start
        stop = start + -(-left // max(1, -(-left // size)))
        last = ids.item(stop) - 1 if stop < len(rows) else _LAST_ID
        self._cursor, self._next_cursor = first, (last + 1) & _LAST_ID

        rows = rows[start:stop]
        shift = self._rng.getrandbits(5)  # two ids that share a tag now will not next time
        flags = directory.precedence[rows] | (directory.measured_at[rows] > NEVER) * _NEIGHBOR_FLAG
        tags, versions = (ids[start:stop] >> shift).astype("<u2"), directory.version[rows].astype("<u2")
        return Digest(first, last, shift, tags.tobytes(), versions.tobytes(), flags.tobytes(), room)

    def answer(self, digest: Digest, same_model: bool) -> tuple[list[Card], list[int], bool]:
        """The cards and the records that the caller lacks, and whether unknown members were left out."""
        directory = self._directory
        rows, ids = directory.by_id()
        span = slice(bisect_left(ids.data, digest.first), bisect_right(ids.data, digest.last))
        rows = rows[span]
        unknown, versions, flags = _align(digest, (ids[span] >> digest.shift).astype("<u2"))
        # The dead are neither introduced to those who have forgotten them, nor worth a record.
        live = directory.state[rows] <= SUSPECT
        owed = (flags & PRECEDENCE_MASK) != directory.precedence[rows]
        if unknown is not None:
            owed[unknown] = live[unknown]

        settled = digest.room <= SETTLED_ROOM
        self._allowance -= REPLY_BYTES
        room = min(digest.room, max(self._allowance, 1) if settled else MAX_ROOM)
        cards: list[Card] = []
        places = owed.nonzero()[0]
        for row in rows[places].tolist():
            # A card that introduces a member leaves room for its record.
            if room <= len(cards) * records.RECORD.itemsize * (unknown is not None):
                break
            cards.append(directory.cards[row])
            room -= card_bytes(cards[-1])
        left_out = places[len(cards) :]
        more = unknown is not None and bool(unknown[left_out].any())
        if not same_model:
            return cards, [], more

        held = directory.version[rows]
        need = (held.astype(np.uint16) - versions).view(np.int16).astype(np.int32)  # versions wrap
        need[versions == 0] = 2**15
        need *= _PRIORITIES.take(flags)
        need *= np.logical_and(held, live)
        need[left_out] = 0
        wanted = need.argsort()[: -2 - room // records.RECORD.itemsize : -1] if room > 0 else places[:0]
        chosen: list[int] = []
        for row in rows[wanted[need[wanted] > 0]].tolist():
            room -= records.RECORD.itemsize + _note_bytes(directory.notes.get(row))
            if room < 0 and chosen:
                break
            chosen.append(row)
        self._allowance -= settled * records.RECORD.itemsize * len(chosen)
        return cards, chosen, more

    def pushes(self) -> list[int]:
        """Rows of the urgent records for one message."""
        rows = list(self._pushed)[-PUSHED_PER_MESSAGE:]
        for row in rows:
            self._pushed[row] -= 1
            if not self._pushed[row]:
                del self._pushed[row]
        return rows

    def merge(self, packed: bytes, notes: list[Note], now: float) -> int:
        """Keep the sound records that are newer than those held. Returns any version of this peer's own."""
        directory = self._directory
        row_of, held = directory.row_of, directory.version.data
        newer: dict[int, int] = {}  # row -> place in the batch
        for place, (member, version) in enumerate(records.HEAD.iter_unpack(packed)):
            row = row_of.get(member)
            if row is not None and version > held[row]:
                newer[row] = place
        if not newer:
            return 0
        rows = np.fromiter(newer, np.intp, len(newer))
        batch = np.frombuffer(packed, records.RECORD).take(list(newer.values()))
        sound = records.sound(batch)
        own_version = 0
        if SELF in newer or np.count_nonzero(sound) < len(sound):
            self._rejected["bad_record"] += int((~sound).sum())
            own_version = int(batch["version"][sound & (rows == SELF)].sum())
            sound &= rows != SELF
            rows, batch = rows[sound], batch[sound]
        numbers = directory.store(rows, batch, now)
        for row in rows.compress(numbers[:, records.URGENT] > 0)[:PUSHED_PER_MESSAGE].tolist():
            self._pushed.pop(row, None)
            self._pushed[row] = PUSHES
            if len(self._pushed) > MAX_PUSHED:
                del self._pushed[next(iter(self._pushed))]
        if notes or directory.notes:
            by_id = {note.id: note for note in notes}
            for row, host_id in zip(rows.tolist(), directory.ids[rows].tolist(), strict=True):
                self._targets.take_note(row, by_id.get(host_id))
        return own_version

    def _forget(self, row: int) -> None:
        self._pushed.pop(row, None)


def _note_bytes(note: Note | None) -> int:
    return 0 if note is None else 14 + len(note.cuts) + sum(len(name) + 20 for name in note.targets)


def _align(
    digest: Digest, tags: NDArray[np.uint16]
) -> tuple[NDArray[np.bool_] | None, NDArray[np.uint16], NDArray[np.uint8]]:
    """For each tag: whether the digest lacks it (None if both list the same), its version and its flags."""
    versions, flags = np.frombuffer(digest.versions, "<u2"), np.frombuffer(digest.flags, np.uint8)
    if tags.tobytes() == digest.tags:
        return None, versions, flags
    place_of = np.full(2**16, len(flags), np.int32)
    place_of[np.frombuffer(digest.tags, "<u2")] = np.arange(len(flags))
    places = place_of[tags]
    return (
        places == len(flags),
        np.append(versions, np.uint16(0))[places],
        np.append(flags, np.uint8(0))[places],
    )
