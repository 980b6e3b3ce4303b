"""Telling a dead member from a cut path.

A failed exchange is only a doubt. It is passed to another peer, which tries for itself; any success ends
it, and enough failures make the member a suspect. Meanwhile the first peer tries again, and if nothing
gets through to a member that stays alive, the pair is cut.
"""

from collections import deque
from collections.abc import Container

from dmfpeer.core.cards import ALIVE
from dmfpeer.core.directory import SELF, Directory
from dmfpeer.core.membership import Membership
from dmfpeer.core.wire import Doubt

# Failed exchanges in a row, with no probe answered, that make a pair cut.
CUT_FAILURES = 4
DOUBT_EVERY_FAILURES = 5
# Observers needed for a suspicion. A peer that fails often is a poor witness, and asks for up to the most.
FEWEST_OBSERVERS, MOST_OBSERVERS, OBSERVERS_PER_LOSS = 2, 10, 30
# Weight of one exchange in the running share of failures.
LOSS_GAIN = 0.1
DOUBTS_PER_MESSAGE = 4
MAX_DOUBTS = 16
CUT_RETRY_TICKS = 5
# Failures in a row with no success at all, after which this peer knows that it has no witness.
ISOLATED_FAILURES = 8


class Watch:
    def __init__(self, membership: Membership) -> None:
        self.cut: dict[int, None] = {}  # rows, in the order of their next retry
        self.cut_changes = 0
        self.loss = 0.0
        self._membership = membership
        self._directory: Directory = membership.directory
        self._failures: dict[int, int] = {}
        self._silent: set[int] = set()  # the last probe went unanswered
        self._to_check: dict[int, Doubt] = {}
        self._to_pass: dict[int, Doubt] = {}
        self._passing: dict[int, list[Doubt]] = {}  # by the witness of an unfinished exchange
        self._retries: deque[int] = deque()
        self._cut_retry_in = 0
        self._failures_in_a_row = 0
        membership.on_depart.append(self.forget)
        membership.on_move.append(self.forget)

    def forget(self, row: int) -> None:
        self._silent.discard(row)
        self._failures.pop(row, None)
        self._to_check.pop(row, None)
        self._to_pass.pop(row, None)
        if row in self.cut:
            self._mend(row)

    def probed(self, row: int, answered: bool) -> None:
        """A reply shows that the path works, but not that the daemon does."""
        if answered:
            self._silent.discard(row)
        else:
            self._silent.add(row)

    def heard(self, row: int, *, called: bool) -> None:
        """An exchange with the member worked. `called` is whether this peer began it."""
        for doubt in self._passing.pop(row, ()) if called else ():
            self._to_pass.pop(self._directory.row_of.get(doubt.id, SELF), None)
        self.forget(row)
        self._failures_in_a_row = 0
        self._membership.end_isolation()
        if called:
            self.loss *= 1 - LOSS_GAIN

    def failed(self, row: int) -> None:
        self._passing.pop(row, None)
        if not self._directory.callable[row]:
            return
        failures = self._failures[row] = self._failures.get(row, 0) + 1
        self._failures_in_a_row += 1
        doubt = self._to_check.pop(row, None)
        # A doubt can get lost, and a member behind a cut can die: a lasting failure raises it again.
        if doubt or failures % DOUBT_EVERY_FAILURES == 1:
            self._observe(row, doubt)
        if failures == 1:
            self.loss += LOSS_GAIN * (1 - self.loss)
        if failures < CUT_FAILURES:
            if row in self._silent or not doubt:
                self._retries.append(row)
        elif row in self._silent and row not in self.cut:
            self.cut[row] = None
            self.cut_changes += 1
        if failures >= CUT_FAILURES and self._failures_in_a_row >= ISOLATED_FAILURES:
            self._membership.presume_dead(row)

    def asked(self, doubts: list[Doubt]) -> None:
        directory = self._directory
        for doubt in doubts:
            row = directory.row_of.get(doubt.id, SELF)
            current = directory.cards[row].incarnation <= doubt.incarnation and directory.state[row] == ALIVE
            if directory.callable[row] and current and len(self._to_check) < MAX_DOUBTS:
                self._to_check[row] = doubt

    def doubts_for(self, row: int) -> list[Doubt]:
        """The doubts that this member could be a further witness to."""
        if not self._to_pass:
            return []
        witness = self._directory.ids.item(row)
        fresh = [d for d in self._to_pass.values() if witness != d.id and witness not in d.observers]
        self._passing[row] = fresh[-DOUBTS_PER_MESSAGE:]
        return self._passing[row]

    def due(self, most: int, busy: Container[int]) -> list[int]:
        """Members to try this tick: others' doubts first, then this peer's own failures, then a cut."""
        rows = [row for row in self._to_check if row not in busy][:most]
        while self._retries and len(rows) < most:
            row = self._retries.popleft()
            if row in self._failures and row not in busy and row not in rows:
                rows.append(row)
        self._cut_retry_in -= 1
        if self.cut and self._cut_retry_in <= 0 and len(rows) < most:
            self._cut_retry_in = CUT_RETRY_TICKS
            row = next(iter(self.cut))
            self.cut[row] = self.cut.pop(row)
            if row not in busy and row not in rows:
                rows.append(row)
        return rows

    def _observe(self, row: int, doubt: Doubt | None) -> None:
        directory = self._directory
        if directory.state[row] != ALIVE:
            return
        unreliability = max(self.loss, len(self.cut) / self._membership.live)
        needed = min(FEWEST_OBSERVERS + int(OBSERVERS_PER_LOSS * unreliability), MOST_OBSERVERS)
        observers = [directory.ids.item(SELF)]
        if doubt:
            needed = min(max(needed, doubt.needed), MOST_OBSERVERS)
            observers = list({*observers, *doubt.observers})
        # Witnesses are the members that this peer can reach.
        reachable = self._membership.live - len(self._failures) - len(self._membership.outward_only)
        if len(observers) >= max(FEWEST_OBSERVERS, min(needed, reachable)):
            self._membership.suspect(row)
            return
        self._to_pass[row] = Doubt(
            directory.ids.item(row), directory.cards[row].incarnation, needed, observers
        )
        if len(self._to_pass) > MAX_DOUBTS:
            del self._to_pass[next(iter(self._to_pass))]

    def _mend(self, row: int) -> None:
        del self.cut[row]
        self.cut_changes += 1
        self._cut_retry_in = 0  # cuts tend to heal together
