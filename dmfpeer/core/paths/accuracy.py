"""Scoring predictions against measurements that they were not trained on.

The first measurement of a pair is such a test. So that tests go on once every pair is known, both ends
leave a few pairs out of their fits for a while, and the next probe of each is scored.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import NEVER, SELF
from dmfpeer.core.context import Context
from dmfpeer.core.events import Scored
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.layout import WIDTH
from dmfpeer.core.records.predictions import predict
from dmfpeer.core.records.table import Records


class Score(NamedTuple):
    tick: int
    relative_error: float
    within: bool  # the interval


class Accuracy:
    def __init__(self, context: Context, records: Records, paths: Paths) -> None:
        self._recent: deque[Score] = deque(maxlen=limits.MAX_SCORES)
        self._context, self._tuning = context, context.config.tuning
        self._records, self._paths = records, paths

    def recent(self) -> list[Score]:
        """Without those of this peer's first steps."""
        return [score for score in self._recent if 3 * score.tick >= self._context.tick]

    def tick(self) -> None:
        """Take back the pairs that nobody has probed again."""
        if self._context.tick % self._tuning.housekeeping_ticks == 0:
            oldest = self._context.ago(self._tuning.held_out_ticks + 2 * self._context.config.neighbors)
            for row in np.flatnonzero(self._paths.held_out).tolist():
                self._paths.hold_out(row, (self._paths[row].held_out_at or 0) >= oldest)

    def test(self, row: int, rtt_ms: float) -> float | None:
        """If the vectors are free of this pair, score the sample and return the top of its interval."""
        path = self._paths[row]
        forgotten_before = self._context.ago(self._tuning.held_out_ticks)
        unlearned = path.held_out_at is not None and path.held_out_at <= forgotten_before
        if self._paths.measured_at[row] > NEVER and not unlearned:
            return None
        self._paths.hold_out(row, False)
        predicted_ms, low_ms, high_ms = predict(self._records, SELF, row)
        if predicted_ms > 0 and not self._paths.excess_ms[row]:
            score = Score(self._context.tick, abs(predicted_ms / rtt_ms - 1), low_ms <= rtt_ms <= high_ms)
            self._recent.append(score)
            self._context.emit(Scored(score.relative_error))
        return float(high_ms + self._paths.excess_ms[row])

    def consider_holding_out(self, row: int) -> None:
        # Pairs are probed in a cycle. Skipping some probes makes the turn pass to all of them.
        # An end that is still untrained needs every pair.
        if self._context.tick % 7 == 0 and self._records.traits[[SELF, row], WIDTH].all():
            held, measured = np.count_nonzero(self._paths.held_out), len(self._paths.measured())
            if held < self._tuning.held_out_pairs(measured):
                self._paths.hold_out(row, True)
