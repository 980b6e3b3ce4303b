"""Which group of hosts explains what one host has seen of its paths.

Evidence is the logarithm of a likelihood ratio, of a fault on a path against none. A path that fits neither,
because some other fault lies on it, gives none, and so faults that overlap do not blur each other.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.model.vectors import Floats
from dmfpeer.tuning import Tuning

Mask = NDArray[np.bool_]

# The shares of round trips that a fault may lose, beyond the usual.
LOSSES, CUT = np.array([0.01, 0.02, 0.05, 0.1, 0.25, 0.6]), np.array([0.99])


class Ranking(NamedTuple):
    group: int
    size: int  # the place of the likeliest size of fault
    certainty: float  # the evidence that there is any fault
    odds: Floats  # by group and size, against the best: 0 for those that are ruled out


def visible(delay_ms: float, noise_ms: Floats, tuning: Tuning) -> Mask:
    """On longer paths the errors of their pasts, which may all lean one way, would pass for evidence."""
    return delay_ms > tuning.visible_noises * noise_ms


def delay_evidence(excess_ms: Floats, noise_ms: Floats, delay_ms: float, tuning: Tuning) -> Floats:
    """`excess_ms` is by how much each path's quickest sample is over its past: infinite if it has none."""
    none = np.exp(-np.square(excess_ms / noise_ms) / 2)
    fault = np.exp(
        -np.square((excess_ms - delay_ms) / np.hypot(noise_ms, tuning.delay_spread * delay_ms)) / 2
    )
    other = np.exp(-tuning.path_evidence)
    # A full queue delays each packet by another amount.
    fault += 2 * other * ((excess_ms > delay_ms) & np.isfinite(excess_ms))
    evidence: Floats = np.log((fault + other) / (none + other)) * visible(delay_ms, noise_ms, tuning)
    return evidence


def loss_evidence(sent: Floats, lost: Floats, usual: Floats, losses: Floats) -> Floats:
    """A line for each of the losses. It holds only if no other fault is there: see `guarded`."""
    return _likelihood(sent, lost, usual + (1 - usual) * losses[:, None]) - _likelihood(sent, lost, usual)


def guarded(evidence: Floats, sent: Floats, lost: Floats, usual: Floats, tuning: Tuning) -> Floats:
    """That evidence, where each path may also have a loss all of its own."""
    own = (lost / np.maximum(sent, 1)).clip(1e-9, 1 - 1e-9)
    other = _likelihood(sent, lost, own) - _likelihood(sent, lost, usual) - tuning.path_evidence
    bounded: Floats = np.logaddexp(evidence, other) - np.logaddexp(0, other)
    return bounded


def rank_groups(groups: Mask, priors: Floats, evidence: Floats, tuning: Tuning) -> Ranking:
    """`groups` has a line for each, and `evidence` for each size of fault. The columns are hosts."""
    sums = groups @ evidence.T
    best, size = np.unravel_index((sums + priors[:, None]).argmax(), sums.shape)
    behind = sums[best, size] + priors[best] - sums - priors[:, None]
    # Groups that differ in a host or two cannot be told further apart than those hosts' evidence goes.
    apart = np.count_nonzero(groups ^ groups[best], axis=1)
    needed = np.minimum(tuning.blame_margin, apart * tuning.path_evidence / 2)
    odds = np.exp(-behind / 2) * (behind < needed[:, None])
    return Ranking(int(best), int(size), float(sums[best, size]), odds)


def loss_insight(groups: Mask, ranking: Ranking, usual: Floats, none_odds: float) -> Floats:
    """What one more probe of each host would tell, on average, against the rivals and against no fault."""
    losses = usual + groups[:, None] * LOSSES[:, None] * (1 - usual)
    best = losses[ranking.group, ranking.size]
    own = _likelihood(1.0, best, best)
    against_rivals = np.tensordot(ranking.odds, own - _likelihood(1.0, best, losses))
    insight: Floats = against_rivals + none_odds * (own - _likelihood(1.0, best, usual))
    return insight


def _likelihood(sent: Floats | float, lost: Floats, loss: Floats) -> Floats:
    return lost * np.log(loss) + (sent - lost) * np.log1p(-loss)
