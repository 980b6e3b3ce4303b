"""The hosts that a peer knows of, each with its row and its card.

A card with a higher incarnation wins, and at the same incarnation the later state. Only a member raises
its own incarnation, so any order, loss or repetition of cards ends in the same table.
"""

from collections import deque
from collections.abc import Iterable
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF, Rows, Table, column
from dmfpeer.core.context import Context
from dmfpeer.core.events import Arrived, CardChanged, Departed, Forgotten, Grew, Moved
from dmfpeer.core.members.cards import DEAD, FREE, LEFT, SUSPECT, TARGET, Card, member_id, target_id

_NOBODY = Card("")


class Members(Table):
    ids = column(0, np.uint64)
    state = column(FREE, np.int8)  # this peer's own view; the card's is what it tells others
    precedence = column(0, np.uint8)  # of the card, as digests carry it
    callable = column(False, np.bool_)  # another live member, which accepts connections
    down = column(True, np.bool_)  # dead, left, or a target that none of its probers reaches

    def __init__(self, context: Context) -> None:
        super().__init__()
        own = context.config.card()
        self.cards = [own]
        self.row_of = {member_id(own.name): SELF}
        self.live = 1  # members that are alive or suspect, this peer included
        self.lost: deque[Card] = deque(maxlen=limits.MAX_LOST)  # forgotten, but maybe only cut off
        self.ids[SELF], self.state[SELF], self.down[SELF] = member_id(own.name), own.state, False
        self._context = context
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self.row_of)

    def find(self, name: str, host: str, port: int) -> int | None:
        """Another member's row, unless it has been forgotten or is at another address."""
        row = self.row_of.get(member_id(name), SELF)
        return row if row != SELF and (self.cards[row].host, self.cards[row].port) == (host, port) else None

    def is_self(self, name: str) -> bool:
        return member_id(name) == self.ids.item(SELF)

    def merge(self, card: Card, *, news: bool = True) -> None:
        """Take another member's card if it supersedes the one held. `news` applies to a new member."""
        row = self.row_of.get(member_id(card.name))
        if not card.host:
            return
        if row is None:
            if card.state <= SUSPECT and len(self) >= limits.MAX_MEMBERS:
                self._context.rejected["member_limit"] += 1
            elif card.state <= SUSPECT:
                self.put(self._add(member_id(card.name)), card, news=news)
            return
        held = self.cards[row]
        if card.state == DEAD and held.state <= SUSPECT:
            # Hearsay from the far side of a healed partition is wrong, so the member gets time to answer.
            card = msgspec.structs.replace(card, state=SUSPECT)
        if card.precedence > held.precedence:
            self.put(row, card, news=True)
            if card.address != held.address:
                self._context.emit(Moved(row))
        elif card.precedence == held.precedence and card.services and not held.services:
            self.put(row, msgspec.structs.replace(held, services=card.services), news=True)
        elif card.incarnation == held.incarnation and _contradicts(card, held):
            # Two lives used one incarnation. The member settles it once it hears of the other card.
            self._context.emit(CardChanged(row, news=True))

    def merge_all(self, cards: list[Card]) -> None:
        """Members that the cluster already knows of."""
        self._reserve(len(self) + len(cards))
        for card in cards:
            if not self.is_self(card.name):
                self.merge(card, news=False)

    def put(self, row: int, card: Card, *, news: bool, state: int | None = None) -> None:
        state = card.state if state is None else state
        was_live = self.state.item(row) <= SUSPECT
        self.cards[row], self.state[row], self.precedence[row] = card, state, card.precedence & 0xFF
        self.callable[row] = state <= SUSPECT and row != SELF and not card.outward_only
        self.down[row] = state in (DEAD, LEFT)
        if row != SELF and was_live != (state <= SUSPECT):
            self.live += -1 if was_live else 1
            self._context.emit(Departed(row) if was_live else Arrived(row, self.ids.item(row)))
        self._context.emit(CardChanged(row, news))

    def target(self, name: str) -> int:
        """The row of a host without a daemon, which is added if it is new."""
        if target_id(name) not in self.row_of:
            self.put(self._add(target_id(name)), Card(name), news=False, state=TARGET)
        return self.row_of[target_id(name)]

    def mark_target(self, row: int, *, down: bool) -> None:
        self.down[row] = down

    def tag_target(self, row: int, tags: dict[str, str]) -> None:
        if tags != self.cards[row].tags:
            self.cards[row] = Card(self.cards[row].name, tags=tags)
            self._context.emit(CardChanged(row, news=False))

    def remember(self, cards: Iterable[Card]) -> None:
        self.lost.extend(card for card in cards if not self.is_self(card.name))

    def forget(self, row: int) -> None:
        card, host_id, dead = self.cards[row], self.ids.item(row), self.state.item(row) == DEAD
        self.remember([card] * dead)
        del self.row_of[host_id]
        self.cards[row] = _NOBODY
        self._clear(row)
        self._free.append(row)
        self._drop_indexes()
        self._context.emit(Forgotten(row, host_id, card.name, dead))

    def dead_cards(self) -> list[Card]:
        """Members that may only be cut off."""
        forgotten = [card for card in self.lost if member_id(card.name) not in self.row_of]
        return [self.cards[row] for row in np.flatnonzero(self.state == DEAD).tolist()] + forgotten

    @cached_property
    def by_id(self) -> tuple[Rows, NDArray[np.uint64]]:
        """The members' rows and ids, in order of id."""
        rows = np.flatnonzero(self.state <= LEFT)
        rows = rows[self.ids[rows].argsort()]
        return rows, self.ids[rows]

    @cached_property
    def short_ids(self) -> NDArray[np.int64]:
        """For each row, the 32 bits by which records name its member. Other rows get larger numbers.

        They are the upper half of the id, or the lower half where two members share the upper. A peer that
        knows only one of the two then finds no match, rather than the wrong one.
        """
        rows, ids = self.by_id
        upper = ids >> 32
        shared = np.isin(upper, upper[1:][upper[1:] == upper[:-1]])
        short_ids = np.arange(len(self.cards)) + 2**32
        short_ids[rows] = np.where(shared, ids & 0xFFFFFFFF, upper)
        return short_ids

    def rows_of_short(self, short_ids: NDArray[np.uint32]) -> Rows:
        """The row of each short id, or -1 if it is no member's."""
        order, ordered = self._by_short_id
        places = ordered.searchsorted(short_ids)
        return np.where(ordered.take(places, mode="clip") == short_ids, order.take(places, mode="clip"), -1)

    @cached_property
    def _by_short_id(self) -> tuple[Rows, NDArray[np.int64]]:
        order = self.short_ids.argsort()
        return order, self.short_ids[order]

    def _add(self, host_id: int) -> int:
        if not self._free:
            self._reserve(len(self.cards) * 9 // 8 + 8)
        row = self.row_of[host_id] = self._free.pop()
        self.ids[row] = host_id
        self._drop_indexes()
        return row

    def _reserve(self, rows: int) -> None:
        size = len(self.cards)
        if rows > size:
            self.grow(rows)
            self.cards += [_NOBODY] * (rows - size)
            self._free[:0] = range(rows - 1, size - 1, -1)
            self._drop_indexes()
            self._context.emit(Grew(rows))

    def _drop_indexes(self) -> None:
        for name in ("by_id", "short_ids", "_by_short_id"):
            self.__dict__.pop(name, None)


def _contradicts(card: Card, held: Card) -> bool:
    return (card.tags, card.metrics, card.services or held.services) != (
        held.tags,
        held.metrics,
        held.services,
    )
