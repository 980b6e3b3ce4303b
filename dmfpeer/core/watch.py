"""Telling a dead member from a cut path, and both from this peer's own isolation.

A failed exchange is only a doubt. It is passed to another peer, which tries for itself; any success ends
it, and enough failures make the member a suspect. Meanwhile the first peer tries again, and if nothing
gets through either way to a member that stays alive, the pair is cut.
"""

import math
from collections.abc import Container
from dataclasses import dataclass

from dmfpeer.core.cards import ALIVE, DEAD
from dmfpeer.core.directory import SELF, Directory
from dmfpeer.core.membership import Membership
from dmfpeer.core.wire import Doubt

# Failed exchanges in a row that make a pair cut; twice as many unless its last probe failed too.
CUT_FAILURES = 4
DOUBT_EVERY_FAILURES = 5
# Observers needed for a suspicion. A peer whose doubts often prove wrong asks for up to the most.
FEWEST_OBSERVERS, MOST_OBSERVERS, OBSERVERS_PER_LOSS = 2, 10, 30
# Weight of one exchange in the running shares of failures.
LOSS_GAIN = 0.1
DOUBTS_PER_MESSAGE = 4
MAX_DOUBTS = 16
CUT_RETRY_TICKS = 5
# Ticks in which exchanges fail and none succeeds, after which this peer knows that it has no witness.
ISOLATED_TICKS = 8


@dataclass(slots=True)
class Trouble:
    """A run of failed exchanges with one member."""

    since: float
    why: str = ""
    failures: int = 0
    called_at: float = -math.inf  # when the member last got through to this peer, during the run
    lives: bool = False  # it has shown life between two of the failures, so the fault is the path's

    @property
    def one_way(self) -> bool:
        return self.called_at >= self.since


