"""Where to send traffic: hosts in tiers that are about as near, in an order that holds still."""

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import Rows
from dmfpeer.core.query.estimator import UNKNOWN
from dmfpeer.core.query.view import MANY_ROWS, View
from dmfpeer.model.vectors import Floats
from dmfpeer.recent import Recent

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, with no pattern in its bits


class Routing:
    def __init__(self, view: View) -> None:
        self._view, self._tuning = view, view.config.tuning
        self._held_ms: Recent[int, Floats] = Recent(limits.MAX_ORIGINS)  # by the origin's row

    def tiers(self, origin: int, rows: Rows, most: int, now: float, every: bool = True) -> list[list[int]]:
        """Up to `most` of the rows, nearest first. Those with no RTT yet are last, the unreachable left out.

        Each origin has an order of its own within a tier, so that all of its hosts get a share. Unless
        `every` tier is wanted, it stops after the first.
        """
        view, tuning = self._view, self._tuning
        rows = view.shortlist(origin, rows, most)
        if len(rows) > most + MANY_ROWS // 10:
            rough_ms = view.cost_ms(view.distances(origin, rows, now, interval=False))
            last_ms = np.partition(rough_ms, most)[most]
            rows = rows[~(np.nan_to_num(rough_ms, nan=np.inf) > last_ms + 3 * tuning.as_near_ms(last_ms))]
        rows = rows[((view.ids(rows) ^ view.ids(np.array([origin]))) * _MIXER).argsort()]
        found = view.distances(origin, rows, now)
        margin_ms = np.asarray(tuning.as_near_ms(found.rtt_ms))
        # A cost is held until it has moved by more than noise can explain.
        noise_ms = np.maximum(margin_ms / 4, np.minimum(found.high_ms - found.low_ms, margin_ms))
        cost_ms = self._steady(origin, rows, view.cautious_cost_ms(found), noise_ms)
        tiers: list[list[int]] = []
        # A tier's width goes by the held cost too, or its edge would move with every sample.
        while most > 0 and (best_ms := np.fmin.reduce(cost_ms, initial=np.inf)) < np.inf:
            as_near = cost_ms <= best_ms + tuning.as_near_ms(best_ms)
            tiers.append(rows[as_near][:most].tolist())
            cost_ms[as_near], most = np.nan, (most - len(tiers[-1])) * every
        if most > 0 and (unknown := rows[found.source == UNKNOWN][:most].tolist()):
            tiers.append(unknown)
        return tiers

    def _steady(self, origin: int, rows: Rows, cost_ms: Floats, noise_ms: Floats) -> Floats:
        held_ms = self._held_ms.get(origin)
        if held_ms is None or len(held_ms) != len(self._view.cards):
            held_ms = np.full(len(self._view.cards), np.nan)
        self._held_ms[origin] = held_ms
        steady_ms: Floats = np.where(abs(cost_ms - held_ms[rows]) <= noise_ms, held_ms[rows], cost_ms)
        held_ms[rows] = steady_ms
        return steady_ms
