"""Which member to probe next.

A probe serves both ends, so a new neighbor is one that has not measured this peer. Most are drawn at
random, favoring the pairs whose predictions are least sure; a few are chosen to find the true nearest peer.
Between new ones, the neighbors are probed again in turn.
"""

from collections import deque

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import NEVER, SELF, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.near import NearSearch
from dmfpeer.core.paths.siblings import SiblingSearch
from dmfpeer.core.paths.table import OUTGOING, Paths
from dmfpeer.core.paths.unsure import UnsurePairs
from dmfpeer.core.records.layout import NEAR_REPORTS
from dmfpeer.core.records.table import Records
from dmfpeer.model.update import Fit


class Neighbors:
    def __init__(self, context: Context, members: Members, records: Records, paths: Paths) -> None:
        self.rows: Rows = np.empty(0, np.intp)
        self._context, self._tuning, self._places = context, context.config.tuning, context.config.neighbors
        self._members, self._records, self._paths = members, records, paths
        self._near = NearSearch(context, members, records, paths)
        self._siblings = SiblingSearch(context, members, records, paths)
        self._unsure = UnsurePairs(context, members, records)
        self._again: deque[int] = deque(maxlen=limits.MAX_WAITING_PROBES)
        self._newcomers: deque[int] = deque(maxlen=limits.MAX_WAITING_PROBES)
        self._paced, self._paces, self._paced_until = self.rows, np.empty(0), 0
        self._adopted = self._choices = 0
        self._near_due = self._sweep_until = 0  # ticks
        self._guided_due = self._rotation_due = 0.0  # places earned
        # Places given up because probes get lost where exchanges do not. Only rotation refills them, or a
        # host that cannot ping would work through the whole cluster.
        self._forfeited = 0

    def adopt(self, row: int) -> int:
        self._adopted += row not in self.rows
        self._give_place(row)
        return row

    def _give_place(self, row: int) -> None:
        if row not in self.rows:
            if len(self.rows) >= self._places:
                by_rtt = self.rows[self._paths.rtt_ms[self.rows, OUTGOING].argsort()].tolist()
                kept = min(self._tuning.kept_nearest, len(by_rtt) // 2)
                self.release(self._context.rng.choice(by_rtt[kept:]))
            self.rows = np.append(self.rows, row)
            self._forfeited = min(self._forfeited, self._places - len(self.rows))

    def release(self, row: int) -> None:
        self.rows = self.rows[self.rows != row]

    def welcome(self, row: int) -> None:
        """A newcomer gets its fair share of the places at once, so that it learns from their probes."""
        if len(self.rows) and self._context.rng.random() * self._members.live < self._places:
            self._newcomers.append(row)

    def probe_again(self, row: int) -> None:
        self._again.append(row)

    def lost_probe(self, row: int) -> None:
        given_up = self._paths[row].lost_probes >= self._tuning.cut_failures - 1
        if given_up and row in self.rows and len(self.rows) > self._places / 2:
            self.release(row)
            self._forfeited += 1

    def sweep(self, cut: bool) -> None:
        """Many new cuts mean a firewall. Until they stop coming, every member is tried."""
        if cut:
            self._sweep_until = self._context.tick + self._tuning.sweep_ticks

    def choose(self, fit: Fit | None) -> int | None:
        row = self._pressing()
        if row is None and len(self.rows) < self._members.live - 1:
            row = self._other_than_in_turn(fit)
        while row is None and len(self.rows):
            row = self._next_in_turn()
            if not self._usable(row):
                self.release(row)
                row = None
        return row

    def _other_than_in_turn(self, fit: Fit | None) -> int | None:
        tick = self._context.tick
        row = self._sibling() if tick % 2 else None
        if row is None and self._wants_new():
            row = self._new(fit)
        elif row is None and tick >= self._near_due and self._is_full():
            row = self._search_on()
        elif row is None and self._paths.volatility > self._tuning.stale_drift and tick % 2:
            row = self._outdated()
        if row is None and tick % 4:
            row = self._sibling()
        if row is None and tick % 4 == 1:
            row = self._overdue_nearby()
        return row

    def _usable(self, row: int) -> bool:
        return bool(self._members.callable[row]) and not self._paths.cut[row]

    def _longest_unprobed(self, rows: Rows) -> int:
        return int(rows[self._paths.probed_at[rows].argmin()])

    def _next_in_turn(self) -> int:
        """One of few neighbors in its site comes round sooner, so that a fault there is seen as soon."""
        if self._paced is not self.rows or self._context.tick >= self._paced_until:
            labels = self._records.sites.take(self.rows, axis=0)
            _, site, neighbors = np.unique(labels, return_inverse=True, return_counts=True)
            crowd = (np.log(neighbors)[site.reshape(labels.shape)] * (labels > 0)).sum(axis=1)
            depths = np.count_nonzero(labels, axis=1)
            # A host in no site stands for nobody else, so it keeps the usual pace.
            crowd = np.where(depths, crowd / np.maximum(depths, 1), crowd.sum() / max(depths.sum(), 1))
            self._paces = np.exp(-crowd).clip(self._tuning.slowest_pace)
            life_ticks = max(self._tuning.housekeeping_ticks, min(self._context.tick // 4, self._places))
            self._paced, self._paced_until = self.rows, self._context.tick + life_ticks
        waited_s = self._context.now - self._paths.probed_at[self.rows]
        return int(self.rows[(waited_s * self._paces).argmax()])

    def _pressing(self) -> int | None:
        members, paths = self._members, self._paths
        if paths.shift_suspected:
            for row in members.rows_of_short(self._records.reported[SELF, :NEAR_REPORTS]).tolist():
                if row >= 0 and self._usable(row):
                    return self.adopt(row)
        while self._again:
            row = self._again.popleft()
            if self._usable(row) and (row in self.rows or not paths[row].lost_probes):
                return row
        # One that is back from the dead waits for an exchange to work, or its probe would not be believed.
        for row in [row for row in reversed(self._newcomers) if not paths[row].outage]:
            self._newcomers.remove(row)
            if self._usable(row) and paths.probed_at[row] == NEVER:
                return self.adopt(row)
        sweeping = self._context.tick < self._sweep_until
        if sweeping and len(rows := np.flatnonzero(members.callable & ~paths.cut)):
            return self.adopt(self._longest_unprobed(np.roll(rows, self._context.rng.randrange(len(rows)))))
        return None

    def _sibling(self) -> int | None:
        """A few at each level become neighbors. The rest are probed once, and leave the places to others."""
        if (row := self._siblings.choose()) is not None:
            levels, _ = self._records.levels(np.append(self.rows, row))
            if np.count_nonzero(levels == levels[-1]) <= min(self._tuning.level_pairs, self._places / 8):
                self._give_place(row)  # uncounted: the vectors still need their full share of neighbors
        return row

    def _overdue_nearby(self) -> int | None:
        """One sample is not enough where a host's own jitter is as large as the RTT."""
        paths = self._paths
        nearby = self._records.in_own_sites() & (paths.measured_at > NEVER)
        nearby[self._members.rows_of_short(self._records.reported[SELF, :1]).clip(SELF)] = True
        rows = np.flatnonzero(nearby & self._members.callable & ~paths.cut)
        row = self._longest_unprobed(np.append(rows, self.rows)) if len(rows) else None
        return row if row in rows else None

    def _is_full(self) -> bool:
        return len(self.rows) + self._forfeited >= self._places

    def _wants_new(self) -> bool:
        places, tuning = self._places, self._tuning
        if len(self.rows) + self._forfeited < tuning.quick_share * places:
            return True
        self._rotation_due = min(self._rotation_due + places / tuning.tenure_ticks, 2)
        enough = min(tuning.enough_share * self._members.live, tuning.enough_per_neighbor * places)
        a_tick = (enough - tuning.quick_share * places) / tuning.guided_ticks
        self._guided_due += max(a_tick, 1 / tuning.slowest_ticks)
        if self._guided_due < 1:
            return False
        self._guided_due %= 1
        if not self._is_full():
            return True
        if self._rotation_due < 1 and self._adopted >= enough:
            return False
        self._rotation_due -= 1
        return True

    def _search_on(self) -> int | None:
        """The search for the nearest peer outlasts the free places. It borrows them from the rotation."""
        row, tick = self._near.choose(self._candidates()[1]), self._context.tick
        if row is None:
            self._near_due = tick + min(tick // 3, self._tuning.near_retry_ticks)
            return None
        self._near_due = tick + 2
        self._rotation_due -= 1
        return self.adopt(row)

    def _outdated(self) -> int | None:
        """A former neighbor whose remembered RTT is out of date, because other paths have changed since."""
        paths, former = self._paths, self._candidates()[0]
        former = former[paths.measured_at[former] > NEVER]
        return self._if_overdue(former[paths.drift(former) > self._tuning.stale_drift])

    def _if_overdue(self, rows: Rows) -> int | None:
        """Adopt the one of these that has gone unprobed longest, unless a neighbor has waited longer."""
        row = self._longest_unprobed(np.append(rows, self.rows)) if len(rows) else None
        return None if row is None or row in self.rows else self.adopt(row)

    def _candidates(self) -> tuple[Rows, Rows]:
        """The members that could become neighbors, and those of them that neither end has probed."""
        paths = self._paths
        free = self._members.callable & ~paths.cut
        free[self.rows] = False
        if self._context.config.directed:
            uncovered = np.isnan(paths.rtt_ms[:, OUTGOING])
        else:
            uncovered = paths.probed_at < self._context.ago(self._tuning.memory_ticks)
        return np.flatnonzero(free), np.flatnonzero(free & uncovered)

    def _new(self, fit: Fit | None) -> int | None:
        tick, (spare, candidates) = self._context.tick, self._candidates()
        if not len(candidates):
            return self._if_overdue(spare)  # every pair is covered: a spare place helps to keep them fresh
        self._choices += 1
        guided = len(self.rows) >= self._tuning.quick_share * self._places
        if tick >= self._near_due and (guided or self._choices % self._tuning.near_every == 0):
            if (near := self._near.choose(candidates)) is not None:
                return self.adopt(near)
            self._near_due = tick + min(tick // 8, self._tuning.near_retry_ticks)
        outside = candidates[~self._records.in_own_sites()[candidates]]
        return self.adopt(self._unsure.choose(fit, outside if len(outside) else candidates))
