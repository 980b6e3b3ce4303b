"""Drawing an unmeasured member at random, the likelier the less sure its prediction is."""

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import Rows, thinned
from dmfpeer.core.context import Context
from dmfpeer.core.members.table import Members
from dmfpeer.core.records.layout import DEVIATION, SPREAD, WIDTH
from dmfpeer.core.records.table import Records
from dmfpeer.model.credibility import credibility, lost
from dmfpeer.model.loss import residual_unit
from dmfpeer.model.quantile import quantile
from dmfpeer.model.update import Fit, root_variance
from dmfpeer.model.vectors import Floats, unbounded_rtt


class UnsurePairs:
    def __init__(self, context: Context, members: Members, records: Records) -> None:
        self._rng, self._tuning = context.rng, context.config.tuning
        self._members, self._records = members, records
        self._drawn: list[int] = []
        self._drawn_for: Fit | None = None

    def choose(self, fit: Fit | None, candidates: Rows) -> int:
        """Chances are dear, so several members are drawn at once, and serve until the next fit."""
        if fit is not self._drawn_for:
            self._drawn_for, self._drawn = fit, []
        while True:
            if not self._drawn:
                rows = thinned(candidates, limits.MAX_COMPARED, self._rng)
                self._drawn = self._rng.choices(rows.tolist(), self._chances(fit, rows).tolist(), k=8)
            if (row := self._drawn.pop()) in candidates:
                return row

    def _chances(self, fit: Fit | None, rows: Rows) -> Floats:
        records, tuning = self._records, self._tuning
        traits = records.traits.take(rows, axis=0).astype(np.float64)
        trained = traits[:, WIDTH] > 0
        if fit is None or fit.covariance is None or not trained.any():
            return np.ones(len(rows))
        deviation, width = (quantile(traits[trained, trait], 0.5) + 1e-9 for trait in (DEVIATION, WIDTH))
        vectors = records.vectors.take(rows, axis=0)
        # Below `short_ms` it is the absolute error that counts, or all probes would go to this peer's site.
        rtt_ms = unbounded_rtt(records.own_roots(rows))
        unit = residual_unit(rtt_ms + tuning.short_ms, fit.typical_ms + tuning.short_ms)
        # The other end's part of the variance is unknown, and is taken to scale with its deviation.
        deviations = np.minimum(traits[:, DEVIATION] / deviation + 0.1, 5)
        both_ends = (deviations**2 + (fit.deviation / deviation + 0.1) ** 2) * deviations
        unsure = root_variance(fit.covariance, vectors) * both_ends / unit**2
        unsure *= np.maximum(traits[:, WIDTH] / (tuning.erratic_widths * width), 1)
        unsure /= quantile(unsure[trained], 0.5) + 1e-30
        # Measuring a faulty member teaches the vectors nothing, however unsure it looks.
        unsure *= credibility(vectors, traits[:, SPREAD], fit.typical_ms, tuning) ** 2
        # Only a measurement says anything about a member whose vectors explain nothing.
        published = np.flatnonzero(records.version)
        hopeless = published[lost(records.traits[published, SPREAD].astype(np.float64))]
        if len(hopeless) <= tuning.measured_lost_share * self._members.live:
            unsure[np.isin(rows, hopeless)] = np.inf
        chances = np.where(trained, unsure.clip(0.2, 20), 1) ** 2
        # A member must answer the probes, so none is drawn far more often than the others.
        return np.asarray(np.minimum(chances, 10 * chances.mean()))
