"""From a failed exchange to a dead member, without blaming a member for a cut path or for this peer's fault.

A failed exchange is only a doubt. It is passed to another peer, which tries for itself. Any success ends
it, and enough observers make the member a suspect. A suspect that does not answer the charge in time is
dead, and is forgotten some time later. Each peer also calls a suspect itself. If the suspect's host refuses
that connection, which no loss or delay can cause, the wait is short.
"""

import msgspec
import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF
from dmfpeer.core.context import Context
from dmfpeer.core.events import OutOfTouch
from dmfpeer.core.members.cards import ALIVE, DEAD, LEFT, SUSPECT
from dmfpeer.core.members.table import Members
from dmfpeer.core.wire import Doubt
from dmfpeer.recent import Recent


class Suspicion:
    def __init__(self, context: Context, members: Members) -> None:
        self.to_check: dict[int, Doubt] = {}  # others' doubts, by the row of the member
        self.to_ask: dict[int, None] = {}  # suspects that this peer has yet to call
        self._closed: set[int] = set()  # suspects whose hosts have refused that call
        self._context = context
        self._tuning = context.config.tuning
        self._members = members
        self._to_pass: Recent[int, Doubt] = Recent(limits.MAX_DOUBTS)
        self._offered: set[int] = set()  # the rows of those that have been put to some witness
        self._passing: dict[int, list[Doubt]] = {}  # by the witness, while the exchange with it lasts
        self._since: dict[int, int] = {}  # of each member that is not alive: the tick of its last change
        self._presumed: set[int] = set()  # dead in this peer's eyes alone
        self._failing_share = 0.0  # of exchanges
        self._mistaken_share = 0.0  # of exchanges: those that failed although the member was there
        self._heard_at = context.now
        self._out_of_touch_s = self._tuning.out_of_touch_ticks * context.config.interval_s
        self._unanswered = 0  # failed exchanges since then

    @property
    def isolated(self) -> bool:
        silent = self._heard_at < self._context.ago(self._tuning.isolated_ticks)
        return silent and self._unanswered >= self._tuning.cut_failures

    @property
    def cut_off(self) -> bool:
        """Whether so much fails that the fault is more likely this peer's than the dead members'."""
        return self.isolated or self._failing_share > 0.5

    @property
    def doubting(self) -> bool:
        """A member, or its own network. Only further exchanges can end either doubt."""
        return bool(self._to_pass) or self._failing_share + self._mistaken_share > self._tuning.share_gain / 3

    @property
    def has_new_doubt(self) -> bool:
        return any(row not in self._offered for row in self._to_pass)

    def lately_doubted(self) -> list[int]:
        oldest = self._context.tick - self._tuning.hold_ticks
        return [
            row for row, since in self._since.items() if since > oldest and self._members.state[row] != LEFT
        ]

    def tick(self) -> None:
        members, tuning = self._members, self._tuning
        suspect_ticks = tuning.suspect_ticks(members.live, self._failing_share)
        for row, since in list(self._since.items()):
            wait_ticks = tuning.closed_ticks if row in self._closed else suspect_ticks
            if members.state[row] == SUSPECT and self._context.tick > since + wait_ticks:
                self._declare(row, DEAD)
            elif self._context.tick > since + tuning.tombstone_ticks:
                members.forget(row)

    def keep_in_touch(self) -> None:
        """After a long freeze or isolation, this peer could bring back members that all have forgotten."""
        members = self._members
        if self._context.now > self._heard_at + self._out_of_touch_s and len(members.by_id[0]) > 1:
            for row in members.by_id[0].tolist():
                if row != SELF:
                    if members.state[row] != LEFT:
                        members.put(row, members.cards[row], news=False, state=DEAD)
                    members.forget(row)
            self._context.emit(OutOfTouch())

    def resume(self, saved_at: float) -> None:
        self._heard_at = saved_at

    def card_changed(self, row: int) -> None:
        """A card has changed or is gone: its timer starts afresh, and doubts about the old one are void."""
        self._since.pop(row, None)
        self.to_ask.pop(row, None)
        if self._members.state.item(row) == SUSPECT and self._members.callable[row]:
            self.to_ask[row] = None
        if row != SELF and ALIVE < self._members.state.item(row) <= LEFT:
            self._since[row] = self._context.tick
        self._clear(row)

    def heard(self, row: int | None) -> None:
        """A message has come from a member, whose row it is if its card is known."""
        self._heard_at, self._unanswered = self._context.now, 0
        while self._presumed:
            if self._members.state[presumed := self._presumed.pop()] == DEAD:
                self._members.put(presumed, self._members.cards[presumed], news=False)
        if row is not None:
            self._clear(row)

    def reached(self, row: int, failures: int) -> None:
        """An exchange that this peer began has worked, after so many that failed."""
        for doubt in self._passing.pop(row, ()):
            self._to_pass.pop(self._members.row_of.get(doubt.id, SELF), None)
        self._mistaken_share += self._tuning.share_gain * ((failures > 0) - self._mistaken_share)
        self._failing_share *= 1 - self._tuning.share_gain

    def failed(self, row: int | None, failures: int, witnesses: int, cuts: int) -> None:
        """The so-manyth exchange in a row has failed. This peer reaches `witnesses`, and not `cuts`."""
        members, tuning = self._members, self._tuning
        self._unanswered += 1
        if row is None or not members.callable[row]:
            return
        self._passing.pop(row, None)
        doubt = self.to_check.pop(row, None)
        asked = members.state[row] == SUSPECT  # every peer calls a suspect, so that says nothing of this one
        # A doubt can get lost, and a member behind a cut can die: a lasting failure raises it again.
        if members.state[row] == ALIVE and (doubt or failures % tuning.cut_failures == 1):
            needed = tuning.observers_needed(max(self._mistaken_share, cuts / members.live))
            self._observe(row, doubt, needed, witnesses)
        if failures == 1 and not asked:
            self._failing_share += tuning.share_gain * (1 - self._failing_share)
        if failures >= tuning.cut_failures and self.isolated:
            # A verdict with no witness to be had. It is told to nobody, and ends with the isolation.
            members.put(row, members.cards[row], news=False, state=DEAD)
            self._presumed.add(row)

    def found_closed(self, row: int) -> None:
        if self._members.state[row] == SUSPECT:
            self._closed.add(row)

    def suspect(self, row: int) -> None:
        if self._members.state[row] == ALIVE:
            self._declare(row, SUSPECT)

    def asked(self, doubts: list[Doubt]) -> None:
        members = self._members
        for doubt in doubts:
            row = members.row_of.get(doubt.id, SELF)
            current = members.cards[row].incarnation <= doubt.incarnation and members.state[row] == ALIVE
            if members.callable[row] and current and len(self.to_check) < limits.MAX_DOUBTS:
                self.to_check[row] = doubt

    def doubts_for(self, row: int) -> list[Doubt]:
        """The doubts that this member could be a further witness to."""
        if not self._to_pass:
            return []
        witness = self._members.ids.item(row)
        self._passing[row] = [d for d in self._to_pass.values() if witness not in (d.id, *d.observers)]
        self._offered = set(self._to_pass)
        return self._passing[row]

    def problems(self) -> list[str]:
        dead, live = np.count_nonzero(self._members.state == DEAD), self._members.live
        if self.isolated:
            return [
                "this peer is isolated: no other member answers, so it cannot tell how they are; "
                "check this host's network and firewall, and that the others run"
            ]
        if dead > live:
            return [
                "most members are dead in this peer's eyes, so it may be the one that is cut off; "
                "`dmfpeer peers` names them"
            ]
        return []

    def _observe(self, row: int, doubt: Doubt | None, needed: int, witnesses: int) -> None:
        members = self._members
        observers = list({members.ids.item(SELF), *(doubt.observers if doubt else ())})
        needed = min(max(needed, doubt.needed if doubt else 0), self._tuning.most_observers)
        if len(observers) >= max(min(needed, 1 + witnesses), 2):
            self.suspect(row)
            return
        self._offered.discard(row)
        self._to_pass[row] = Doubt(members.ids.item(row), members.cards[row].incarnation, needed, observers)

    def _declare(self, row: int, state: int) -> None:
        self._members.put(row, msgspec.structs.replace(self._members.cards[row], state=state), news=True)

    def _clear(self, row: int) -> None:
        self._closed.discard(row)
        self.to_check.pop(row, None)
        self._to_pass.pop(row, None)
