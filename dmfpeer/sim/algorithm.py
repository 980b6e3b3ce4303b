"""What the simulator asks of dmfpeer and of each rival."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dmfpeer.sim.links import Links


@dataclass(frozen=True)
class Outcome:
    """Row i of each matrix is host i's view: 0 on the diagonal, NaN where it has no number."""

    predicted_ms: NDArray[np.float64]  # the model alone
    answered_ms: NDArray[np.float64]  # what a query would return, which may be a measurement
    bytes_sent: NDArray[np.int64]  # each host's total so far
    low_ms: NDArray[np.float64] | None = None  # the 90% interval, where the algorithm has one
    high_ms: NDArray[np.float64] | None = None
    age_s: NDArray[np.float64] | None = None  # of each answer


@dataclass(frozen=True)
class Observed:
    """Every pair as one peer answers it: 0 on the diagonal, NaN where it has no number."""

    rtt_ms: NDArray[np.float64]
    low_ms: NDArray[np.float64] | None = None
    high_ms: NDArray[np.float64] | None = None


class Algorithm(Protocol):
    """All the hosts of one network. They learn about it only through `Links`' probes and exchanges."""

    def step(self, tick: int) -> None:
        """Run every host that is up for one tick. The links have been advanced to it."""

    def outcome(self) -> Outcome:
        """What the hosts believe now. Asking does not change the run."""


# Called with the links, the most neighbors of a host, the seed, and whether directions are told apart.
AlgorithmFactory = Callable[[Links, int, int, bool], Algorithm]
