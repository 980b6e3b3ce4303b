"""Noticing that a host's own link has changed, which moves all of its paths by the same amount."""

import statistics
from typing import NamedTuple

from dmfpeer.tuning import Tuning


class Sample(NamedTuple):
    rtt_ms: float
    change_ms: float
    at: float


class Shift(NamedTuple):
    offset_ms: float
    samples: dict[int, Sample]  # those that showed it, by row


class ShiftDetector:
    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._run: dict[int, Sample] = {}  # the latest paths, all of which have moved alike
        self._has_near = False

    @property
    def wants_near_sample(self) -> bool:
        """A far region's paths move together too. Only a change at this host moves a near one as much."""
        return 2 * len(self._run) >= self._tuning.shift_paths and not self._has_near

    def add(self, row: int, rtt_ms: float, before_ms: float, nearest_ms: float, now: float) -> Shift | None:
        change_ms, run = rtt_ms - before_ms, self._run
        moved = abs(change_ms) >= self._tuning.surprise_ms(before_ms) / 2
        if not moved or any(abs(change_ms / other.change_ms - 1) > 1 / 3 for other in run.values()):
            run.clear()
        if not moved:
            return None
        run[row] = Sample(rtt_ms, change_ms, now)
        self._has_near = any(each.rtt_ms - each.change_ms <= 2 * nearest_ms for each in run.values())
        if len(run) < self._tuning.shift_paths or not self._has_near:
            return None
        self._run = {}
        return Shift(statistics.median(each.change_ms for each in run.values()), run)
