"""From noisy samples of one path to its RTT.

Queues only ever add delay, so the estimate is the path's floor: a low quantile of the samples near it. A
sample far from them is held back until others confirm it. On a steady path a spike changes nothing, and a
new route takes two samples. On a path that keeps returning to its floor, a rise takes a run of slow samples
that chance would not give, and the interval reaches up to them.
"""

import math

from dmfpeer.tuning import Tuning


class SampleFilter:
    def __init__(self, rtt_ms: float, tuning: Tuning) -> None:
        self._tuning = tuning
        self._seen = [rtt_ms]
        self._rise = 0  # slow samples in a row, the last of those seen
        self._returns = 0.0  # how often a rise has ended at the floor, within about the samples seen
        self._restart([rtt_ms])

    @property
    def wavering(self) -> bool:
        """One return to the floor is a spike, or a route that healed. More are the path's habit."""
        return self._returns > 1

    @property
    def jitter_ms(self) -> float:
        """The range of the middle half of the samples, or NaN while they are few."""
        ordered = sorted(self._seen if self.wavering else self.window)
        quartile = len(ordered) // 4
        return ordered[-1 - quartile] - ordered[quartile] if len(ordered) >= self._tuning.window else math.nan

    def add(self, sample_ms: float) -> bool:
        """Take a sample. False if the floor is unconfirmed, and the path should be probed again soon."""
        tuning = self._tuning
        seen = self._seen = [*self._seen[1 - tuning.remembered_samples :], sample_ms]
        self._returns *= 1 - 1 / tuning.remembered_samples
        change = sample_ms - self.rtt_ms
        tolerance = tuning.surprise_ms(self.rtt_ms) + min(3 * self._jitter_ms, self.rtt_ms / 2)
        if change > tolerance:
            self._rise += 1
            run = seen[-self._rise :]
            agree = max(run) - min(run) <= change / 4
            if self._rise < self._rise_needed(self.rtt_ms + tolerance) + (not agree):
                return False
            self._restart(run)
        elif change < -tuning.surprise_ms(self.rtt_ms):  # jitter explains a slow sample, but no quick one
            lower = [ms for ms in seen if ms < self.rtt_ms - tuning.surprise_ms(self.rtt_ms)]
            if len(lower) < 2 and len(self.window) > 1:
                return False
            self._returns += 1
            self._restart([ms for ms in lower if ms >= sample_ms - tuning.surprise_ms(sample_ms)])
        else:
            self._returns += self._rise > 0
            self._settle([*self.window[1 - tuning.window :], sample_ms])
        return len(self.window) > 1

    def add_late(self, sample_ms: float) -> bool:
        """Take an older sample, unless that could move the floor. True if it confirms the floor."""
        change, surprise_ms = sample_ms - self.rtt_ms, self._tuning.surprise_ms(self.rtt_ms)
        return -surprise_ms <= change <= (surprise_ms if self._rise else math.inf) and self.add(sample_ms)

    def _rise_needed(self, slow_ms: float) -> float:
        if not self.wavering:
            return 2
        earlier = self._seen[: -self._rise]
        slow_share = (sum(ms > slow_ms for ms in earlier) + 1) / (len(earlier) + 2)
        by_chance = math.log(self._tuning.false_rise_chance) / math.log(slow_share)
        return min(by_chance, 2 * self._tuning.remembered_samples)

    def _restart(self, samples_ms: list[float]) -> None:
        """A new floor: the lowest of these samples, with those that agree with it."""
        floor_ms = self.rtt_ms = min(samples_ms)
        self._noise_ms = 0.0
        near_ms = [ms for ms in samples_ms if ms <= floor_ms + 3 * self._tuning.surprise_ms(floor_ms)]
        self._settle(near_ms[-self._tuning.window :])

    def _settle(self, window: list[float]) -> None:
        ordered, tuning = sorted(window), self._tuning
        quartile = (len(window) - 1) // 4
        low, high = ordered[quartile], ordered[-1 - quartile]
        self._jitter_ms = high - low
        self._noise_ms = max(self._jitter_ms, self._noise_ms * (1 - 1 / tuning.window))
        # A full window moves the estimate only by more than its noise, so that answers hold still.
        if len(window) < tuning.window or abs(low - self.rtt_ms) > self._noise_ms:
            self.rtt_ms = low
        if self.wavering:
            high = max(high, sorted(self._seen)[-1 - len(self._seen) // 10])
        self.low_ms = min(ordered[0], self.rtt_ms) * (1 - tuning.margin_share)
        self.high_ms = max(high, self.rtt_ms) * (1 + tuning.margin_share)
        self.window = window
        self._rise = 0
