"""A latency matrix with its hosts' names."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class LatencyMatrix:
    """`rtt_ms[frame, source, destination]`: NaN where unmeasured, 0 on the diagonal.

    A matrix that does not vary in time has one frame. `unit` is the unit that the source was read in.
    """

    names: tuple[str, ...]
    rtt_ms: NDArray[np.float64]
    unit: str = "ms"

    def symmetric(self) -> "LatencyMatrix":
        """The mean of both directions; a lone direction stands for both."""
        both = self.directed().rtt_ms
        return LatencyMatrix(self.names, (both + both.transpose(0, 2, 1)) / 2, self.unit)

    def directed(self) -> "LatencyMatrix":
        """Each direction as measured; a lone direction stands for both."""
        filled = np.where(np.isnan(self.rtt_ms), self.rtt_ms.transpose(0, 2, 1), self.rtt_ms)
        return LatencyMatrix(self.names, filled, self.unit)
