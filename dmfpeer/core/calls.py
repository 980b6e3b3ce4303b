"""Whom to exchange with in a tick.

The ordinary exchange goes to the neighbor probed last, which so learns the result. Lighter ones check on
members that are in doubt, and now and then on any member, dead ones included.
"""

import random
from collections import deque

from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import SELF
from dmfpeer.core.membership import Membership
from dmfpeer.core.orders import Contact
from dmfpeer.core.watch import Watch
from dmfpeer.core.wire import Told

# Exchanges in a tick, beyond the ordinary one, that check on members.
MAX_CHECKS = 2
# This often, one more exchange goes to a dead member or to any live one, so that nobody goes unwatched.
ROAM_EVERY_TICKS = 10
# An exchange whose end the driver never reported counts as over after this long.
ABANDONED_S = 30
FAREWELLS = 4
# A peer that is called more often than this a tick says so, and its callers keep their next few results
# for it to themselves, unless the path changes. The gain is the weight of one tick in the running rate.
BUSY_CALLS, CALLS_GAIN, SPARED_RESULTS = 1.8, 0.05, 7


class Calls:
    def __init__(self, config: PeerConfig, membership: Membership, watch: Watch, rng: random.Random) -> None:
        self.last_probed: int | None = None
        self.to_tell: dict[int, Told] = {}
        self._spared: dict[int, int] = {}  # row -> results that it need not be told
        self._called = 0.0
        self.to_call_back: deque[int] = deque(maxlen=4)
        self._abandoned_ticks = ABANDONED_S / config.interval_s
        self._membership = membership
        self._directory = membership.directory
        self._watch = watch
        self._rng = rng
        self._unfinished: dict[int, int] = {}  # row -> the tick at which the exchange began
        membership.on_depart.append(self.forget)
        membership.on_move.append(self.forget)

    @property
    def much_called(self) -> bool:
        return self._called > BUSY_CALLS

    def was_called(self) -> None:
        self._called += CALLS_GAIN

    def spare(self, row: int) -> None:
        self._spared[row] = SPARED_RESULTS

    def tell(self, row: int, told: Told, *, routine: bool) -> None:
        left = self._spared.pop(row, 0)
        if routine and left:
            self._spared[row] = left - 1
            self.last_probed = None
        else:
            self.to_tell[row] = told

    def forget(self, row: int) -> None:
        self.to_tell.pop(row, None)
        self._spared.pop(row, None)
        self.finished(row)

    def finished(self, row: int) -> None:
        self._unfinished.pop(row, None)

    def due(self, tick: int) -> list[Contact]:
        cards = self._directory.cards
        self._called *= 1 - CALLS_GAIN
        self._unfinished = {
            row: began for row, began in self._unfinished.items() if tick - began < self._abandoned_ticks
        }
        partner = next(iter(self.to_tell), self.last_probed)
        if partner is None or partner in self._unfinished or not self._directory.callable[partner]:
            self.to_tell.pop(partner or SELF, None)
            partner = self._anyone()
        rows = [] if partner is None else [partner]
        rows += self._watch.due(MAX_CHECKS, {*self._unfinished, *rows})
        if self.to_call_back:
            rows.append(self.to_call_back.popleft())
        begun = dict.fromkeys(rows, tick)
        self._unfinished |= begun
        contacts = [Contact.at(cards[row], light=row != partner) for row in begun]
        if tick % ROAM_EVERY_TICKS == 0 or partner is None:
            dead = self._membership.dead_cards()
            if dead and (partner is None or self._rng.random() < 0.5):
                contacts.append(Contact.at(self._rng.choice(dead), light=partner is not None))
            elif (row := self._anyone()) is not None:
                contacts.append(Contact.at(cards[row], light=True))
        return [contact for contact in contacts if contact.host]

    def farewells(self) -> list[Contact]:
        rows = [row for row in self._directory.callable.nonzero()[0].tolist() if row not in self._watch.cut]
        chosen = self._rng.sample(rows, min(FAREWELLS, len(rows)))
        return [Contact.at(self._directory.cards[row], light=True) for row in chosen]

    def _anyone(self) -> int | None:
        rows = self._directory.callable.nonzero()[0]
        for _ in range(min(len(rows), 4)):
            row: int = rows.item(self._rng.randrange(len(rows)))
            if row not in self._unfinished and row not in self._watch.cut:
                return row
        return None
