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

# The shares of round trips that a fault may lose, beyond the usual. The last is a cut.
LOSSES = np.array([0.01, 0.02, 0.05, 0.1, 0.25, 0.6, 0.99])


class Ranking(NamedTuple):
    group: int
    size: int  # the place of the likeliest size of fault
    certainty: float  # the evidence that there is any fault
    unsettled: list[Mask]  # for each group that is not yet ruled out, likeliest first: the hosts that tell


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
    scores = sums.max(axis=1) + priors
    best = int(scores.argmax())
    unsettled = []
    for rival in (-scores).argsort().tolist():
        apart = groups[best] ^ groups[rival]
        needed = min(tuning.blame_margin, np.count_nonzero(apart) * tuning.path_evidence / 2)
        if scores[best] - scores[rival] < needed:
            unsettled.append(apart)
    return Ranking(best, int(sums[best].argmax()), float(sums[best].max()), unsettled)


def _likelihood(sent: Floats, lost: Floats, loss: Floats) -> Floats:
    return lost * np.log(loss) + (sent - lost) * np.log1p(-loss)
