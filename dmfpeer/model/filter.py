"""From noisy samples of one path to its RTT.

Queues only ever add delay, so the estimate is a low quantile of the last few samples. A sample far from
them is held back until another confirms it: a spike changes nothing, and a new route takes two samples.
"""

WINDOW = 8
# A sample this far from the estimate, as a share of it, plus the path's own jitter, is a surprise.
SURPRISE_SHARE = 0.08
# Scheduling noise on the hosts themselves: no news on any path.
SURPRISE_FLOOR_MS = 0.05
# A few samples understate how far the path's RTT may be from them.
MARGIN_SHARE = 0.03


class SampleFilter:
    __slots__ = ("doubted", "high_ms", "jitter_ms", "low_ms", "rtt_ms", "window")

    def __init__(self, rtt_ms: float) -> None:
        self.doubted: list[float] = []
        self._settle([rtt_ms])

    def add(self, sample_ms: float) -> bool:
        """Take a sample. False if it is held back, and the path should be probed again soon."""
        change = sample_ms - self.rtt_ms
        tolerance = SURPRISE_SHARE * self.rtt_ms + SURPRISE_FLOOR_MS + 3 * self.jitter_ms
        if abs(change) <= tolerance:
            self._settle([*self.window[1 - WINDOW :], sample_ms])
            return True
        doubted = [old for old in self.doubted if (old > self.rtt_ms) == (change > 0)] + [sample_ms]
        agree = len(doubted) == 2 and abs(doubted[0] - sample_ms) <= abs(change) / 4
        first_was_slow = change < 0 and len(self.window) == 1
        if agree or first_was_slow or len(doubted) == 3:
            self._settle(doubted)
            return True
        self.doubted = doubted
        return False

    def _settle(self, window: list[float]) -> None:
        ordered = sorted(window)
        quartile = (len(window) - 1) // 4
        low, high = ordered[quartile], ordered[-1 - quartile]
        self.jitter_ms = high - low
        # A full window moves the estimate only by more than its own noise, so that answers hold still.
        if len(window) < WINDOW or abs(low - self.rtt_ms) > self.jitter_ms:  # type: ignore[has-type]
            self.rtt_ms = low
        self.low_ms = min(ordered[0], self.rtt_ms) * (1 - MARGIN_SHARE)
        self.high_ms = max(high, self.rtt_ms) * (1 + MARGIN_SHARE)
        self.window = window
        self.doubted = []
