"""The search for a peer's nearest member, and for the others of its site, which the vectors cannot rank."""

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import NEVER, SELF, Rows, thinned
from dmfpeer.core.context import Context
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import OUTGOING, Paths
from dmfpeer.core.records.layout import ANCHOR, REPORT_AGE, REPORT_RTT, SPREAD
from dmfpeer.core.records.table import Records
from dmfpeer.model.credibility import credibility
from dmfpeer.model.vectors import unbounded_rtt


class NearSearch:
    """It rests after some tries that found nobody much nearer: in a rack, any host could be the nearest."""

    def __init__(self, context: Context, members: Members, records: Records, paths: Paths) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records, self._paths = members, records, paths
        self._best_ms = np.inf
        self._paid_at = 0  # the tick by which the tries so far have been earned back

    def choose(self, candidates: Rows) -> int | None:
        """The one of these unmeasured members to try next, if any is worth it."""
        tuning, tick = self._tuning, self._context.tick
        typical_ms, _, _, width, nearest_ms = self._records.traits[SELF].tolist()
        candidates = candidates[self._records.trained[candidates]]
        if not width or not len(candidates):
            return None
        site = np.flatnonzero(self._paths.rtt_ms[:, OUTGOING] < tuning.site_share * typical_ms)
        if len(site) and (row := self._reported_in_site(candidates, site, typical_ms)) is not None:
            return row
        if nearest_ms < self._best_ms * (1 - tuning.near_gain):
            self._best_ms, self._paid_at = nearest_ms, tick
        if self._paid_at > tick + (tuning.near_tries - 1) * tuning.near_retry_ticks:
            return None
        within_ms = max(nearest_ms, tuning.anchor_share * typical_ms * (len(site) < tuning.site_members))
        candidates = thinned(candidates, limits.MAX_SEARCHED, self._context.rng)
        row = self._most_alike(candidates, within_ms, typical_ms)
        if row is not None:
            self._paid_at = max(self._paid_at, tick) + tuning.near_retry_ticks
        return row

    def _reported_in_site(self, candidates: Rows, site: Rows, typical_ms: float) -> int | None:
        """A member that the reports of the site's members put within it, and the prediction twice as far."""
        records, tuning = self._records, self._tuning
        followed = slice(None) if len(site) < tuning.site_members else slice(ANCHOR, ANCHOR + 1)
        reported_ms = records.numbers[site, REPORT_RTT:REPORT_AGE][:, followed]
        relayed_ms = self._paths.rtt_ms[site, OUTGOING, None] + reported_ms
        short = relayed_ms < tuning.site_share * typical_ms
        rows = self._members.rows_of_short(records.reported[site, followed][short])
        unmeasured = np.isin(rows, candidates)
        if not unmeasured.any():
            return None
        rows = rows[unmeasured]
        excess = unbounded_rtt(records.own_roots(rows)) / relayed_ms[short][unmeasured]
        return int(rows[excess.argmax()]) if excess.max() > 2 else None

    def _most_alike(self, candidates: Rows, within_ms: float, typical_ms: float) -> int | None:
        """The member most likely to be within this RTT, if one could be.

        Two hosts are at least as far apart as their RTTs to any third differ. That finds them where the
        prediction does not: two remote hosts that are next to each other are predicted to be far apart,
        because each is far from everyone else.
        """
        records = self._records
        vectors = records.vectors.take(candidates, axis=0)
        measured = np.flatnonzero((self._paths.measured_at > NEVER) & records.trained)
        if not len(measured):
            return None
        thirds = records.mirror(records.vectors[thinned(measured, limits.MAX_LANDMARKS, self._context.rng)])
        differences = np.square(vectors @ thirds.T) - np.square(thirds @ records.vectors[SELF])
        hopes_ms = [np.sqrt(np.square(differences).mean(axis=1))]
        if self._context.rng.random() < self._tuning.predicted_share:
            spreads = records.traits[candidates, SPREAD].astype(np.float64)
            sound = credibility(vectors, spreads, typical_ms, self._tuning) > 0.5
            hopes_ms.insert(0, np.where(sound, unbounded_rtt(records.own_roots(candidates)), np.inf))
        for hope_ms in hopes_ms:
            if hope_ms.min() < within_ms:
                return int(candidates[hope_ms.argmin()])
        return None
