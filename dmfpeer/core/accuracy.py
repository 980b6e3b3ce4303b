"""Scoring predictions against measurements that they were not trained on.

The first measurement of a pair is such a test. So that tests go on once every pair is known, both ends
leave a few pairs out of their fits for a while, and the next probe of each is scored.
"""

from collections import deque

from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import NEVER, SELF, Directory
from dmfpeer.core.predictions import predict
from dmfpeer.core.samples import Samples

# A peer leaves out one pair, and this share of the rest.
HELD_OUT_SHARE = 0.02
# A smaller cluster cannot spare a measurement.
MIN_MEASURED = 3
# By this time the vectors of both ends have forgotten the pair, and have been published again.
FORGET_TICKS = 30
RECENT_SCORES = 64


class Accuracy:
    def __init__(self, config: PeerConfig, directory: Directory, samples: Samples, now: float) -> None:
        self.unreported: list[float] = []  # relative errors, for the driver to drain
        self.recent: deque[tuple[float, bool]] = deque(maxlen=RECENT_SCORES)  # error, and within the interval
        self._scored_at: deque[float] = deque(maxlen=RECENT_SCORES)
        self._config = config
        self._directory = directory
        self._samples = samples
        self._started_at = now
        self._probes = 0

    def probed(self, row: int, rtt_ms: float, now: float) -> bool:
        """Score this peer's own sample if it is a fair test. Returns whether the pair is now left out."""
        samples = self._samples
        self._probes += 1
        if self._score(row, rtt_ms, now):
            samples.held_out.pop(row, None)
        elif len(samples.filters) >= MIN_MEASURED and row not in samples.held_out:
            room = len(samples.held_out) < 1 + HELD_OUT_SHARE * (len(samples.filters) - 10)
            # Pairs are probed in a cycle; skipping some probes makes the turn pass to all of them.
            if room and self._probes % 7 == 0:
                samples.held_out[row] = now
        return row in samples.held_out

    def told(self, row: int, rtt_ms: float, held_out: bool, now: float) -> None:
        """Likewise for the other end's sample. That end decides whether the pair is left out."""
        if held_out:
            self._samples.held_out.setdefault(row, now)
        else:
            self._score(row, rtt_ms, now)
            self._samples.held_out.pop(row, None)

    def expire(self, now: float) -> None:
        """Take back pairs that nobody probed again, and forget the scores of this peer's first steps."""
        limit_s = (FORGET_TICKS + 2 * self._config.neighbors) * self._config.interval_s
        held_out = self._samples.held_out
        for row in [row for row, since in held_out.items() if now - since > limit_s]:
            del held_out[row]
        while self._scored_at and self._scored_at[0] < self._started_at + (now - self._started_at) / 3:
            self._scored_at.popleft()
            self.recent.popleft()

    def _score(self, row: int, rtt_ms: float, now: float) -> bool:
        """Returns whether the vectors are free of this pair."""
        forgotten = now - self._samples.held_out.get(row, now) >= FORGET_TICKS * self._config.interval_s
        if self._directory.measured_at.item(row) > NEVER and not forgotten:
            return False
        if prediction := predict(self._directory, SELF, row):
            predicted_ms, low_ms, high_ms = prediction
            error = abs(predicted_ms - rtt_ms) / rtt_ms
            self.recent.append((error, low_ms <= rtt_ms <= high_ms))
            self._scored_at.append(now)
            self.unreported.append(error)
            del self.unreported[:-RECENT_SCORES]
        return True
