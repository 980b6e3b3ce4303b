"""Which member to probe next.

A probe serves both ends, so a new neighbor is one that has not measured this peer. Most are drawn at
random, favoring members whose vectors are least certain; a few are chosen to find the true nearest peer.
Between new ones, the neighbor with the oldest measurement is probed again.
"""

import random
from collections import deque

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core import records
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import NEVER, SELF, Rows
from dmfpeer.core.membership import Membership
from dmfpeer.core.samples import OUTGOING, Samples
from dmfpeer.core.watch import Watch
from dmfpeer.model.loss import residual_unit
from dmfpeer.model.update import T

# This share of the places fills at once. The rest wait for vectors that can guide the choice.
QUICK_SHARE = T("QUICK", 0.75)
GUIDED_EVERY_TICKS = int(T("GUIDE", 4))
# Once half of the members are measured, or this many times the neighbors, new pairs teach little,
# and a place changes hands only once in so many ticks.
ENOUGH_PER_NEIGHBOR = 3
TENURE_TICKS = T("TENURE", 4000)
# Every so-manyth new neighbor may be a candidate for the nearest peer.
NEAR_EVERY = int(T("NEAREV", 4))
# The nearest few neighbors keep their places.
KEPT_NEAREST = 4
# Probes in a row that go unanswered before a neighbor loses its place, and ticks until it may have another.
MAX_TIMEOUTS = 3
SHUN_TICKS = 1200