class Watch:
    def __init__(self, membership: Membership) -> None:
        self.failing: dict[int, Trouble] = {}  # by row, the longest untried first
        self.cut: set[int] = set()
        self.cut_changes = 0
        self.loss = 0.0  # the share of exchanges that fail
        self._false_alarms = 0.0  # the share that fail although the member is there
        self._membership = membership
        self._directory: Directory = membership.directory
        self._silent: set[int] = set()  # the last probe went unanswered
        self._to_check: dict[int, Doubt] = {}
        self._to_pass: dict[int, Doubt] = {}
        self._passing: dict[int, list[Doubt]] = {}  # by the witness of an unfinished exchange
        self._cut_retry_in = 0
        self._quiet_ticks = 0
        self._failures_in_a_row = 0
        membership.on_depart.append(self._departed)
        membership.on_arrive.append(self._returned)
        membership.on_move.append(self.forget)
        self._directory.on_drop.append(self.forget)

    @property
    def isolated(self) -> bool:
        return self._quiet_ticks >= ISOLATED_TICKS and self._failures_in_a_row >= CUT_FAILURES

    @property
    def cut_off(self) -> bool:
        """Whether so much fails that the fault is more likely this peer's than the dead members'."""
        return self.isolated or self.loss > 0.5

    def forget(self, row: int) -> None:
        self.failing.pop(row, None)
        self._settle(row)

    def probed(self, row: int, answered: bool) -> None:
        """A reply shows that the path works, but not that the daemon does."""
        if answered:
            self._silent.discard(row)
        else:
            self._silent.add(row)

    def heard(self, row: int, now: float) -> None:
        """The member got through to this peer, or answered at another address than its own."""
        if trouble := self.failing.get(row):
            trouble.called_at = now
        self._settle(row)
        self._quiet_ticks = self._failures_in_a_row = 0
        self._membership.end_isolation()

    def reached(self, row: int, now: float) -> None:
        """An exchange with the member at its own address worked."""
        for doubt in self._passing.pop(row, ()):
            self._to_pass.pop(self._directory.row_of.get(doubt.id, SELF), None)
        self._false_alarms += LOSS_GAIN * ((self.failing.pop(row, None) is not None) - self._false_alarms)
        self.loss *= 1 - LOSS_GAIN
        self.heard(row, now)

    def failed(self, row: int | None, why: str, began_at: float, now: float) -> None:
        """`row` is None for a forgotten member."""
        directory = self._directory
        self._failures_in_a_row += 1
        if row is None or directory.cards[row].outward_only or directory.state[row] > DEAD:
            return
        self._passing.pop(row, None)
        trouble = self.failing[row] = self.failing.pop(row, Trouble(now))
        trouble.failures += 1
        trouble.why = why
        alive_at = max(trouble.called_at, directory.published_at.item(row))
        trouble.lives |= trouble.since < alive_at < began_at and trouble.failures >= CUT_FAILURES
        if not directory.callable[row]:
            return
        doubt = self._to_check.pop(row, None)
        # A doubt can get lost, and a member behind a cut can die: a lasting failure raises it again.
        if doubt or trouble.failures % DOUBT_EVERY_FAILURES == 1:
            self._observe(row, doubt)
        if trouble.failures == 1:
            self.loss += LOSS_GAIN * (1 - self.loss)
        if self._given_up(row) and not trouble.one_way and row not in self.cut:
            self.cut.add(row)
            self.cut_changes += 1
        if trouble.failures >= CUT_FAILURES and self.isolated:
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

    def due(self, most: int, busy: Container[int], idle: bool) -> list[int]:
        """Members to try this tick: others' doubts first, then this peer's own failures, then a cut."""
        self._quiet_ticks += 1
        self._cut_retry_in -= 1
        if not (self._to_check or self.failing):
            return []
        failing = [row for row in self.failing if self._directory.callable[row] and row not in busy]
        rows = [row for row in self._to_check if row not in busy]
        rows = list(dict.fromkeys(rows + [row for row in failing if not self._given_up(row)]))[:most]
        lasting = [row for row in failing if row not in rows]
        if lasting and len(rows) < most and (idle or self._cut_retry_in <= 0):
            self._cut_retry_in = CUT_RETRY_TICKS
            rows.append(lasting[0])
        return rows

    def problems(self) -> list[str]:
        directory = self._directory
        if self.isolated:
            return [
                "this peer is isolated: no other member answers, so its answers about them are aging; "
                "check this host's network and firewall, and that the others run"
            ]
        found = []
        if (dead := int((directory.state == DEAD).sum())) > self._membership.live:
            found.append(
                "most members are dead in this peer's eyes, so it may be the one that is cut off"
                f" ({dead} of {dead + self._membership.live}); check the network between them"
            )
        blocked = [
            row for row, t in self.failing.items() if t.lives and not directory.cards[row].outward_only
        ]
        if blocked:
            card, why = directory.cards[min(blocked)], self.failing[min(blocked)].why
            found.append(
                f"some running members cannot be reached at their addresses, such as {card.name!r} at "
                f"{card.address} ({why}); open TCP and UDP port {card.port} both ways, or set --advertise "
                "there to an address that every member can reach"
            )
        return found

    def _given_up(self, row: int) -> bool:
        return self.failing[row].failures >= CUT_FAILURES * (1 if row in self._silent else 2)

    def _observe(self, row: int, doubt: Doubt | None) -> None:
        directory = self._directory
        if directory.state[row] != ALIVE:
            return
        unreliability = max(self._false_alarms, len(self.cut) / self._membership.live)
        needed = min(FEWEST_OBSERVERS + int(OBSERVERS_PER_LOSS * unreliability), MOST_OBSERVERS)
        observers = [directory.ids.item(SELF)]
        if doubt:
            needed = min(max(needed, doubt.needed), MOST_OBSERVERS)
            observers = list({*observers, *doubt.observers})
        # Witnesses are the members that this peer can reach.
        reachable = 1 + int(directory.callable.sum() - directory.callable[list(self.failing)].sum())
        if len(observers) >= max(FEWEST_OBSERVERS, min(needed, reachable)):
            self._membership.suspect(row)
            return
        self._to_pass[row] = Doubt(
            directory.ids.item(row), directory.cards[row].incarnation, needed, observers
        )
        if len(self._to_pass) > MAX_DOUBTS:
            del self._to_pass[next(iter(self._to_pass))]

    def _settle(self, row: int) -> None:
        """The member is known to be there, or to be gone: there is nothing left to find out."""
        self._silent.discard(row)
        self._to_check.pop(row, None)
        self._to_pass.pop(row, None)
        if row in self.cut:
            self.cut.remove(row)
            self.cut_changes += 1
            self._cut_retry_in = 0  # cuts tend to heal together

    def _departed(self, row: int) -> None:
        if self._directory.state[row] == DEAD:
            self._settle(row)
        else:
            self.forget(row)

    def _returned(self, row: int) -> None:
        """It is tried again at once. If that fails too, it is no crash that kept it away."""
        if trouble := self.failing.get(row):
            trouble.failures = min(trouble.failures, CUT_FAILURES - 1)
