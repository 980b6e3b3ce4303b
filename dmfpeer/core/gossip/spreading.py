"""Spreading cards and records within a fixed number of bytes.

News rides on every message for a while. Digests repair what news misses, and carry the ordinary records:
the reply fills the room that the caller offers with what it lacks most. The bytes of a tick so do not grow
with the cluster; the time for a change to reach everyone does.
"""

from bisect import bisect
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF
from dmfpeer.core.context import Context
from dmfpeer.core.gossip.digests import Comparison, Digests
from dmfpeer.core.gossip.pace import Pace
from dmfpeer.core.gossip.rumors import Rumors
from dmfpeer.core.members.cards import SUSPECT, Card
from dmfpeer.core.members.table import Members
from dmfpeer.core.records import layout, positions, quality
from dmfpeer.core.records.table import Records
from dmfpeer.core.wire import Digest, Message, Note, encode

RECORD_BYTES = layout.RECORD.itemsize


class Owed(NamedTuple):
    """What a reply owes to a digest."""

    cards: list[Card]
    rows: list[int]  # of the records
    more: bool = False
    differs: bool = False


class Spreading:
    def __init__(
        self, context: Context, members: Members, records: Records, digests: Digests, pace: Pace
    ) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records, self._digests, self._pace = members, records, digests, pace
        self._card_news, self._record_news = Rumors(limits.MAX_CARD_NEWS), Rumors(limits.MAX_RECORD_NEWS)

    @property
    def has_cards(self) -> bool:
        return bool(self._card_news)

    @property
    def has_records(self) -> bool:
        return bool(self._record_news)

    def spread_card(self, row: int) -> None:
        self._card_news.add(row, self._tuning.news_rides(self._members.live))

    def forget(self, row: int) -> None:
        self._card_news.drop(row)
        self._record_news.drop(row)

    def news(self) -> tuple[list[Card], list[int]]:
        """For one message: the newest cards, and the rows of urgent records."""
        cards, room = [], self._tuning.news_bytes
        for row in self._card_news:
            cards.append(self._members.cards[row])
            if (room := room - _card_bytes(cards[-1])) <= 0:
                break
        return cards, list(islice(self._record_news, self._tuning.news_bytes // RECORD_BYTES))

    def digest(self) -> Digest:
        return self._digests.next(self._pace.room())

    def digest_answered(self, reply: Message) -> None:
        self._pace.syncing = reply.more
        if reply.more or reply.differs:
            self._digests.repeat()

    def owed(self, digest: Digest | None, same_model: bool) -> Owed:
        """The cards and the records that the caller lacks most."""
        if digest is None:
            return Owed([], [])
        found = self._digests.compare(digest)
        if found is None:
            return Owed([], [], differs=True)
        room = min(digest.room, self._tuning.most_room_bytes)
        cards: list[Card] = []
        for row in found.rows[found.owed].tolist():
            # A card that introduces a member leaves room for its record.
            if cards and room <= len(cards) * RECORD_BYTES * (found.unknown is not None):
                break
            cards.append(self._members.cards[row])
            room -= _card_bytes(cards[-1])
        more = found.unknown is not None and bool(found.unknown[found.owed[len(cards) :]].any())
        rows = self._most_needed(found, len(cards), room) if same_model and room > 0 else []
        return Owed(cards, rows, more)

    def merge(
        self, packed: bytes, notes: list[Note], now: float, located: bytes = b"", qualities: bytes = b""
    ) -> int:
        """Keep the sound records that are newer than those held. Returns any version of this peer's own."""
        row_of, held = self._members.row_of, self._records.version
        newer: dict[int, int] = {}  # by row: the place in the batch
        for place, (member, version) in enumerate(layout.HEAD.iter_unpack(packed)):
            row = row_of.get(member)
            if row is not None and version > held.item(row):
                newer[row] = place
        if not newer:
            return 0
        rows = np.fromiter(newer, np.intp, len(newer))
        places = list(newer.values())
        batch = np.frombuffer(packed, layout.RECORD).take(places)
        beside = positions.beside(located, len(packed) // RECORD_BYTES).take(places)
        usual = quality.beside(qualities, len(packed) // RECORD_BYTES).take(places, axis=0)
        sound, own_version = layout.sound(batch), 0
        if SELF in newer or not sound.all():
            self._context.rejected["bad_record"] += int((~sound).sum())
            own_version = int(batch["version"][sound & (rows == SELF)].sum())
            sound &= rows != SELF
            rows, batch, beside, usual = rows[sound], batch[sound], beside[sound], usual[sound]
        if self._pace.forming:
            moved = (beside["sites"] != self._records.sites.take(rows, axis=0)).any(axis=1)
            self._pace.arrived(len(rows), int(np.count_nonzero(moved)))
        self._records.store(rows, batch, notes, now, beside)
        self._records.use_quality(rows, usual)
        urgent = rows.compress(batch["numbers"][:, layout.URGENT] > 0)
        for row in urgent[: self._tuning.news_bytes // RECORD_BYTES].tolist():
            self._record_news.add(row, self._tuning.urgent_rides)
        return own_version

    def _most_needed(self, found: Comparison, cards_sent: int, room: int) -> list[int]:
        records, rows = self._records, found.rows
        behind = found.versions_behind(records.version[rows])
        behind[found.owed[cards_sent:]] = 0
        places = ((behind > 0) & (self._members.state[rows] <= SUSPECT)).nonzero()[0]
        rows = rows[places]
        priority = np.where(found.measured[places], self._tuning.neighbor_priority, 1.0)
        # An old record counts for less: a newer one is probably on its way.
        age_ticks = (self._context.now - records.published_at[rows]) / self._context.config.interval_s
        need = priority * behind[places] / (age_ticks + self._tuning.record_half_life_ticks)
        chosen: list[int] = rows[need.argsort()[: -1 - max(room // RECORD_BYTES, 1) : -1]].tolist()
        return chosen[: max(bisect(list(accumulate(self._record_bytes(chosen))), room), 1)]

    def _record_bytes(self, rows: list[int]) -> list[int]:
        located, notes = self._records.located.take(rows).tolist(), self._records.notes
        return [
            RECORD_BYTES + quality.BYTES + has_one * positions.POSITION.itemsize + _note_bytes(notes.get(row))
            for row, has_one in zip(rows, located, strict=True)
        ]


def _card_bytes(card: Card) -> int:
    return len(encode(card))


def _note_bytes(note: Note | None) -> int:
    return 0 if note is None else len(encode(note))