class Neighbors:
    def __init__(
        self, config: PeerConfig, membership: Membership, samples: Samples, watch: Watch, rng: random.Random
    ) -> None:
        self.timeouts: dict[int, int] = {}  # each neighbor's row -> probes unanswered in a row
        self._config = config
        self._membership = membership
        self._directory = membership.directory
        self._samples = samples
        self._watch = watch
        self._rng = rng
        self._rows: Rows | None = None
        self._urgent: deque[int] = deque(maxlen=16)
        self._newcomers: deque[int] = deque(maxlen=16)
        self._ticks = 0
        self._choices = 0
        self._rotation_due = 0.0
        membership.on_arrive.append(self.welcome)
        membership.on_depart.append(self.release)

    def rows(self) -> Rows:
        if self._rows is None:
            self._rows = np.fromiter(self.timeouts, np.intp)
        return self._rows

    def adopt(self, row: int) -> int:
        if row not in self.timeouts:
            if len(self.timeouts) >= self._config.neighbors:
                rows = self.rows()
                by_rtt = rows[self._directory.rtt_ms[rows, OUTGOING].argsort()].tolist()
                self.release(self._rng.choice(by_rtt[min(KEPT_NEAREST, len(by_rtt) // 2) :]))
            self.timeouts[row] = 0
            self._rows = None
        return row

    def release(self, row: int) -> None:
        if self.timeouts.pop(row, None) is not None:
            self._rows = None

    def probed(self, row: int, *, answered: bool, again: bool) -> None:
        if row not in self.timeouts:
            return
        self.timeouts[row] = 0 if answered else self.timeouts[row] + 1
        if self.timeouts[row] >= MAX_TIMEOUTS:
            self.release(row)
        elif again:
            self._urgent.append(row)

    def choose(self, now: float) -> int | None:
        self._ticks += 1
        directory = self._directory
        row = self._pressing(now)
        if row is None and self._wants_new():
            row = self._new(now)
        while row is None and self.timeouts:
            rows = self.rows()
            row = rows.item(directory.tried_at[rows].argmin())
            if not self._usable(row):
                self.release(row)
                row = None
        if row is not None:
            directory.tried_at[row] = now
        return row

    def _usable(self, row: int) -> bool:
        return self._directory.callable.item(row) and row not in self._watch.cut

    def welcome(self, row: int) -> None:
        """A newcomer gets its fair share of the places at once, so that it learns from their probes."""
        self._directory.tried_at[row] = NEVER
        if self.timeouts and self._rng.random() * self._membership.live < self._config.neighbors:
            self._newcomers.append(row)

    def _pressing(self, now: float) -> int | None:
        directory = self._directory
        if self._samples.suspects_shift and self._ticks % 2:
            nearest = directory.find_short(directory.records["peers"][SELF, :1])
            if len(nearest) and self._usable(nearest.item()):
                return self.adopt(nearest.item())
        while self._urgent:
            row = self._urgent.popleft()
            if row in self.timeouts and self._usable(row):
                return row
        while self._newcomers:
            row = self._newcomers.pop()
            if self._usable(row) and directory.tried_at[row] == NEVER:
                return self.adopt(row)
        return None

    def _wants_new(self) -> bool:
        places = self._config.neighbors
        if len(self.timeouts) < QUICK_SHARE * places:
            return True
        self._rotation_due = min(self._rotation_due + places / TENURE_TICKS, 2)
        if self._ticks % GUIDED_EVERY_TICKS:
            return False
        enough = min(self._membership.live / 2, ENOUGH_PER_NEIGHBOR * places)
        if len(self.timeouts) < places or len(self._samples.filters) < enough:
            return True
        if self._rotation_due < 1:
            return False
        self._rotation_due -= 1
        return True

    def _new(self, now: float) -> int | None:
        directory = self._directory
        free = directory.callable.copy()
        free[self.rows()] = False
        if self._watch.cut:
            free[list(self._watch.cut)] = False
        if self._config.directed:
            open_ = free & np.isnan(directory.rtt_ms[:, OUTGOING])
        else:
            open_ = free & (directory.tried_at < now - SHUN_TICKS * self._config.interval_s)
        candidates = np.flatnonzero(open_)
        if not len(candidates):
            # Every pair is covered. A spare place shares the work of keeping them fresh.
            spare = np.flatnonzero(free)
            if not len(spare) or len(self.timeouts) >= self._config.neighbors:
                return None
            row = spare.item(directory.tried_at[spare].argmin())
            oldest = directory.tried_at[self.rows()].min(initial=np.inf)
            return self.adopt(row) if directory.tried_at[row] <= oldest else None
        self._choices += 1
        guided = len(self.timeouts) >= QUICK_SHARE * self._config.neighbors
        row = self._near(open_) if self._choices % NEAR_EVERY == 0 or (guided and T("GNEAR", 1)) else None
        return self.adopt(self._uncertain(candidates) if row is None else row)

    def _uncertain(self, candidates: Rows) -> int:
        """The least certain of a few random candidates."""
        drawn = [candidates.item(self._rng.randrange(len(candidates))) for _ in range(int(T("DRAW", 2)))]
        return max(drawn, key=lambda row: self._directory.traits.item(row, records.DEVIATION))

    def _near(self, open_: NDArray[np.bool_]) -> int | None:
        """The member most likely to be nearer than any measured so far, if one has a fair chance."""
        directory = self._directory
        typical_ms, _, _, width, nearest_ms = directory.traits[SELF].tolist()
        if not nearest_ms:
            return None
        peers = directory.records["peers"]
        friends = directory.find_short(peers[SELF, : int(T("FR", 3))])
        theirs = directory.find_short(peers[friends, : int(T("FR2", 4))].ravel())
        root = directory.vectors @ directory.mirror(SELF)
        reach = residual_unit(nearest_ms, typical_ms) * np.sqrt(width * directory.traits[:, records.WIDTH])
        hope = root - T("HOPE", 1) * reach
        hope[theirs] -= T("HOPE2", 1) * reach[theirs]
        hope[~open_ | (reach == 0)] = np.inf
        row = int(hope.argmin())
        if hope[row] < nearest_ms**0.5:
            return row
        if not width:
            theirs = theirs[open_[theirs]]
            return theirs.item(0) if len(theirs) else None
        return None
