"""How well predictions match held-out edges."""

from typing import Any, NamedTuple

import numpy as np

from dmfpeer.fit.scales import Floats, Scale

# The spread of residuals is this many times their median size, as in the daemon's model.
SPREAD_PER_MEDIAN = 1.8


class Fit(NamedTuple):
    """`loss` steers training, and is in proportion to the errors. `variance` is that of the usual error."""

    loss: float
    variance: float


def measure_fit(scale: Scale, targets: Floats, weights: Floats, predicted: Floats) -> Fit:
    with np.errstate(all="ignore"):
        errors = np.abs(predicted - targets) / scale.tolerance(targets)
        if not scale.robust:
            variance = float(np.average(np.square(errors, dtype=np.float64), weights=weights))
            return Fit(variance**0.5, variance)
        # Like the robust loss, roots give outliers little say; unlike it, they compare across passes.
        loss = float(np.average(np.sqrt(errors), weights=weights)) ** 2
        return Fit(loss, (SPREAD_PER_MEDIAN * float(np.median(errors))) ** 2)


def score(scale: Scale, targets: Floats, predicted: Floats) -> dict[str, float | None]:
    """Errors in the log's own unit. A true value of 0 has no relative error."""
    truth = scale.values(targets)
    errors = np.abs(scale.values(predicted) - truth)
    relative = errors[truth != 0] / np.abs(truth[truth != 0])
    median, p90 = np.quantile(relative, [0.5, 0.9]).tolist() if len(relative) else (None, None)
    return {
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "median_relative_error": median,
        "p90_relative_error": p90,
    }


def score_bands(scale: Scale, targets: Floats, predicted: Floats) -> list[dict[str, Any]]:
    """The scores within each power of ten of the true value. Only RTTs are sure to be positive."""
    if not scale.robust:
        return []
    # Rounding keeps a value such as 10 in its band after its way through a 32-bit target.
    powers = np.floor(np.log10(scale.values(targets)).round(5))
    return [
        {"from": 10**power, "to": 10 ** (power + 1), "edges": int(inside.sum())}
        | score(scale, targets[inside], predicted[inside])
        for power in np.unique(powers).tolist()
        for inside in [powers == power]
    ]
