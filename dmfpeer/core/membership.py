"""Who is in the cluster: merging cards, spreading the news, and the timers from suspect to forgotten.

A card with a higher incarnation wins, and at the same incarnation the later state. Only a member raises
its own incarnation, so any order, loss or repetition of cards ends in the same view.
"""

import math
from collections import Counter, deque
from collections.abc import Callable

import msgspec
import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.cards import ALIVE, DEAD, SUSPECT, Card, member_id
from dmfpeer.core.directory import SELF, Directory

# Ticks that a suspect has to answer, for each power of ten of members: news takes longer in a large cluster.
SUSPECT_TICKS = 6
# Dead and departed members stay listed this long.
TOMBSTONE_TICKS = 900
# A peer that has had no news for this long could bring back members that all others have forgotten. It is
# shorter by the time that digests take to repair a card.
OUT_OF_TOUCH_TICKS = 800
# Addresses of forgotten members that are still tried now and then, so that any partition heals.
LOST_ADDRESSES = 16
# Bytes of news that ride on one message. Digests repair whatever news misses.
NEWS_BYTES = 600
MAX_NEWS = 256


def card_bytes(card: Card) -> int:
    """About what a card takes on the wire."""
    tags = sum(len(key) + len(value) + 2 for key, value in card.tags.items())
    return 12 + len(card.name) + len(card.host) + len(card.metrics) + tags


class Membership:
    def __init__(self, directory: Directory, rejected: Counter[str]) -> None:
        self.directory = directory
        self.lost: deque[Card] = deque(maxlen=LOST_ADDRESSES)
        self.live = 1  # alive or suspect, this peer included
        self.outward_only: set[int] = set()
        self.on_arrive: list[Callable[[int], None]] = []
        self.on_depart: list[Callable[[int], None]] = []
        self.on_move: list[Callable[[int], None]] = []
        self._rejected = rejected
        self._news: dict[int, int] = {}  # row -> messages that it has yet to ride on; newest last
        self._timers: dict[int, int] = {}  # row -> ticks spent in its present state, if not alive
        self._unconfirmed: set[int] = set()  # dead in this peer's eyes alone

    def merge(self, card: Card, *, news: bool = True) -> None:
        """Take another member's card if it supersedes the one held."""
        directory = self.directory
        row = directory.row_of.get(member_id(card.name))
        if row is None:
            if card.state > SUSPECT or not card.host:
                return
            if len(directory) >= limits.MAX_MEMBERS:
                self._rejected["member_limit"] += 1
                return
            row = directory.add(member_id(card.name), card)
            self._changed(row, DEAD, news)
            return
        held = directory.cards[row]
        if card.precedence <= held.precedence or not card.host:
            if card.incarnation == held.incarnation and (card.tags, card.metrics) != (
                held.tags,
                held.metrics,
            ):
                self.spread(row)  # two lives used one incarnation; the member settles it once it hears
            return
        if card.state == DEAD and held.state <= SUSPECT:
            # Hearsay from the far side of a healed partition is wrong, so the member gets time to answer.
            card = msgspec.structs.replace(card, state=SUSPECT)
            if card.precedence == held.precedence:
                return
        self._set(row, card, card.state, news=True)
        if (card.host, card.port) != (held.host, held.port):
            for moved in self.on_move:
                moved(row)

    def suspect(self, row: int) -> None:
        if self.directory.cards[row].state == ALIVE:
            self._declare(row, SUSPECT)

    def presume_dead(self, row: int) -> None:
        """A verdict with no witness to be had. It is told to nobody, and ends with the isolation."""
        self._set(row, self.directory.cards[row], DEAD, news=False)
        self._unconfirmed.add(row)

    def end_isolation(self) -> None:
        while self._unconfirmed:
            row = self._unconfirmed.pop()
            card = self.directory.cards[row]
            self._set(row, card, card.state, news=False)

    def tick(self, patience: float) -> None:
        """`patience` stretches the suspects' time while this peer's own network is bad."""
        directory = self.directory
        suspect_ticks = SUSPECT_TICKS * max(1.0, math.log10(self.live)) * patience
        for row, ticks in list(self._timers.items()):
            self._timers[row] = ticks + 1
            if ticks >= suspect_ticks and directory.state[row] == SUSPECT:
                self._declare(row, DEAD)
            elif ticks >= TOMBSTONE_TICKS:
                self._forget(row)

    def forget_all(self) -> None:
        """After too long with no news, the members held are only ways back in."""
        for row in self.directory.by_id()[0].tolist():
            if row != SELF:
                if self.directory.state[row] <= SUSPECT:
                    self.presume_dead(row)
                self._forget(row)

    def dead_cards(self) -> list[Card]:
        """Members that may only be cut off."""
        directory = self.directory
        forgotten = [card for card in self.lost if member_id(card.name) not in directory.row_of]
        return [directory.cards[row] for row in np.flatnonzero(directory.state == DEAD).tolist()] + forgotten

    def spread(self, row: int) -> None:
        self._news.pop(row, None)
        self._news[row] = math.ceil(3 * math.log10(self.live + 1)) + 1
        if len(self._news) > MAX_NEWS:
            del self._news[next(iter(self._news))]

    def news(self) -> list[Card]:
        """The newest changes, for one message."""
        cards: list[Card] = []
        room = NEWS_BYTES
        for row in reversed(list(self._news)):
            cards.append(self.directory.cards[row])
            self._news[row] -= 1
            if not self._news[row]:
                del self._news[row]
            room -= card_bytes(cards[-1])
            if room <= 0:
                break
        return cards

    def _forget(self, row: int) -> None:
        if self.directory.state[row] == DEAD:
            self.lost.append(self.directory.cards[row])
        del self._timers[row]
        self._news.pop(row, None)
        self._unconfirmed.discard(row)
        self.directory.drop(row)

    def _declare(self, row: int, state: int) -> None:
        self._set(row, msgspec.structs.replace(self.directory.cards[row], state=state), state, news=True)

    def _set(self, row: int, card: Card, state: int, *, news: bool) -> None:
        assert row != SELF
        before = self.directory.state.item(row)
        self._unconfirmed.discard(row)
        self.directory.set_card(row, card, state)
        self._changed(row, before, news)

    def _changed(self, row: int, before: int, news: bool) -> None:
        state = self.directory.state.item(row)
        if state == ALIVE:
            self._timers.pop(row, None)
        else:
            self._timers[row] = 0
        is_live = state <= SUSPECT
        if is_live and self.directory.cards[row].outward_only:
            self.outward_only.add(row)
        else:
            self.outward_only.discard(row)
        if is_live != (before <= SUSPECT):
            self.live += 1 if is_live else -1
            for notify in self.on_arrive if is_live else self.on_depart:
                notify(row)
        if news:
            self.spread(row)
