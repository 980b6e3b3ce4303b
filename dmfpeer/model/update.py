"""One host's step of the factorization: a robust Bayesian regression on its neighbors' vectors.

Its scales come from the host's own median RTT, so that a rack and a planet need the same settings.
Arrays have a leading axis of two: x is solved against the others' y, and y against their x.
"""

from dataclasses import dataclass, field

import numpy as np

from dmfpeer.model.credibility import credibility
from dmfpeer.model.interval import MAX_WIDTH, interval_width, represented
from dmfpeer.model.loss import MAX_SPREAD, MIN_SPREAD, residual_unit, robust_weight
from dmfpeer.model.quantile import quantile
from dmfpeer.model.vectors import LEARNED, RANK, Floats, Vectors

# The share of the way to the solution that one step moves. Neighbors move at the same time; 1 oscillates.
STEP = 0.7
# The spread follows the median residual, or the 80th percentile if a whole group of paths is misfitted.
SPREAD_PER_MEDIAN, SPREAD_PER_Q80 = 1.5, 0.5
# A fit to few paths leaves residuals that are too small: the median is raised by this many over their count.
FITTED_PATHS, MAX_RAISE = 18, 0.4
# A path is more often far slower than its like than far faster, so a slow one is discounted sooner.
SKEW = 1.2
# No route explains a residual this large: the other host is faulty, and its weight falls to nothing.
FAULTY_RESIDUAL = 1.5
# A path under this share of the typical RTT leads to a mate, a host of the same site. With many sites, the
# vectors could fit those paths only at the cost of all others. So one whose root is predicted too high by
# MATE_MISFIT is given up on: it keeps MATE_WEIGHT, and does not widen the interval.
MATE_SHARE, MATE_MISFIT, MATE_WEIGHT = 0.05, 0.5, 0.25
# A young fit is tolerant, or it would call half of its data outliers. This much of that is left after a step.
TOLERANCE_DECAY = 0.9
# It is also lightly bound, and for longer: finer structure grows slowly, and not at all under a firm prior.
FREEDOM_DECAY = 0.97
# Steps before the vectors mean anything, and after which nothing of the fit's youth is left.
TRAINED_STEPS, MATURE_STEPS = 10, 200

# Three things hold the solution back. The first: it should resemble its kin, the hosts whose own vectors
# would best explain its measurements. The r-th best has the weight (1 + r / KIN)^-KIN_FALLOFF, and more
# the nearer it is, down to KIN_RADIUS typical RTTs. KIN_FREEDOM is variance allowed beyond theirs.
KIN_STRENGTH, KIN, KIN_FALLOFF, KIN_RADIUS, KIN_FREEDOM = 1.1, 3, 2.5, 0.1, 0.002
MAX_KIN = 64
# The second: this share of the neighbors' own uncertainty (variational ALS), against wild extrapolation.
CAUTION = 0.7
# The third: a ridge of RIDGE * k on dimension k, which keeps the vectors from drifting.
RIDGE = 0.7
# Sizes of the host's fixed random offset: at the start, and for ever. Without it, a dimension that a
# small cluster has no use for would die everywhere, and stay dead when the cluster grows.
FIRST_SEED_SIZE, SEED_SIZE = 0.1, 0.01

# All three are there to predict unmeasured pairs. Where fewer than SPARSE of the pairs are unmeasured, the
# vectors' job turns into carrying the measurements to third hosts, and the three relax down to this share.
SPARSE, LEAST_RESTRAINT = 0.35, 0.05

# A residual would be 1 / (1 - leverage) times as large had one end not trained on it. This is for both.
LEFT_OUT_POWER, MAX_LEVERAGE = 1.6, 0.8

_KINSHIPS = (1 + np.arange(MAX_KIN) / KIN) ** -KIN_FALLOFF
_GRADES = np.arange(1.0, RANK + 1)
# The ridge and the freedom of each factor, then of the bias, for a typical RTT of 1.
_RIDGES = np.append(RIDGE * _GRADES, 0)
_FREEDOMS = np.append(KIN_FREEDOM / _GRADES, 0.01)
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
    spread: float = MAX_SPREAD
    deviation: float = 0.0  # root mean posterior variance of the factors
    width: float = MAX_WIDTH  # half the 90% interval, in residual units
    steps: int = 0
    covariance: Floats | None = None  # (2, RANK + 1, RANK + 1): the posterior of `learned`


def first_fit(typical_ms: float, seed: Floats) -> Fit:
    """A start that predicts about `typical_ms` to everyone. `seed` is (2, RANK + 1) of standard normals."""
    learned = FIRST_SEED_SIZE * typical_ms**0.25 * seed
    learned[:, RANK] = typical_ms**0.5 / 2
    return Fit(learned, typical_ms)


