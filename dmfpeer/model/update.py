"""One host's step of the factorization: a robust Bayesian regression on its neighbors' vectors.

Its scales come from the host's own median RTT, so that a rack and a planet need the same settings.
Arrays have a leading axis of two: x is solved against the others' y, and y against their x.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.model.credibility import credibility
from dmfpeer.model.interval import MAX_WIDTH, interval_width, represented
from dmfpeer.model.loss import MAX_SPREAD, MIN_SPREAD, residual_unit, robust_weight
from dmfpeer.model.quantile import quantile
from dmfpeer.model.vectors import LEARNED, RANK, Floats, Vectors
from dmfpeer.tuning import Tuning

_MOST_ALIKE = 64  # the rest would have next to no weight
# For each factor its number, and 0 for the bias.
_DIMENSIONS = np.append(np.arange(1.0, RANK + 1), 0)
# Of another host's array: what x and y are multiplied with, and the bias that is added.
_FEATURES = np.column_stack([LEARNED[::-1, :RANK], LEARNED[::-1, RANK] - 1])
_OFFSETS = LEARNED[::-1, RANK]


@dataclass(frozen=True, slots=True)
class Evidence:
    """What a host knows of the m peers that it has measurements for."""

    rtt_ms: Floats  # (2, m): outgoing and incoming, NaN where unmeasured
    vectors: Vectors  # (m, SIZE)
    spreads: Floats  # (m,) as they published them
    deviations: Floats  # (m,) likewise
    widths: Floats  # (m,) likewise; 0 while untrained
    drift: Floats  # (m,) variance added for the age of each measurement
    unmeasured: float = 1.0  # the share of the members that it has no measurement for
    pace: float = 1.0  # what a step counts for: less where the others' vectors are renewed slowly
    unmeasured_roots: Floats = field(default_factory=lambda: np.empty(0))  # as predicted, to some of those


@dataclass(frozen=True, slots=True)
class Fit:
    """A host's vectors, and how well they do."""

    learned: Floats  # (2, RANK + 1): x and a, y and b
    typical_ms: float
    spread: float = MAX_SPREAD  # the scale of ordinary residuals
    deviation: float = 0.0  # root mean posterior variance of the factors
    width: float = MAX_WIDTH  # half the 90% interval, in residual units
    steps: int = 0
    covariance: Floats | None = None  # (2, RANK + 1, RANK + 1): the posterior of `learned`


class _Regression(NamedTuple):
    """The measurements as a weighted least-squares problem. Arrays over measurements are (2, m)."""

    typical_ms: float
    spread: float
    sparsity: float  # 1 where many pairs are unmeasured, falling to 0 where none is
    columns: Floats  # (SIZE, m): the others' vectors
    features: Floats  # (2, RANK + 1, m)
    rtt_ms: Floats
    predicted_roots: Floats
    residuals: Floats  # their sizes, in residual units
    trust: Floats  # in the other host
    known: NDArray[np.bool_]
    weight: Floats
    gram: Floats
    moment: Floats


def first_fit(typical_ms: float, seed: Floats, tuning: Tuning) -> Fit:
    """A start that predicts about `typical_ms` to everyone. `seed` is (2, RANK + 1) of standard normals."""
    learned = 10 * tuning.seed_size * typical_ms**0.25 * seed
    learned[:, RANK] = typical_ms**0.5 / 2
    return Fit(learned, typical_ms)


def improve(fit: Fit, evidence: Evidence, seed: Floats, tuning: Tuning) -> Fit:
    regression = _weigh(fit, evidence, tuning)
    precision, pull = _prior(fit, evidence, regression, seed, tuning)
    solution, covariance = _solve(regression, precision, pull)
    return Fit(
        learned=fit.learned + tuning.step * (solution - fit.learned),
        typical_ms=regression.typical_ms,
        spread=regression.spread,
        deviation=(float(_factor_variances(covariance).sum()) / (2 * RANK)) ** 0.5,
        width=_calibrate(fit, evidence, regression, covariance, tuning),
        steps=fit.steps + 1,
        covariance=covariance,
    )


