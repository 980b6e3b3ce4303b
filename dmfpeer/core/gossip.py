"""Spreading records and cards within a fixed number of bytes.

A request carries a digest of what the caller holds for a slice of the members. The reply fills the room
that the caller offers with what it lacks most. Slices take turns, so the bytes of a tick do not grow with
the cluster; the time for a change to reach everyone does.
"""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np

from dmfpeer.core import records
from dmfpeer.core.cards import SUSPECT, Card
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.digests import Comparison, Digests
from dmfpeer.core.directory import SELF
from dmfpeer.core.membership import Membership, card_bytes
from dmfpeer.core.targets import Targets
from dmfpeer.core.wire import NEIGHBOR_FLAG, Digest, Message, Note

# Bytes that a request asks for in return: once settled, while eager, and at most. A new peer starts near
# the most, and asks for half as much after START_TICKS.
SETTLED_ROOM, EAGER_ROOM, MAX_ROOM = 1700, 5600, 60_000
START_TICKS = 12
# A much-called peer shares this many bytes a tick among its settled callers, so that it too sends under
# 4 kB. It may save or owe those of a few ticks.
SERVED_PER_TICK, SAVED_TICKS = 2200, 4
# What a call costs it before any record, and what more if the caller then keeps probing without calling.
REPLY_BYTES, SPARED_BYTES = 800, 350
# A record that is this many ticks old counts half: a newer one is probably on its way.
FRESH_TICKS = 10
# A measured peer's vectors train the caller's own, so they count for more than others.
NEIGHBOR_PRIORITY = 3
# An urgent record rides on this many messages, with at most so many on each and in waiting.
PUSHES, PUSHED_PER_MESSAGE, MAX_PUSHED = 4, 2, 8

_PRIORITIES = np.array([1.0, NEIGHBOR_PRIORITY])


class Answer(NamedTuple):
    """What a reply owes to a digest."""

    cards: list[Card]
    rows: list[int]  # of the records
    more: bool = False
    differs: bool = False


class Gossip:
    def __init__(
        self,
        config: PeerConfig,
        membership: Membership,
        targets: Targets,
        rejected: Counter[str],
        rng: random.Random,
    ) -> None:
        self.syncing = False  # the last reply could not hold all the members that this peer lacks
        self._directory = membership.directory
        self._targets = targets
        self._rejected = rejected
        self._digests = Digests(self._directory, rng)
        self._fresh_s = FRESH_TICKS * config.interval_s
        self._pushed: dict[int, int] = {}
        self._allowance = 0
        self._directory.on_drop.append(self._forget)

    def tick(self) -> None:
        most = SAVED_TICKS * SERVED_PER_TICK
        self._allowance = min(max(self._allowance, -most) + SERVED_PER_TICK, most)

    def digest(self, ticks: int, eager: bool) -> Digest:
        room = max(EAGER_ROOM, int(MAX_ROOM * START_TICKS / (START_TICKS + ticks))) if eager else SETTLED_ROOM
        return self._digests.next(MAX_ROOM if self.syncing else room)

    def answered(self, reply: Message) -> None:
        """Take note of how a digest fared."""
        self.syncing = reply.more
        if reply.more or reply.differs:
            self._digests.repeat()

    def answer(self, digest: Digest, same_model: bool, busy: bool, now: float) -> Answer:
        """The cards and the records that the caller lacks most."""
        self._allowance -= REPLY_BYTES + busy * SPARED_BYTES
        found = self._digests.compare(digest)
        if found is None:
            return Answer([], [], differs=True)
        settled = digest.room <= SETTLED_ROOM
        room = min(digest.room, self._allowance if settled else MAX_ROOM)
        cards: list[Card] = []
        for row in found.rows[found.owed].tolist():
            # A card that introduces a member leaves room for its record.
            if cards and room <= len(cards) * records.RECORD.itemsize * (found.unknown is not None):
                break
            cards.append(self._directory.cards[row])
            room -= card_bytes(cards[-1])
        more = found.unknown is not None and bool(found.unknown[found.owed[len(cards) :]].any())
        rows = self._most_needed(found, len(cards), room, now) if same_model and room > 0 else []
        self._allowance -= settled * records.RECORD.itemsize * len(rows)
        return Answer(cards, rows, more)

    def _most_needed(self, found: Comparison, cards_sent: int, room: int, now: float) -> list[int]:
        directory, rows, entries = self._directory, found.rows, found.entries
        held = directory.version[rows]
        flags = entries & NEIGHBOR_FLAG
        gap = ((held.astype(np.uint16) << 1) + flags - entries).view(np.int16)  # versions wrap
        gap[entries == flags] = 2**15 - 1
        gap[found.owed[cards_sent:]] = 0
        places = ((gap > 0) & np.logical_and(held, directory.state[rows] <= SUSPECT)).nonzero()[0]
        rows = rows[places]
        need = _PRIORITIES.take(flags[places]) * gap[places]
        need /= now + self._fresh_s - directory.published_at[rows]
        chosen: list[int] = rows[need.argsort()[: -1 - max(room // records.RECORD.itemsize, 1) : -1]].tolist()
        if not directory.notes:
            return chosen
        sizes = np.cumsum([records.RECORD.itemsize + _note_bytes(directory.notes.get(row)) for row in chosen])
        return chosen[: max(int(sizes.searchsorted(room, "right")), 1)]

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
