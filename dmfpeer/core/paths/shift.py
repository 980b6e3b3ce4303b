"""Noticing that a host's own link has changed, which moves all of its paths by the same amount."""

from typing import NamedTuple

from dmfpeer.tuning import Tuning


class Sample(NamedTuple):
    rtt_ms: float
    change_ms: float
    at: float


class ShiftDetector:
    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._run: dict[int, Sample] = {}  # the latest paths, all of which have moved alike
        self._has_near = False

    @property
    def wants_near_sample(self) -> bool:
        """A far region's paths move together too. Only a change at this host moves a near one as much."""
        return 2 * len(self._run) >= self._tuning.shift_paths and not self._has_near

    def clear(self) -> None:
        self._run.clear()

    def add(self, row: int, sample: Sample, nearest_ms: float) -> dict[int, Sample]:
        """The samples that show a shift, by row, if this one completes them."""
        change_ms, run = sample.change_ms, self._run
        moved = abs(change_ms) >= self._tuning.surprise_ms(sample.rtt_ms - change_ms) / 2
        if not moved or any(abs(change_ms / other.change_ms - 1) > 1 / 3 for other in run.values()):
            run.clear()
        if not moved:
            return {}
        run[row] = sample
        self._has_near = any(each.rtt_ms - each.change_ms <= 2 * nearest_ms for each in run.values())
        if len(run) < self._tuning.shift_paths or not self._has_near:
            return {}
        self._run = {}
        return run
