"""Which member to probe next.

A probe serves both ends, so a new neighbor is one that has not measured this peer. Most are drawn at
random, favoring the pairs whose predictions are least sure; a few are chosen to find the true nearest peer.
Between new ones, the neighbor with the oldest measurement is probed again.
"""

import random
from collections import deque

import numpy as np

from dmfpeer.core import records
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import NEVER, SELF, Rows
from dmfpeer.core.links import NEAR_LINKS
from dmfpeer.core.membership import Membership
from dmfpeer.core.near import NEAR_RETRY_TICKS, NearSearch, thinned
from dmfpeer.core.samples import MEMORY_TICKS, OUTGOING, Samples
from dmfpeer.core.watch import Watch
from dmfpeer.model.credibility import LOST_SPREAD, credibility
from dmfpeer.model.doubt import pair_doubt
from dmfpeer.model.quantile import quantile
from dmfpeer.model.update import Fit, root_variance
from dmfpeer.model.vectors import unbounded_rtt

# This share of the places fills at once. The rest wait for vectors that can guide the choice.
QUICK_SHARE = 0.5
# The guided choices are spread over this many ticks, so that each learns from the last, but are no rarer than
# one in SLOWEST_TICKS.
GUIDED_TICKS, SLOWEST_TICKS = 230, 6
# A place changes hands once in TENURE_TICKS. A young peer makes its first changes early, until it has had
# this share of the members as neighbors, or this many for each place.
ENOUGH_SHARE, ENOUGH_PER_NEIGHBOR = 0.28, 1.6
TENURE_TICKS = 4200
# While the places fill at once, every so-manyth new neighbor may be a candidate for the nearest peer.
NEAR_EVERY = 5
# Ticks between such candidates once the places are full.
SEARCH_ON_TICKS = 2
# Members among which doubtful pairs are drawn, and how many pairs.
MAX_DRAWN_FROM, DRAWN_AT_ONCE = 256, 8
# A member's chance to be drawn is a power of the doubt about the pair, as a bounded multiple of the usual.
# It grows if its intervals are over ERRATIC_WIDTHS times the usual, since only measuring helps there.
DOUBT_POWER, MIN_DOUBT, MAX_DOUBT, ERRATIC_WIDTHS = 2, 0.2, 20, 3.5
# Members whose vectors explain nothing are measured by all, unless they are over this share and would take
# too many probes.
MEASURED_LOST_SHARE = 0.04
# No member is drawn more than about this many times as often as the mean, since it must answer the probes.
MAX_CHANCE = 10
# A remembered RTT is measured again once it is expected to be off by this mean square share.
STALE_DRIFT = 0.004
# With more cuts than this, each further one starts or prolongs a sweep of all members.
SWEEP_CUTS, SWEEP_TICKS = 8, 30
# The nearest few neighbors keep their places.
KEPT_NEAREST = 4
# Probes in a row that go unanswered before a neighbor loses its place.
MAX_TIMEOUTS = 3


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
        self._adopted = 0
        self._near = NearSearch(membership.directory, rng)
        self._near_due = 0
        self._cuts = 0
        self._sweep_until = 0
        self._drawn: list[int] = []
        self._drawn_for: Fit | None = None
        self._guided_due = 0.0
        self._rotation_due = 0.0
        # Places given up because probes get lost where exchanges do not. Only rotation refills them, or a
        # host that cannot ping would work through the whole cluster.
        self._forfeited = 0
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
            self._adopted += 1
            self._forfeited = min(self._forfeited, self._config.neighbors - len(self.timeouts))
            self._rows = None
        return row

    def release(self, row: int) -> None:
        if self.timeouts.pop(row, None) is not None:
            self._rows = None

    def welcome(self, row: int) -> None:
        """A newcomer gets its fair share of the places at once, so that it learns from their probes."""
        self._directory.tried_at[row] = NEVER
        if self.timeouts and self._rng.random() * self._membership.live < self._config.neighbors:
            self._newcomers.append(row)

    def probed(self, row: int, *, answered: bool, again: bool) -> None:
        if row not in self.timeouts:
            return
        self.timeouts[row] = 0 if answered else self.timeouts[row] + 1
        if self.timeouts[row] >= MAX_TIMEOUTS and len(self.timeouts) > self._config.neighbors / 2:
            self.release(row)
            self._forfeited += 1
        elif again:
            self._urgent.append(row)

    def choose(self, fit: Fit | None, now: float) -> int | None:
        self._ticks += 1
        self._near.tick()
        directory = self._directory
        row = self._pressing()
        if row is None:
            row = self._sweep()
        if row is None and self._wants_new():
            row = self._new(fit, now)
        elif row is None and self._ticks >= self._near_due and self._is_full():
            row = self._search_on(now)
        elif row is None and self._samples.unrest > STALE_DRIFT and self._ticks % 2:
            row = self._outdated(now)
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

    def _pressing(self) -> int | None:
        directory = self._directory
        if self._samples.wants_near_sample():
            for row in directory.find_short(directory.records["peers"][SELF, :NEAR_LINKS]).tolist():
                if self._usable(row):
                    return self.adopt(row)
        while self._urgent:
            row = self._urgent.popleft()
            if row in self.timeouts and self._usable(row):
                return row
        while self._newcomers:
            row = self._newcomers.pop()
            if self._usable(row) and directory.tried_at[row] == NEVER:
                return self.adopt(row)
        return None

    def _sweep(self) -> int | None:
        """Many new cuts mean a firewall. Until they stop coming, try every member, longest untried first."""
        directory, cut = self._directory, self._watch.cut
        if len(cut) > max(self._cuts, SWEEP_CUTS):
            self._sweep_until = self._ticks + SWEEP_TICKS
        self._cuts = len(cut)
        if self._ticks >= self._sweep_until:
            return None
        tried_at = np.where(directory.callable, directory.tried_at, np.inf)
        tried_at[list(cut)] = np.inf
        oldest = (tried_at == tried_at.min()).nonzero()[0]
        row: int = oldest.item(self._rng.randrange(len(oldest)))
        return self.adopt(row) if self._usable(row) else None

    def _is_full(self) -> bool:
        return len(self.timeouts) + self._forfeited >= self._config.neighbors

    def _wants_new(self) -> bool:
        places, taken = self._config.neighbors, len(self.timeouts) + self._forfeited
        if taken < QUICK_SHARE * places:
            return True
        self._rotation_due = min(self._rotation_due + places / TENURE_TICKS, 2)
        enough = min(ENOUGH_SHARE * self._membership.live, ENOUGH_PER_NEIGHBOR * places)
        self._guided_due += max((enough - QUICK_SHARE * places) / GUIDED_TICKS, 1 / SLOWEST_TICKS)
        if self._guided_due < 1:
            return False
        self._guided_due %= 1
        if not self._is_full():
            return True
        if self._rotation_due < 1 and self._adopted >= enough:
            return False
        self._rotation_due -= 1
        return True

    def _search_on(self, now: float) -> int | None:
        """The search for the nearest peer outlasts the free places. It borrows them from the rotation."""
        row = self._near.choose(self._candidates(now)[1])
        if row is None:
            self._near_due = self._ticks + min(self._ticks // 3, NEAR_RETRY_TICKS)
            return None
        self._near_due = self._ticks + SEARCH_ON_TICKS
        self._rotation_due -= 1
        return self.adopt(row)

    def _outdated(self, now: float) -> int | None:
        """A former neighbor whose remembered RTT is in doubt, because other paths have changed since."""
        directory = self._directory
        former = self._candidates(now)[0]
        former = former[(directory.measured_at[former] > NEVER) & (self._samples.drift(former) > STALE_DRIFT)]
        if not len(former):
            return None
        row: int = former.item(directory.tried_at[former].argmin())
        overdue = directory.tried_at[row] < directory.tried_at[self.rows()].min(initial=np.inf)
        return self.adopt(row) if overdue else None

    def _candidates(self, now: float) -> tuple[Rows, Rows]:
        """The members that could become neighbors, and those of them that neither end has probed."""
        directory = self._directory
        free = directory.callable.copy()
        free[self.rows()] = False
        if self._watch.cut:
            free[list(self._watch.cut)] = False
        if self._config.directed:
            uncovered = np.isnan(directory.rtt_ms[:, OUTGOING])
        else:
            uncovered = directory.tried_at < now - MEMORY_TICKS * self._config.interval_s
        return free.nonzero()[0], (free & uncovered).nonzero()[0]

    def _new(self, fit: Fit | None, now: float) -> int | None:
        directory = self._directory
        spare, candidates = self._candidates(now)
        if not len(candidates):
            # Every pair is covered. A spare place shares the work of keeping them fresh.
            if not len(spare):
                return None
            row = spare.item(directory.tried_at[spare].argmin())
            oldest = directory.tried_at[self.rows()].min(initial=np.inf)
            return self.adopt(row) if directory.tried_at[row] <= oldest else None
        self._choices += 1
        guided = len(self.timeouts) >= QUICK_SHARE * self._config.neighbors
        if self._ticks >= self._near_due and (guided or self._choices % NEAR_EVERY == 0):
            near = self._near.choose(candidates)
            if near is not None:
                return self.adopt(near)
            self._near_due = self._ticks + min(self._ticks // 8, NEAR_RETRY_TICKS)
        return self.adopt(self._uncertain(fit, candidates))

    def _uncertain(self, fit: Fit | None, candidates: Rows) -> int:
        """Chances are dear, so several members are drawn at once, and serve until the next update."""
        if fit is not self._drawn_for:
            self._drawn_for, self._drawn = fit, []
        while True:
            self._drawn = self._drawn or self._draw(fit, candidates)
            if (row := self._drawn.pop()) in candidates:
                return row

    def _draw(self, fit: Fit | None, candidates: Rows) -> list[int]:
        directory = self._directory
        candidates = thinned(candidates, MAX_DRAWN_FROM, self._rng)
        traits = directory.traits.take(candidates, axis=0).astype(np.float64)
        trained = traits[:, records.WIDTH] > 0
        if fit is None or fit.covariance is None or not trained.any():
            return [candidates.item(self._rng.randrange(len(candidates)))]
        deviation, width = (
            quantile(traits[trained, trait], 0.5) + 1e-9 for trait in (records.DEVIATION, records.WIDTH)
        )
        vectors = directory.vectors.take(candidates, axis=0)
        doubt = pair_doubt(
            root_variance(fit.covariance, vectors),
            unbounded_rtt(vectors @ directory.mirror(SELF)),
            fit.typical_ms,
            traits[:, records.DEVIATION] / deviation,
            fit.deviation / deviation,
        )
        doubt *= np.maximum(traits[:, records.WIDTH] / (ERRATIC_WIDTHS * width), 1)
        doubt /= quantile(doubt[trained], 0.5) + 1e-30
        # Measuring a faulty member teaches the vectors nothing, however doubtful it looks.
        doubt *= credibility(vectors, traits[:, records.SPREAD], fit.typical_ms) ** 2
        lost = directory.traits[:, records.SPREAD] >= LOST_SPREAD
        if np.count_nonzero(lost) <= MEASURED_LOST_SHARE * self._membership.live:
            doubt[lost[candidates]] = MAX_DOUBT
        doubt = np.where(trained, doubt.clip(MIN_DOUBT, MAX_DOUBT), 1)
        chances = doubt**DOUBT_POWER
        chances = np.minimum(chances, MAX_CHANCE * chances.sum() / len(chances)).cumsum()
        return self._rng.choices(candidates.tolist(), cum_weights=chances.tolist(), k=DRAWN_AT_ONCE)
