"""The measurements that a peer remembers: its own probes, and those that other peers told it of."""

import statistics
from enum import Enum, auto

import numpy as np

from dmfpeer.core import limits, records
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import NEVER, SELF, Directory, Rows
from dmfpeer.model.filter import SURPRISE_SHARE, SampleFilter
from dmfpeer.model.vectors import Floats

OUTGOING, INCOMING = 0, 1
# A measurement trains the vectors for this many ticks at most.
MEMORY_TICKS = 3600
# This many paths in a row, each moved by the same amount, mean that the host's own link changed.
SHIFT_PATHS = 6
SHIFT_SHARE = 0.04
# Weight of one repeated measurement in the running size of changes.
VOLATILITY_GAIN = 0.03


class Taken(Enum):
    """What became of a sample."""

    DOUBTED = auto()  # it needs another to confirm it
    NEWS = auto()  # the path is new, or has changed
    STEADY = auto()


def is_rtt(rtt_ms: float) -> bool:
    return limits.MIN_RTT_MS <= rtt_ms <= limits.MAX_RTT_MS


class Samples:
    def __init__(self, config: PeerConfig, directory: Directory) -> None:
        self.filters: dict[int, SampleFilter] = {}
        self.held_out: dict[int, float] = {}  # row -> since when it is left out of the fit
        self.volatility = 0.0  # mean square of the relative change from one measurement of a path to the next
        self.unrest = 0.0  # volatility summed over rounds of the neighbors
        self.shifts = 0
        self._directory = directory
        self._config = config
        self._incoming = {} if config.directed else self.filters
        self._moved: dict[int, tuple[float, float, float]] = {}  # row -> change, sample, time
        self._wants_near = False
        directory.on_drop.append(self.forget)

    def tick(self) -> None:
        self.unrest += self.volatility / self._config.neighbors

    def drift(self, rows: Rows) -> Floats:
        """The mean square relative change to expect of these paths since they were measured."""
        return self.unrest - self._directory.unrest[rows]

    def forget(self, row: int) -> None:
        for table in (self.filters, self._incoming, self.held_out, self._moved):
            table.pop(row, None)
        self._directory.rtt_ms[row] = np.nan
        self._directory.measured_at[row] = NEVER

    def expire(self, before: float) -> None:
        measured_at = self._directory.measured_at
        for row in np.flatnonzero((measured_at > NEVER) & (measured_at < before)).tolist():
            self.forget(row)

    def is_void(self, row: int) -> bool:
        """Whether either end's RTTs have shifted since the pair was measured."""
        since = self._directory.steady_since
        return self._directory.measured_at.item(row) < max(since.item(row), since.item(SELF))

    def add(self, row: int, side: int, rtt_ms: float, now: float) -> Taken:
        filters = self._incoming if side == INCOMING else self.filters
        path = filters.get(row)
        if path is None or self.is_void(row):
            self.restart(row, side, rtt_ms, now)
            return Taken.NEWS
        before = path.rtt_ms
        if not path.wavering and self._watch_for_shift(row, rtt_ms, before, now):
            return Taken.NEWS
        sure = path.add(rtt_ms)
        if not sure and path.rtt_ms == before:
            return Taken.DOUBTED
        change = min(abs(path.rtt_ms - before) / before, 0.5)
        self.volatility += VOLATILITY_GAIN * (change * change - self.volatility)
        self._keep(row, side, path.rtt_ms, now)
        return Taken.DOUBTED if not sure else Taken.NEWS if change > SURPRISE_SHARE else Taken.STEADY

    def restart(self, row: int, side: int, rtt_ms: float, now: float) -> None:
        (self._incoming if side == INCOMING else self.filters)[row] = SampleFilter(rtt_ms)
        self._keep(row, side, rtt_ms, now)

    def wants_near_sample(self) -> bool:
        """True once for each run of moved paths: only a change at this host moves the near ones as much."""
        wanted, self._wants_near = self._wants_near, False
        return wanted

    def _keep(self, row: int, side: int, rtt_ms: float, now: float) -> None:
        self._directory.rtt_ms[(row, side) if self._config.directed else row] = rtt_ms
        self._directory.measured_at[row] = now
        self._directory.unrest[row] = self.unrest

    def _watch_for_shift(self, row: int, rtt_ms: float, before: float, now: float) -> bool:
        """If the host's own link changed, move every measurement at once instead of one at a time."""
        change = rtt_ms - before
        moved = self._moved
        if abs(change) < SHIFT_SHARE * before + 0.2:
            moved.clear()
            return False
        if any(abs(change - other) > abs(other) / 3 for other, _, _ in moved.values()):
            moved.clear()
        self._wants_near |= row not in moved and len(moved) % SHIFT_PATHS == SHIFT_PATHS // 2
        moved[row] = (change, rtt_ms, now)
        if len(moved) < SHIFT_PATHS:
            return False
        directory = self._directory
        nearest_ms = directory.traits.item(SELF, records.NEAREST)
        if min(sample - change for change, sample, _ in moved.values()) > 2 * nearest_ms:
            return False
        offset = statistics.median(change for change, _, _ in moved.values())
        # The moved values go on training the vectors, but being void, are never answered as measured.
        np.maximum(directory.rtt_ms + offset, directory.rtt_ms / 1000, out=directory.rtt_ms)
        directory.steady_since[SELF] = min(at for _, _, at in moved.values())
        for other, (_, sample, at) in moved.items():
            self.restart(other, OUTGOING, sample, at)
        moved.clear()
        self.shifts += 1
        return True
