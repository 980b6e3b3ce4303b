"""Running the update on a timer."""

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import NEVER, SELF, Rows, thinned
from dmfpeer.core.context import Context
from dmfpeer.core.learning.homecoming import Homecoming
from dmfpeer.core.learning.locator import Locator
from dmfpeer.core.members.cards import LEFT, SUSPECT
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records import layout
from dmfpeer.core.records.table import Records
from dmfpeer.model.position import Position
from dmfpeer.model.quantile import quantile
from dmfpeer.model.update import Evidence, Fit, first_fit, improve
from dmfpeer.model.vectors import LEARNED, RANK, from_learned


class Learner:
    def __init__(self, context: Context, members: Members, records: Records, paths: Paths) -> None:
        self.fit: Fit | None = None
        self.trained = False  # the vectors are fit to answer from
        # After a start or a change in the network, a peer asks for more records and updates more often.
        self.eager = True
        self.gap_ticks = 1  # between its full exchanges
        self.homecoming: Homecoming | None = None  # for a while after a restart
        self._arrived_share = 0.0  # of the members, lately
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records, self._paths = members, records, paths
        self._locator = Locator(context, members, records, paths)
        self._seed = np.array([[context.rng.gauss() for _ in range(RANK + 1)] for _ in range(2)])
        self._due = self._quick_until = self._eager_since = 0  # ticks

    @property
    def position(self) -> Position:
        return self._locator.position

    def become_eager(self) -> None:
        self.eager, self.gap_ticks, self._eager_since = True, 1, self._context.tick
        self._due = min(self._due, self._context.tick + self._tuning.update_ticks(self._members.live, True))

    def member_arrived(self) -> None:
        """Many at once are a part of the fleet that these vectors know nothing of."""
        self._arrived_share += 1 / self._members.live
        if self._arrived_share > self._tuning.arrivals_share:
            self.become_eager()

    def resume(self) -> None:
        """Go on from the vectors in this peer's own record, which was saved."""
        typical_ms, spread, deviation, width, _ = self._records.traits[SELF].tolist()
        learned, self.trained = self._records.vectors[SELF][LEARNED].astype(np.float64), width > 0
        steps = self.trained * self._tuning.mature_steps(self._members.live)
        self.fit = Fit(learned, typical_ms, spread, deviation, width, steps)
        self._locator.resume()

    def start_over(self) -> None:
        self.fit, self.trained, self._due = None, False, 0
        self._locator.resume()
        self.become_eager()
        if self.homecoming:
            self.homecoming.doubt()

    def relearn(self) -> None:
        self._due, self._quick_until = 0, self._context.tick + self._tuning.quick_steps
        self.become_eager()

    def hurry(self) -> None:
        self._due = 0

    def tick(self) -> Fit | None:
        """The fit, if it has just been updated."""
        paths, tick = self._paths, self._context.tick
        if self.homecoming and not self.homecoming.tick():
            self.homecoming = None
        if paths.volatility > self._tuning.stale_drift:
            self.become_eager()
        spell = self._tuning.eager_ticks(self._members.live, self._context.config.neighbors)
        self._arrived_share *= 1 - 1 / spell
        calm = (tick - self._eager_since) / spell
        self.eager, self.gap_ticks = calm < 1, self._tuning.gap_ticks(calm)
        if tick < self._due:
            return None
        if self.fit is None:
            rtt_ms = paths.rtt_ms[paths.rtt_ms > 0]
            if not len(rtt_ms) and not paths.cut.any():  # a cut is worth a record even without vectors
                return None
            self.fit = first_fit(quantile(rtt_ms, 0.5) if len(rtt_ms) else 1.0, self._seed, self._tuning)
        self.fit = self._step(self.fit)
        self._records.use_own(from_learned(self.fit.learned))
        quick = self.fit.steps < self._tuning.quick_steps or tick < self._quick_until
        usual = self._tuning.update_ticks(self._members.live, self.eager, self.gap_ticks)
        self._due = tick + (1 if quick else usual)
        return self.fit

    def _step(self, fit: Fit) -> Fit:
        members, records, paths, tuning = self._members, self._records, self._paths, self._tuning
        has_vectors = (records.traits[:, layout.TYPICAL] > 0) & (members.state <= LEFT)
        has_vectors[SELF] = False
        measured = paths.measured_at >= np.maximum(records.steady_since, NEVER / 2)
        self._locator.locate(
            np.flatnonzero(measured & (members.state <= SUSPECT)), fit.typical_ms, self.eager
        )
        # The vectors could fit the pairs within many sites only at the cost of all others.
        inside = records.in_own_sites()
        outside = has_vectors & ~inside
        rows = np.flatnonzero(outside & measured & ~paths.held_out)
        if not len(rows):
            return fit
        known = int(np.count_nonzero(has_vectors & measured))
        far_members = members.live - 1 - int(np.count_nonzero(inside & has_vectors))
        share = max(1 - int(np.count_nonzero(outside & measured)) / max(far_members, 1), 0)
        evidence = self._evidence(rows, np.flatnonzero(outside & ~measured), share)
        fit = improve(fit, evidence, self._seed, tuning)
        enough = min(tuning.trained_peers, self._context.config.neighbors, (members.live - paths.cuts) / 2)
        self.trained = bool(fit.steps >= tuning.trained_steps and known >= enough)
        return fit

    def _evidence(self, rows: Rows, unmeasured: Rows, share: float) -> Evidence:
        records, live = self._records, self._members.live
        traits = records.traits.take(rows, axis=0).astype(np.float64)
        unmeasured = thinned(unmeasured, limits.MAX_COMPARED, self._context.rng)
        return Evidence(
            rtt_ms=self._paths.rtt_ms.take(rows, axis=0).T.astype(np.float64, order="C"),
            vectors=records.vectors.take(rows, axis=0),
            spreads=traits[:, layout.SPREAD],
            deviations=traits[:, layout.DEVIATION],
            widths=traits[:, layout.WIDTH],
            drift=self._paths.drift(rows),
            unmeasured=share,
            pace=self._tuning.pace(live),
            unmeasured_roots=records.own_roots(unmeasured).astype(np.float64),
        )
