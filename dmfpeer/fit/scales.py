"""The loss: the scale on which values are fitted, and how much an error counts there."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmfpeer.model.loss import residual_unit

Floats = NDArray[np.floating[Any]]

_FORWARD = {"sqrt": np.sqrt, "log": np.log, "linear": np.positive}
_BACK = {"sqrt": np.square, "log": np.exp, "linear": np.positive}
# Beyond this ratio to the typical RTT, a value's weight changes no further.
_MAX_RATIO = 1e4
# Values beyond this many times the 90th percentile are spikes, and must not stretch the scale.
_SPIKE_RATIO = 2


@dataclass(frozen=True)
class Scale:
    """A target is the value on the named scale, divided by `spread`, so that no setting has a unit.

    `mean` is the mean target, which is the model's global bias. `low` and `high` bound the values seen.
    """

    name: str
    spread: float
    mean: float
    typical: float
    low: float
    high: float

    @classmethod
    def of(cls, name: str, sample: Floats, low: float, high: float) -> "Scale":
        usual = sample.astype(np.float64)
        if name != "linear":
            usual = np.minimum(usual, _SPIKE_RATIO * np.quantile(usual, 0.9))
        scaled = _FORWARD[name](usual)
        mean = float(scaled.mean())
        spread = max(float(scaled.std()), 1e-5 * abs(mean)) or 1.0
        return cls(name, spread, mean / spread, float(np.median(sample)), low, high)

    @property
    def robust(self) -> bool:
        return self.name != "linear"

    def targets(self, values: Floats) -> Floats:
        targets: Floats = _FORWARD[self.name](values) / self.spread
        return targets

    def values(self, targets: Floats) -> Floats:
        """The inverse of `targets`, held within the values seen: an RTT is never negative."""
        bounds = self.targets(np.array([self.low, self.high]))
        values: Floats = _BACK[self.name](np.clip(targets.astype(np.float64), *bounds) * self.spread)
        return values

    def tolerance(self, targets: Floats) -> Floats:
        """The error at each target that is as bad as an error of 1 at the typical value."""
        if self.name != "sqrt":
            return np.ones_like(targets)
        ratio = np.clip(self.values(targets) / self.typical, 1 / _MAX_RATIO, _MAX_RATIO).astype(np.float64)
        tolerance: Floats = residual_unit(ratio, 1.0) / residual_unit(1.0, 1.0)
        return tolerance
