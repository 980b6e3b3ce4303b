"""Spreading records and cards within a fixed number of bytes.

A request carries a digest of what the caller holds for a slice of the members. The reply fills the room
that the caller offers with what it lacks most. Slices take turns, so the bytes of a tick do not grow with
the cluster; the time for a change to reach everyone does.
"""

import random
from collections import Counter

import numpy as np

from dmfpeer.core import records
from dmfpeer.core.cards import SUSPECT, Card
from dmfpeer.core.directory import NEVER, SELF, Rows
from dmfpeer.core.membership import Membership, card_bytes
from dmfpeer.core.targets import Targets
from dmfpeer.core.wire import DIGEST_ENTRY, NEIGHBOR_FLAG, PRECEDENCE_MASK, Digest, Note
from dmfpeer.model.update import T

# Members in one digest, and bytes asked for in return.
SETTLED = (int(T("SD", 96)), int(T("SR", 1400)))
EAGER = (int(T("ED", 256)), int(T("ER", 11_000)))
FIRST_SYNC = (1024, 60_000)
# A measured peer's vectors train the caller's own, so they count for more than others.
NEIGHBOR_PRIORITY = T("NPRI", 3)
# An urgent record rides on this many messages, with at most so many on each and in waiting.
PUSHES, PUSHED_PER_MESSAGE, MAX_PUSHED = 4, 2, 8

_LAST_ID = 2**64 - 1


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
        self._directory.on_drop.append(self._forget)

    def digest(self, eager: bool) -> Digest:
        directory = self._directory
        size, room = FIRST_SYNC if self.syncing else EAGER if eager else SETTLED
        rows, ids = directory.by_id()
        if not self.syncing:
            self._cursor = self._next_cursor
        first = self._cursor if len(rows) > size else 0
        start = int(ids.searchsorted(np.uint64(first)))
        # Equal slices, so that the last one of a round is not a sliver.
        left = len(rows) - start
        stop = start + -(-left // max(1, -(-left // size)))
        last = ids.item(stop) - 1 if stop < len(rows) else _LAST_ID
        self._cursor, self._next_cursor = first, (last + 1) & _LAST_ID

        rows = rows[start:stop]
        shift = self._rng.randrange(33)  # two ids that share a tag now will not next time
        entries = np.empty(len(rows), DIGEST_ENTRY)
        entries["tag"] = ids[start:stop] >> shift
        entries["version"] = directory.version[rows]
        entries["flags"] = directory.precedence[rows] + (directory.measured_at[rows] > NEVER) * NEIGHBOR_FLAG
        return Digest(first, last, shift, entries.tobytes(), room)

    def answer(self, digest: Digest, caller: int, same_model: bool) -> tuple[list[Card], Rows, bool]:
        """The cards and the records that the caller lacks, and whether unknown members were left out."""
        directory = self._directory
        rows, ids = directory.by_id()
        span = slice(
            ids.searchsorted(np.uint64(digest.first)), ids.searchsorted(np.uint64(digest.last), "right")
        )
        rows, tags = rows[span], (ids[span] >> digest.shift).astype(np.uint16)
        theirs = np.frombuffer(digest.entries, DIGEST_ENTRY)
        state = directory.state[rows]
        if len(theirs) == len(tags) and (theirs["tag"] == tags).all():
            unknown = np.zeros(len(rows), bool)
        else:
            theirs = np.append(theirs, np.zeros(1, DIGEST_ENTRY))
            place = np.full(2**16, len(theirs) - 1, np.int32)
            place[theirs["tag"][:-1]] = np.arange(len(theirs) - 1)
            unknown = place[tags] == len(theirs) - 1
            theirs = theirs[place[tags]]
        flags, versions = theirs["flags"], theirs["version"]
        live = state <= SUSPECT
        # The dead are not introduced to those who have forgotten them.
        owed = np.where(unknown, live, (flags & PRECEDENCE_MASK) != directory.precedence[rows])

        room = min(digest.room, FIRST_SYNC[1])
        cards: list[Card] = []
        owed_places = np.flatnonzero(owed).tolist()
        for place_ in owed_places:
            if room <= 0:
                break
            cards.append(directory.cards[rows[place_]])
            room -= card_bytes(cards[-1]) + unknown.item(place_) * records.RECORD.itemsize
        left_out = owed_places[len(cards) :]
        more = bool(left_out) and bool(unknown[left_out].any())
        if not same_model:
            return cards, rows[:0], more

        held = directory.version[rows]
        lag = (held.astype(np.uint16) - versions).view(np.int16)  # versions wrap; behind is positive
        need = np.where(versions == 0, 2.0**15, lag) * np.where(flags >= NEIGHBOR_FLAG, NEIGHBOR_PRIORITY, 1)
        need *= (held > 0) & live & (rows != caller) & (rows != SELF)
        introduced = 0
        if cards:
            need[left_out] = 0
            introduced = int(unknown[owed_places[: len(cards)]].sum())
        count = max(room, 0) // records.RECORD.itemsize + introduced
        wanted = (-need).argsort()[:count]
        chosen = rows[wanted[need[wanted] > 0]]
        if directory.notes:
            sizes = [
                records.RECORD.itemsize + _note_bytes(directory.notes.get(row)) for row in chosen.tolist()
            ]
            chosen = chosen[
                : max(1, int(np.searchsorted(np.cumsum(sizes), count * records.RECORD.itemsize, "right")))
            ]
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
        batch = np.frombuffer(packed, records.RECORD)
        rows, known = directory.find(batch["id"])
        sound = records.sound(batch)
        if not sound.all():
            self._rejected["bad_record"] += int((~sound).sum())
        newer = np.flatnonzero(known & sound & (batch["version"] > directory.version[rows]))
        own_version = 0
        if not rows[newer].all():
            own_version = int(batch["version"][newer[rows[newer] == SELF]].max())
            newer = newer[rows[newer] != SELF]
        if not len(newer):
            return own_version
        rows = rows[newer]
        numbers = directory.store(rows, batch.take(newer), now)
        for row in rows[numbers[:, records.URGENT] > 0][:PUSHED_PER_MESSAGE].tolist():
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
