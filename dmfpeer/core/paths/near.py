"""The search for a peer's nearest member, which the vectors cannot rank."""

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import NEVER, SELF, Rows, thinned
from dmfpeer.core.context import Context
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.layout import SPREAD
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
        if nearest_ms < self._best_ms * (1 - tuning.near_gain):
            self._best_ms, self._paid_at = nearest_ms, tick
        if self._paid_at > tick + (tuning.near_tries - 1) * tuning.near_retry_ticks:
            return None
        # Its own site is the sibling search's to explore, but others of that site may go by another label.
        candidates = candidates[~self._records.in_own_sites()[candidates]]
        if not len(candidates):
            return None
        within_ms = max(nearest_ms, self._records.reach_ms[SELF].max())
        candidates = thinned(candidates, limits.MAX_SEARCHED, self._context.rng)
        row = self._most_alike(candidates, within_ms, typical_ms)
        if row is not None:
            self._paid_at = max(self._paid_at, tick) + tuning.near_retry_ticks
        return row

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