def _weigh(fit: Fit, evidence: Evidence, tuning: Tuning) -> _Regression:
    """Give each measurement a weight: less for an outlier, an old one, or one of a faulty host."""
    known = evidence.rtt_ms > 0
    typical_ms = quantile(evidence.rtt_ms[known], 0.5)
    rtt_ms = np.where(known, evidence.rtt_ms, typical_ms)
    unit, roots = residual_unit(rtt_ms, typical_ms), np.sqrt(rtt_ms)
    sparsity = min(evidence.unmeasured / tuning.sparse_share, 1)
    columns = evidence.vectors.T.astype(np.float64, order="C")
    features, goal = columns[_FEATURES], roots - columns[_OFFSETS]
    excess = (fit.learned[:, None] @ features)[:, 0] - goal
    residuals = np.abs(excess) / unit

    ordered = np.sort(residuals[known])
    median = ordered[len(ordered) // 2] * (1 + min(tuning.fitted_paths / rtt_ms.shape[1], 0.4) * sparsity)
    scale = float(max(tuning.spread_per_median * median, ordered[len(ordered) * 4 // 5] / 2))
    # A young fit is tolerant, or it would call half of its measurements outliers.
    spread = min(max(scale, MIN_SPREAD, 0.1 * tuning.tolerance_decay**fit.steps), MAX_SPREAD)
    # Where many residuals are far out, the fit is wrong and not they. A robust loss would cling to it.
    tempered = residuals / max(scale / MAX_SPREAD, 1)
    variance = (spread**2 + evidence.spreads**2) / 2 + evidence.drift
    trust = known / (1 + np.square(np.square(tempered / tuning.faulty_residual)))
    trust *= credibility(evidence.vectors, evidence.spreads, typical_ms, tuning)
    weight = robust_weight(tempered, variance) * trust / unit**2
    weighted = features * weight[:, None]
    gram, moment = weighted @ features.transpose(0, 2, 1), weighted @ goal[..., None]
    return _Regression(
        typical_ms, spread, sparsity, columns, features, rtt_ms, predicted_roots=roots + excess,
        residuals=residuals, trust=trust, known=known, weight=weight, gram=gram, moment=moment,
    )  # fmt: skip


def _prior(
    fit: Fit, evidence: Evidence, regression: _Regression, seed: Floats, tuning: Tuning
) -> tuple[Floats, Floats]:
    """A Gaussian around the hosts that look most like this one: its precision, and that times its mean.

    Those are the hosts whose own vectors would best explain this one's measurements.
    """
    typical_ms, others = regression.typical_ms, regression.columns[LEARNED]
    misfit = np.einsum("skm,skm->m", others, regression.gram @ others - 2 * regression.moment)
    alike = misfit.argsort()[:_MOST_ALIKE]
    nearness = regression.trust / (regression.rtt_ms + tuning.alike_radius * typical_ms)
    likeness = (1 + np.arange(len(alike)) / tuning.alike_hosts) ** -2.5 * nearness.sum(axis=0)[alike]
    likeness /= likeness.sum()
    others = others.take(alike, axis=2)
    mean = others @ likeness
    offsets = others - mean[..., None]
    scatter = (offsets * likeness) @ offsets.transpose(0, 2, 1)
    variances = np.zeros_like(seed) if fit.covariance is None else _factor_variances(fit.covariance)
    freedom = tuning.prior_freedom * typical_ms**0.5 / np.maximum(_DIMENSIONS, 1)
    freedom[RANK] = tuning.bias_freedom * typical_ms
    _diagonal(scatter)[:] += variances + freedom

    # The prior is there to predict unmeasured pairs. Without those, the vectors only carry measurements.
    firmness = (1 - tuning.prior_decay ** (fit.steps * evidence.pace)) * max(regression.sparsity, 0.05)
    precision = np.linalg.inv(scatter) * (tuning.prior_strength * firmness)
    # Without the host's fixed random offset, a dimension that a small cluster has no use for would die
    # everywhere, and stay dead when the cluster grows.
    pull = precision @ (mean + tuning.seed_size * typical_ms**0.25 * seed)[..., None]
    # The neighbors' own uncertainty adds to the ridge (variational ALS), which stops wild extrapolation.
    deviations = np.minimum(evidence.deviations, 2 * quantile(evidence.deviations, 0.5) + 2e-12)
    caution = (regression.weight @ deviations**2)[:, None] * variances[::-1] / (fit.deviation**2 + 1e-30)
    ridge = tuning.ridge / typical_ms**0.5 * _DIMENSIONS
    _diagonal(precision)[:] += ridge + tuning.caution * firmness * caution + 1e-3 / typical_ms
    return precision, pull


def _solve(regression: _Regression, precision: Floats, pull: Floats) -> tuple[Floats, Floats]:
    """The posterior's mean and covariance."""
    covariance = np.linalg.inv(precision + regression.gram).astype(np.float64, copy=False)
    return (covariance @ (pull + regression.moment))[..., 0], covariance


def _calibrate(
    fit: Fit, evidence: Evidence, regression: _Regression, covariance: Floats, tuning: Tuning
) -> float:
    """The interval's width, from the residual that each pair would have had if it had not been measured."""
    features, power = regression.features, tuning.left_out_power * regression.sparsity
    leverage = regression.weight * np.einsum("skm,skm->sm", covariance @ features, features)
    left_out = regression.residuals / (1 - np.minimum(leverage, 0.8)) ** power
    deviations = evidence.deviations / (quantile(evidence.deviations, 0.5) + 1e-12)
    stands_for = represented(regression.predicted_roots[0], deviations, evidence.unmeasured_roots, tuning)
    return interval_width(left_out, regression.known * stands_for, fit.width, evidence.widths)


def root_variance(covariance: Floats, vectors: Vectors) -> Floats:
    """The posterior variance of the predicted root to each of these hosts, summed over both directions."""
    features = vectors.T.astype(np.float64, order="C")[_FEATURES]
    variance: Floats = np.einsum("skm,skm->m", covariance @ features, features)
    return variance


def _factor_variances(covariance: Floats) -> Floats:
    variances = np.abs(_diagonal(covariance))
    variances[:, RANK] = 0
    return variances


def _diagonal(matrices: Floats) -> Floats:
    """A writable view of the diagonals."""
    return matrices.reshape(2, -1)[:, :: RANK + 2]
