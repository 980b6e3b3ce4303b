"""A latency matrix with its hosts' names."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets.origin import Origin


@dataclass(frozen=True)
class LatencyMatrix:
    """`rtt_ms[frame, source, destination]`: NaN where unmeasured, 0 on the diagonal.

    A matrix that does not vary in time has one frame. `unit` is the unit that the source was read in.
    """

    names: tuple[str, ...]
    rtt_ms: NDArray[np.float64]
    unit: str = "ms"
    origin: Origin | None = None

    def symmetric(self) -> "LatencyMatrix":
        """The mean of both directions; a lone direction stands for both."""
        both = self.directed().rtt_ms
        return replace(self, rtt_ms=(both + both.transpose(0, 2, 1)) / 2)

    def directed(self) -> "LatencyMatrix":
        """Each direction as measured; a lone direction stands for both."""
        filled = np.where(np.isnan(self.rtt_ms), self.rtt_ms.transpose(0, 2, 1), self.rtt_ms)
        return replace(self, rtt_ms=filled)
