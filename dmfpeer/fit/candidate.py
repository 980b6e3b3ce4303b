"""One setting of rank, step and lambda, and the schedule that adapts its step and tells when to stop."""

import math
from dataclasses import dataclass

import numpy as np

from dmfpeer.fit.kernel import Step, padded
from dmfpeer.fit.scores import Fit

# Bold driver: the step grows while the validation loss falls, and is cut when it stalls.
GROWTH, CUT = 1.05, 0.5
MIN_GAIN = 0.005
MAX_CUTS = 5
REHEAT_SHARE, REHEAT_CUTS = 0.6, 0.75
# A model this many times worse than the global mean has diverged. It starts again with a smaller step.
DIVERGED_RATIO = 3.0
RESTART_CUT = 0.1
MAX_RESTARTS = 8
# On noise-free data the ridge and the outlier threshold would otherwise shrink to nothing.
MIN_VARIANCE = 1e-5
# Against this variance no error is an outlier, which leaves the squared loss.
NO_OUTLIERS = 1e12
# RTT residuals have a sharp peak and long tails, so an error starts to lose weight well inside their spread.
OUTLIER_VARIANCE_SHARE = 0.1
# The loss is convex until the first stall, so that no structure is mistaken for outliers. Then it is mostly
# the daemon's Student-t loss, and this much of the convex one keeps a pull on what is badly fitted.
CONVEX_SHARE = 0.15
MAX_CONVEX_ROUNDS = 10
# At first nearly all the error is misfit and not noise, and a ridge in proportion would crush the factors.
# So the variance that it is taken from is capped at this, doubled each round.
FIRST_RIDGE_VARIANCE = 0.01


@dataclass
class Candidate:
    rank: int
    first_step: float
    ridge: float
    step: float
    variance: float
    loss: float | None = None
    rounds: int = 0
    epochs: int = 0
    cuts: int = 0
    restarts: int = 0
    done: bool = False

    def settings(self, robust: bool, share: float = 1.0) -> Step:
        """The ridge is in proportion to the errors' variance, as a prior's weight is against noisy data.

        It grows with the dimension, so that a generous rank is safe on a sparse log.
        """
        variance = max(self.variance, MIN_VARIANCE)
        ridges = np.zeros(padded(self.rank), np.float32)
        noise = min(variance, FIRST_RIDGE_VARIANCE * 2.0 ** min(self.rounds, 30))
        ridges[: self.rank] = self.ridge * noise * np.arange(1, self.rank + 1)
        return Step(
            size=self.step * share,
            variance=variance * OUTLIER_VARIANCE_SHARE if robust else NO_OUTLIERS,
            bias_ridge=variance,
            top_ridge=float(ridges.max(initial=variance)),
            convex=CONVEX_SHARE if self.cuts or self.rounds >= MAX_CONVEX_ROUNDS else 1.0,
            ridge=ridges,
        )

    def observe(self, fit: Fit, passes: int) -> None:
        self.rounds += 1
        self.epochs += passes
        if self.loss is None or fit.loss < self.loss * (1 - MIN_GAIN):
            self.step *= GROWTH
        else:
            self.step *= CUT
            self.cuts += 1
        self.loss, self.variance = fit.loss, fit.variance
        self.done = self.cuts >= MAX_CUTS

    @property
    def reheat(self) -> float:
        """The share of its step with which a finished model takes in new edges: most cuts are undone."""
        return float(REHEAT_SHARE * CUT ** (-REHEAT_CUTS * self.cuts))

    def restart(self, baseline: Fit) -> None:
        self.restarts += 1
        self.step, self.variance = min(self.step, self.first_step) * RESTART_CUT, baseline.variance
        self.loss, self.rounds, self.epochs, self.cuts = None, 0, 0, 0


def diverged(fit: Fit, baseline: Fit) -> bool:
    return not math.isfinite(fit.loss) or fit.loss > DIVERGED_RATIO * max(baseline.loss, 1)