def improve(fit: Fit, evidence: Evidence, seed: Floats) -> Fit:
    """Reweigh the measurements by their residuals, solve for x and y, and move toward the solution."""
    known = evidence.rtt_ms > 0
    typical_ms = quantile(evidence.rtt_ms[known], 0.5)
    rtt_ms = np.where(known, evidence.rtt_ms, typical_ms)
    unit = residual_unit(rtt_ms, typical_ms)
    sparsity = min(evidence.unmeasured / SPARSE, 1)
    restraint = (1 - FREEDOM_DECAY ** (fit.steps * evidence.pace)) * max(sparsity, LEAST_RESTRAINT)

    columns = evidence.vectors.T.astype(np.float64, order="C")
    features = columns[_FEATURES]  # (2, RANK + 1, m)
    roots = np.sqrt(rtt_ms)
    goal = roots - columns[_OFFSETS]
    excess = (fit.learned[:, None] @ features)[:, 0] - goal
    size = np.abs(excess) / unit
    ordered = np.sort(size[known])
    median = ordered[len(ordered) // 2] * (1 + min(FITTED_PATHS / rtt_ms.shape[1], MAX_RAISE) * sparsity)
    scale = max(SPREAD_PER_MEDIAN * median, SPREAD_PER_Q80 * ordered[len(ordered) * 4 // 5])
    spread = min(max(float(scale), MIN_SPREAD, 0.1 * TOLERANCE_DECAY**fit.steps), MAX_SPREAD)
    # Where many residuals are far out, the fit is wrong and not they. A robust loss would cling to it.
    tempered = size / max(scale / MAX_SPREAD, 1)
    variance = (spread**2 + evidence.spreads**2) / 2 + evidence.drift
    plausible = known / (1 + np.square(np.square(tempered / FAULTY_RESIDUAL)))
    plausible *= credibility(evidence.vectors, evidence.spreads, typical_ms)
    given_up = (rtt_ms < MATE_SHARE * typical_ms) & (excess > MATE_MISFIT * roots)
    weight = robust_weight(tempered * np.where(excess < 0, SKEW, 1 / SKEW), variance) * plausible
    weight *= np.where(given_up, MATE_WEIGHT, 1) / (unit * unit)
    weighted = features * weight[:, None]
    gram, moment = weighted @ features.transpose(0, 2, 1), weighted @ goal[..., None]

    others = columns[LEARNED]
    misfit = np.einsum("skm,skm->m", others, gram @ others - 2 * moment)
    kin = misfit.argsort()[:MAX_KIN]
    kinship = _KINSHIPS[: len(kin)] * (plausible / (rtt_ms + KIN_RADIUS * typical_ms)).sum(axis=0)[kin]
    variances = np.zeros_like(seed) if fit.covariance is None else _factor_variances(fit.covariance)
    precision, pull = _kin_prior(others.take(kin, axis=2), kinship, typical_ms, variances, seed)
    precision *= KIN_STRENGTH * restraint
    pull *= KIN_STRENGTH * restraint
    # Records carry one number for a host's uncertainty; this host's own says how it is shared out.
    usual_deviation = quantile(evidence.deviations, 0.5) + 1e-12
    deviations = np.minimum(evidence.deviations, 2 * usual_deviation)
    caution = (weight @ deviations**2)[:, None] * variances[::-1] / (fit.deviation**2 + 1e-30)
    _diagonal(precision)[:] += _RIDGES / typical_ms**0.5 + CAUTION * restraint * caution + 1e-3 / typical_ms

    covariance = np.linalg.inv(precision + gram)
    solution = (covariance @ (pull + moment))[..., 0]
    deviation = (float(_factor_variances(covariance).sum()) / (2 * RANK)) ** 0.5

    leverage = np.minimum(np.einsum("skm,skm->sm", covariance @ weighted, features), MAX_LEVERAGE)
    stands_for = (known & ~given_up) * represented(
        roots[0] + excess[0], evidence.deviations / usual_deviation, evidence.unmeasured_roots
    )
    left_out = size / (1 - leverage) ** (LEFT_OUT_POWER * sparsity)
    return Fit(
        learned=fit.learned + STEP * (solution - fit.learned),
        typical_ms=typical_ms,
        spread=spread,
        deviation=deviation,
        width=interval_width(left_out, stands_for, fit.width, evidence.widths),
        steps=fit.steps + 1,
        covariance=covariance,
    )


def root_variance(covariance: Floats, vectors: Vectors) -> Floats:
    """The posterior variance of the predicted root to each of these hosts, summed over both directions."""
    features = vectors.T.astype(np.float64, order="C")[_FEATURES]
    variance: Floats = np.einsum("skm,skm->m", covariance @ features, features)
    return variance


def _kin_prior(
    others: Floats, kinship: Floats, typical_ms: float, variances: Floats, seed: Floats
) -> tuple[Floats, Floats]:
    """A Gaussian fitted to other hosts' own vectors: its precision, and that times its mean."""
    kinship = kinship / kinship.sum()
    mean = others @ kinship
    offsets = others - mean[..., None]
    scatter = (offsets * kinship) @ offsets.transpose(0, 2, 1)
    freedom = _FREEDOMS * typical_ms**0.5
    freedom[RANK] *= typical_ms**0.5
    _diagonal(scatter)[:] += variances + freedom
    precision = np.linalg.inv(scatter).astype(np.float64, copy=False)
    return precision, precision @ (mean + SEED_SIZE * typical_ms**0.25 * seed)[..., None]


def _factor_variances(covariance: Floats) -> Floats:
    variances = np.abs(_diagonal(covariance))
    variances[:, RANK] = 0
    return variances


def _diagonal(matrices: Floats) -> Floats:
    """A writable view of the diagonals."""
    return matrices.reshape(2, -1)[:, :: RANK + 2]
