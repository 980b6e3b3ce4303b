"""The virtual network: what a probe reads and whether an exchange gets through, for every algorithm."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.errors import InputError

# Every host has a view of every other, so memory grows with the square: several GB at this size.
MAX_HOSTS = 5000
# A spike multiplies the RTT by a factor in this range. Noise is relative so that it bites on a LAN too.
SPIKE_FACTORS = (2.0, 10.0)
# The mean length of an outage under churn: long enough for the host to be declared dead.
OUTAGE_TICKS = 60
# TCP sends a lost segment again; this many tries fit within an exchange's deadline.
EXCHANGE_TRIES = 3
# Single probes take their noise from a block drawn at once, since one draw costs more than the probe.
NOISE_BLOCK = 4096


def check_size(matrix: LatencyMatrix) -> None:
    if not 2 <= len(matrix.names) <= MAX_HOSTS:
        raise InputError(
            f"the simulator takes 2 to {MAX_HOSTS} hosts and this matrix has {len(matrix.names)}; "
            "simulate a sample of them, or use `dmfpeer fit`"
        )


@dataclass(frozen=True)
class Conditions:
    """What the network does to its matrix. The default is a perfect network."""

    jitter: float = 0.0  # the mean of an exponential extra delay, as a share of the RTT
    spikes: float = 0.0  # the share of probes that meet a spike
    loss: float = 0.0  # the share of probes that are lost
    churn: float = 0.0  # the share of hosts that are down at a time
    frame_ticks: int | None = None  # how long a frame lasts; by default the frames span the run


class Links:
    """The paths between the hosts of a matrix, numbered in its order.

    An experiment may change `truth_ms`, `up` and the faults between ticks. A new frame overwrites `truth_ms`.
    Churn has a random stream of its own, so the same seed gives every algorithm the same outages.
    """

    def __init__(
        self, matrix: LatencyMatrix, ticks: int, conditions: Conditions | None = None, seed: int = 0
    ) -> None:
        self.names = matrix.names
        self.hosts = hosts = len(matrix.names)
        self.ticks = ticks
        self.conditions = conditions = conditions or Conditions()
        self.truth_ms: NDArray[np.float64] = np.array(matrix.rtt_ms[0], dtype=np.float64)
        self.up = np.ones(hosts, dtype=np.bool_)
        self.cut = np.zeros((hosts, hosts), dtype=np.bool_)
        self.killed: set[int] = set()  # hosts that answer pings and refuse connections: no daemon runs
        self.refused: set[tuple[int, int]] = set()  # callers and the hosts that reset their connections
        self.blocked: set[tuple[int, int]] = set()  # senders whose own firewall fails each send to a host
        self.black_holes: set[tuple[int, int]] = (
            set()
        )  # probers and the hosts that no full-size probe reaches
        self.probes = np.zeros(hosts, dtype=np.int64)
        self._probed = np.zeros((hosts, hosts), dtype=np.bool_)
        # Writing one element through a memoryview takes half of numpy's time.
        self._probes_view = self.probes.data
        self._probed_view = self._probed.data
        self._frames_ms = matrix.rtt_ms
        self._frame = 0
        self._added_ms: NDArray[np.float64] | float = 0.0
        self._pair_loss: NDArray[np.float64] | None = None
        self._noisy = bool(conditions.jitter or conditions.spikes or conditions.loss)
        self._noise_block: list[float] = []
        self._exchange_loss = conditions.loss**EXCHANGE_TRIES
        self._in_outage = np.zeros(hosts, dtype=np.bool_)
        # Children of the seed, so that they do not mirror an algorithm's generator.
        self._noise_rng, self._churn_rng = np.random.default_rng([seed, hosts]).spawn(2)

    @property
    def measured(self) -> NDArray[np.bool_]:
        """The pairs of which either end ever probed the other, answered or not."""
        return self._probed | self._probed.T

    @property
    def running(self) -> NDArray[np.bool_]:
        """The hosts that are up and have not been killed."""
        return self.up & ~np.isin(np.arange(self.hosts), list(self.killed))

    def impose(self, added_ms: NDArray[np.float64], loss: NDArray[np.float64]) -> None:
        """Set each pair's extra delay, which outlasts a frame, and its share of round trips lost."""
        self._added_ms, self._pair_loss = added_ms, loss if loss.any() else None
        self.truth_ms[:] = self._frames_ms[self._frame] + added_ms
        self.cut[:] = loss == 1

    def advance(self, tick: int) -> None:
        """Move to the start of `tick`, counted from 0."""
        frames = len(self._frames_ms)
        length = self.conditions.frame_ticks
        frame = tick // length % frames if length else min(tick * frames // self.ticks, frames - 1)
        if frame != self._frame:
            self._frame = frame
            self.truth_ms[:] = self._frames_ms[frame] + self._added_ms
        if churn := self.conditions.churn:
            draw = self._churn_rng.random(self.hosts) * OUTAGE_TICKS
            # These two rates balance where the share `churn` is down.
            changed = np.where(self._in_outage, draw < 1, self.up & (draw < churn / (1 - churn)))
            self._in_outage ^= changed
            self.up[changed] = ~self._in_outage[changed]

    def probe(self, source: int, target: int) -> float | None:
        """Send one probe: its RTT in ms, or None if no reply came."""
        self._probes_view[source] += 1
        self._probed_view[source, target] = True
        if not self._open(source, target) or self._loses(source, target, 1):
            return None
        rtt_ms: float = self.truth_ms.item(source, target)
        if self._noisy:
            if not self._noise_block:
                self._noise_block = self._noise(NOISE_BLOCK).tolist()
            rtt_ms *= self._noise_block.pop()
        return rtt_ms if rtt_ms == rtt_ms else None

    def probe_many(self, sources: NDArray[np.intp], targets: NDArray[np.intp]) -> NDArray[np.float64]:
        """`probe` for arrays of pairs, with NaN where no reply came."""
        self.probes += np.bincount(sources, minlength=self.hosts)
        self._probed[sources, targets] = True
        is_open = self.up[sources] & self.up[targets] & ~self.cut[sources, targets]
        if self._pair_loss is not None:
            is_open &= self._noise_rng.random(len(is_open)) >= self._pair_loss[sources, targets]
        rtt_ms = np.where(is_open, self.truth_ms[sources, targets], np.nan)
        return rtt_ms * self._noise(len(rtt_ms)) if self._noisy else rtt_ms

    def carries(self, source: int, target: int) -> bool:
        """Whether an exchange gets through. A pair that the matrix lacks carries it all the same."""
        if self._exchange_loss and self._noise_rng.random() < self._exchange_loss:
            return False
        return self._open(source, target) and not self._loses(source, target, EXCHANGE_TRIES)

    def _loses(self, source: int, target: int, tries: int) -> bool:
        loss = 0.0 if self._pair_loss is None else self._pair_loss.item(source, target)
        return loss > 0 and self._noise_rng.random() < loss**tries

    def _open(self, source: int, target: int) -> bool:
        if self.blocked and (source, target) in self.blocked:
            return False
        return self.up.item(source) and self.up.item(target) and not self.cut.item(source, target)

    def _noise(self, count: int) -> NDArray[np.float64]:
        """Factors on the RTT: never under 1, since queues only add delay, and NaN for a loss."""
        rng, conditions = self._noise_rng, self.conditions
        factors = 1 + rng.exponential(conditions.jitter, count)
        spiked = rng.random(count) < conditions.spikes
        factors[spiked] *= rng.uniform(*SPIKE_FACTORS, spiked.sum())
        factors[rng.random(count) < conditions.loss] = np.nan
        return factors
