"""Whom to exchange with in a tick.

The ordinary exchange goes to the neighbor probed last, which so learns the result. Lighter ones check on
members that are in doubt, and now and then on any member, dead ones included.
"""

import random
from collections import deque
from collections.abc import Iterable

from dmfpeer.core.directory import Rows
from dmfpeer.core.membership import Membership
from dmfpeer.core.orders import Contact
from dmfpeer.core.watch import Watch
from dmfpeer.core.wire import Told

# Exchanges in a tick, beyond the ordinary one, that check on members.
MAX_CHECKS = 2
# This often, one more exchange goes to a dead member or to any live one, so that nobody goes unwatched.
ROAM_EVERY_TICKS = 10
FAREWELLS = 4
# A peer that is called more often than this a tick says so, and its callers keep their next few results
# for it to themselves, unless the path changes. The gain is the weight of one tick in the running rate.
BUSY_CALLS, CALLS_GAIN, SPARED_RESULTS = 1.8, 0.05, 7


class Calls:
    def __init__(self, membership: Membership, watch: Watch, rng: random.Random) -> None:
        self.last_probed: int | None = None
        self._to_tell: dict[int, Told] = {}
        self._spared: dict[int, int] = {}  # row -> results that it need not be told
        self._called = 0.0
        self.to_call_back: deque[int] = deque(maxlen=4)
        self._membership = membership
        self._directory = membership.directory
        self._watch = watch
        self._rng = rng
        self._unfinished: set[int] = set()
        membership.on_depart.append(self.forget)
        membership.on_move.append(self.forget)
        self._directory.on_drop.append(self.forget)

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
            self._to_tell[row] = told

    def forget(self, row: int) -> None:
        self._to_tell.pop(row, None)
        self._spared.pop(row, None)
        self.finished(row)

    def finished(self, row: int) -> None:
        self._unfinished.discard(row)

    def due(self, tick: int) -> list[Contact]:
        """One full exchange with a member that answers, and light ones that check on others."""
        cards = self._directory.cards
        self._called *= 1 - CALLS_GAIN
        partner = next(iter(self._to_tell), self.last_probed)
        told = None if partner is None else self._to_tell.pop(partner, None)
        if partner is None or not self._is_free(partner):
            partner, told = self._anyone(), None
        contacts = []
        if partner is not None:
            self._unfinished.add(partner)
            contacts.append(Contact.at(cards[partner], light=False, told=told))
        checks = self._watch.due(MAX_CHECKS, self._unfinished, idle=partner is None)
        row = self.to_call_back.popleft() if self.to_call_back else partner
        if row is not None and row not in (partner, *checks) and cards[row].host:
            checks.append(row)
        self._unfinished.update(checks)
        if tick % ROAM_EVERY_TICKS == 0 or partner is None:
            dead = self._membership.dead_cards()
            if dead and (partner is None or self._rng.random() < 0.5):
                contacts.append(Contact.at(self._rng.choice(dead), light=partner is not None))
            elif (anyone := self._anyone()) is not None:
                checks.append(anyone)
        contacts += [Contact.at(cards[row], light=True) for row in checks]
        return [contact for contact in contacts if contact.host]

    def farewells(self) -> list[Contact]:
        rows = self._free_rows(busy=())
        chosen = self._rng.sample(rows.tolist(), min(FAREWELLS, len(rows)))
        return [Contact.at(self._directory.cards[row], light=True) for row in chosen]

    def _is_free(self, row: int) -> bool:
        callable_: bool = self._directory.callable.item(row)
        return callable_ and row not in self._unfinished and row not in self._watch.failing

    def _free_rows(self, busy: Iterable[int]) -> Rows:
        free = self._directory.callable.copy()
        free[[*busy, *self._watch.failing]] = False
        return free.nonzero()[0]

    def _anyone(self) -> int | None:
        rows = self._free_rows(self._unfinished)
        return rows.item(self._rng.randrange(len(rows))) if len(rows) else None
