"""Scoring predictions against measurements that they were not trained on.

The first measurement of a pair is such a test. So that tests go on once every pair is known, both ends
leave a few pairs out of their fits for a while, and the next probe of each is scored.
"""

from collections import deque

from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import SELF, Directory
from dmfpeer.core.predictions import predict
from dmfpeer.core.samples import Samples

HELD_OUT_SHARE = 0.02
# A smaller cluster cannot spare a measurement.
MIN_MEASURED = 3
# By this time the vectors of both ends have forgotten the pair, and have been published again.
FORGET_TICKS = 40
RECENT_SCORES = 64


class Accuracy:
    def __init__(self, config: PeerConfig, directory: Directory, samples: Samples) -> None:
        self.unreported: list[float] = []  # relative errors, for the driver to drain
        self.recent: deque[tuple[float, bool]] = deque(maxlen=RECENT_SCORES)  # error, and within the interval
        self._config = config
        self._directory = directory
        self._samples = samples
        self._probes = 0

    def score(self, row: int, rtt_ms: float, now: float) -> bool:
        """Score a sample if it is a fair test. Returns whether the pair is now left out of the fit."""
        samples = self._samples
        self._probes += 1
        since = samples.held_out.get(row)
        if since is not None and now - since < FORGET_TICKS * self._config.interval_s:
            return True
        if since is None and row in samples.filters:
            room = len(samples.held_out) < max(1.0, HELD_OUT_SHARE * len(samples.filters))
            # Pairs are probed in a cycle; skipping some probes makes the turn pass to all of them.
            if room and len(samples.filters) >= MIN_MEASURED and self._probes % 7 == 0:
                samples.held_out[row] = now
            return row in samples.held_out
        samples.held_out.pop(row, None)
        if prediction := predict(self._directory, SELF, row):
            predicted_ms, low_ms, high_ms = prediction
            error = abs(predicted_ms - rtt_ms) / rtt_ms
            self.recent.append((error, low_ms <= rtt_ms <= high_ms))
            self.unreported.append(error)
            del self.unreported[:-RECENT_SCORES]
        return False

    def follow(self, row: int, held_out: bool, now: float) -> None:
        """Leave a pair out, or take it back, as the peer that probed it does."""
        if held_out:
            self._samples.held_out.setdefault(row, now)
        else:
            self._samples.held_out.pop(row, None)

    def expire(self, now: float) -> None:
        """Take back pairs that nobody probed again."""
        limit_s = (FORGET_TICKS + 2 * self._config.neighbors) * self._config.interval_s
        held_out = self._samples.held_out
        for row in [row for row, since in held_out.items() if now - since > limit_s]:
            del held_out[row]
