"""One host's step of the factorization: a robust ridge regression on its neighbors' vectors.

Every scale comes from the host's own median RTT, so that a rack and a planet need the same settings.
"""

import os
from dataclasses import dataclass

import numpy as np

from dmfpeer.model.loss import residual_unit, robust_weight
from dmfpeer.model.vectors import RANK, SIDE, Floats, Vectors

T = lambda name, default: float(os.environ.get(name, default))  # TUNE

# The ridge of dimension k is RIDGE * k: later dimensions are used only where the data asks for them.
RIDGE = T("RIDGE", 5.0)
# The share of the way to the solution that one step moves. Neighbors move at the same time; 1 oscillates.
STEP = T("STEP", 0.7)
# Bounds of a host's spread, the scale of its ordinary residuals.
MIN_SPREAD, MAX_SPREAD = T("MINS", 0.01), T("MAXS", 0.2)
SPREAD_PER_MEDIAN = T("SM", 1.8)
# A route can be far slower than its surroundings, but hardly faster: distrust slow outliers more.
SKEW = T("SKEW", 1.25)
# How much of the neighbors' uncertainty enters the ridge.
CAUTION = T("VB", 1.0)
# Size of the fixed random point that the ridge pulls toward. Were it zero, a dimension that a small
# cluster has no use for would die everywhere, and stay dead when the cluster grows.
SEED_SIZE = T("SEED", 0.02)
ANNEAL = T("ANNEAL", 0.9)
MIN_WIDTH, MAX_WIDTH = 0.02, 4.0
# Steps before the vectors mean anything.
TRAINED_STEPS = 10

_GRADES = np.arange(1.0, RANK + 1)
_DIAGONAL = np.arange(RANK + 1)


@dataclass(frozen=True, slots=True)
class Evidence:
    """What a host knows of the m peers that it has measurements for."""

    rtt_ms: Floats  # (2, m): outgoing and incoming, NaN where unmeasured
    vectors: Vectors  # (m, SIZE)
    spreads: Floats  # (m,) as they published them
    deviations: Floats  # (m,) likewise
    drift: Floats  # (m,) variance added for the age of each measurement


@dataclass(frozen=True, slots=True)
class Fit:
    """A host's vectors, and how well they do."""

    learned: Floats  # (2, RANK + 1): x and a, y and b
    typical_ms: float
    spread: float = MAX_SPREAD
    deviation: float = 0.0  # root mean posterior variance of the factors
    width: float = MAX_WIDTH  # half the 90% interval, in residual units
    steps: int = 0
    variance_shape: Floats | float = 1.0  # posterior variance of each factor, over their mean


def first_fit(typical_ms: float, seed: Floats) -> Fit:
    """A start that predicts about `typical_ms` to everyone. `seed` is (2, RANK) of standard normals."""
    learned = np.full((2, RANK + 1), typical_ms**0.5 / 2)
    learned[:, :RANK] = T("INIT", 0.1) * typical_ms**0.25 * seed
    return Fit(learned, typical_ms)


def quantile(values: Floats, share: float) -> float:
    """An order statistic: many times cheaper than numpy's own on arrays of this size."""
    rank = int(share * values.size)
    return float(np.partition(values, rank, axis=None)[rank])


def improve(fit: Fit, evidence: Evidence, seed: Floats) -> Fit:
    """Reweigh the measurements by their residuals, solve for x and y, and move toward the solution."""
    known = evidence.rtt_ms > 0
    typical_ms = quantile(evidence.rtt_ms[known], 0.5)
    rtt_ms = np.where(known, evidence.rtt_ms, typical_ms)
    unit = residual_unit(rtt_ms, typical_ms)

    # x is solved against the others' [y, 1], and y against their [x, 1].
    others = evidence.vectors.reshape(-1, 2, SIDE).transpose(1, 0, 2)[::-1].astype(np.float64, order="C")
    features = others[..., :-1]
    goal = np.sqrt(rtt_ms) - others[..., -1]
    residual = (goal - (features @ fit.learned[..., None])[..., 0]) / unit
    size = np.abs(residual)

    # Start tolerant and lightly bound: a young fit must not call half of its data outliers.
    youth = ANNEAL**fit.steps
    spread = min(max(SPREAD_PER_MEDIAN * quantile(size[known], 0.5), MIN_SPREAD, 0.1 * youth), MAX_SPREAD)
    variance = (spread**2 + evidence.spreads**2) / 2 + evidence.drift
    skewed = np.where(residual > 0, size * SKEW, size / SKEW)
    weight = known * robust_weight(skewed, variance) / (unit * unit)

    # Variational ALS: the neighbors' own uncertainty is a further ridge, which stops wild extrapolation.
    prior = RIDGE * (1 - 0.9 * youth) / typical_ms**0.5 * _GRADES
    deviations = np.minimum(evidence.deviations, 4 * quantile(evidence.deviations, 0.5))
    doubt = CAUTION * (1 - T("VBY", 1.0) * youth) * (weight @ deviations**2)[:, None] * fit.variance_shape
    weighted = features.transpose(0, 2, 1) * weight[:, None]
    precision = weighted @ features
    ridge = np.full((2, RANK + 1), 1e-3 / typical_ms)
    ridge[:, :RANK] = prior + doubt
    precision[:, _DIAGONAL, _DIAGONAL] += ridge
    pull = weighted @ goal[..., None]
    pull[:, :RANK, 0] += prior * (SEED_SIZE * typical_ms**0.25) * seed
    covariance = np.linalg.inv(precision)
    solution = (covariance @ pull)[..., 0]

    # What each residual would be had neither end trained on it sets the interval's width.
    leverage = np.minimum(np.einsum("skm,smk->sm", covariance @ weighted, features), T("LEVMAX", 0.8))
    width = T("WID", 1.0) * quantile((size / (1 - leverage) ** T("LOO", 1.5))[known], 0.9)

    factor_variance = covariance[:, _DIAGONAL, _DIAGONAL][::-1, :RANK]
    mean_variance = float(factor_variance.sum()) / factor_variance.size
    return Fit(
        learned=fit.learned + STEP * (solution - fit.learned),
        typical_ms=typical_ms,
        spread=spread,
        deviation=mean_variance**0.5,
        width=min(max(width, MIN_WIDTH), MAX_WIDTH),
        steps=fit.steps + 1,
        variance_shape=factor_variance / mean_variance,
    )
