"""How far predictions are from the truth."""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dmfpeer.sim.algorithm import Observed, Outcome
from dmfpeer.sim.links import Links

# Roughly a rack, a zone, near and far zones, neighboring cities, a continent, an ocean, and beyond.
BAND_EDGES_MS = (0.0, 0.12, 0.4, 1.0, 5.0, 20.0, 50.0, 100.0, 200.0, np.inf)
# The points at which a distribution is drawn.
CURVE_SHARES = np.linspace(0, 1, 201)

Floats = NDArray[np.float64]
Pairs = NDArray[np.bool_]


@dataclass(frozen=True)
class Errors:
    """The error on a set of ordered pairs. The quantiles are of |predicted - true| / true."""

    pairs: int
    p50: float
    p75: float
    p90: float
    p99: float
    stress: float
    median_absolute_ms: float
    unknown: float  # the share of pairs without a prediction


@dataclass(frozen=True)
class Band:
    """The error on the pairs whose true RTT is at least `from_ms` and under `to_ms`."""

    from_ms: float
    to_ms: float | None
    unmeasured: Errors | None
    measured: Errors | None
    interval_coverage: float | None  # on unmeasured pairs


@dataclass(frozen=True)
class AnswerBand:
    """One peer's answers for all pairs of a band, measured or not."""

    from_ms: float
    to_ms: float | None
    errors: Errors | None
    interval_coverage: float | None


@dataclass(frozen=True)
class Scores:
    """A run's accuracy. A field is None where it has no pairs to go by."""

    unmeasured: Errors | None
    measured: Errors | None
    all: Errors | None
    answered: Errors | None  # all pairs, by what a query would return instead of the model's prediction
    nearest_regret_ms: float | None
    interval_coverage: float | None  # on unmeasured pairs
    bands: tuple[Band, ...]


def scorable(links: Links) -> Pairs:
    """The pairs of different live hosts that have a true RTT now."""
    running = links.running
    pairs: Pairs = (links.truth_ms > 0) & np.outer(running, running) & ~links.cut
    np.fill_diagonal(pairs, False)
    return pairs


def absolute_errors_ms(truth_ms: Floats, predicted_ms: Floats, pairs: Pairs) -> Floats:
    # No prediction counts as 0 ms, an error of 100%: keeping silent must not improve a score.
    return np.abs(np.nan_to_num(predicted_ms[pairs]) - truth_ms[pairs])


def relative_errors(truth_ms: Floats, predicted_ms: Floats, pairs: Pairs) -> Floats:
    return absolute_errors_ms(truth_ms, predicted_ms, pairs) / truth_ms[pairs]


def error_quantiles(truth_ms: Floats, predicted_ms: Floats, pairs: Pairs) -> Floats:
    """The relative error at each of `CURVE_SHARES`."""
    # Sorting is faster than selecting this many quantiles.
    ordered = np.sort(relative_errors(truth_ms, predicted_ms, pairs))
    return ordered[np.rint(CURVE_SHARES * (len(ordered) - 1)).astype(np.intp)]


def errors(truth_ms: Floats, predicted_ms: Floats, pairs: Pairs) -> Errors | None:
    if not pairs.any():
        return None
    true_ms, absolute_ms = truth_ms[pairs], absolute_errors_ms(truth_ms, predicted_ms, pairs)
    p50, p75, p90, p99 = np.quantile(absolute_ms / true_ms, (0.5, 0.75, 0.9, 0.99)).tolist()
    return Errors(
        pairs=len(true_ms),
        p50=p50,
        p75=p75,
        p90=p90,
        p99=p99,
        stress=float(np.linalg.norm(absolute_ms) / np.linalg.norm(true_ms)),
        median_absolute_ms=float(np.median(absolute_ms)),
        unknown=float(np.isnan(predicted_ms[pairs]).mean()),
    )


def nearest_regret_ms(truth_ms: Floats, answered_ms: Floats, pairs: Pairs) -> float | None:
    """The mean RTT from a host to the peer that it names nearest, less that to its true nearest."""
    if not pairs.any():
        return None
    named_ms, best_ms = named_nearest_ms(truth_ms, answered_ms, pairs)
    return float(np.mean(named_ms - best_ms))


def named_nearest_ms(truth_ms: Floats, answered_ms: Floats, pairs: Pairs) -> tuple[Floats, Floats]:
    """For each row with a pair: the true RTT to the column that is answered nearest, and to the nearest."""
    asked = pairs.any(axis=1)
    pairs, truth_ms = pairs[asked], truth_ms[asked]
    # A peer without an answer ranks last, yet ahead of one that cannot be scored.
    ranks = np.where(pairs, np.nan_to_num(answered_ms[asked], nan=sys.float_info.max), np.inf)
    return truth_ms[np.arange(len(ranks)), ranks.argmin(axis=1)], np.where(pairs, truth_ms, np.inf).min(
        axis=1
    )


def interval_coverage(truth_ms: Floats, outcome: Outcome | Observed, pairs: Pairs) -> float | None:
    if outcome.low_ms is None or outcome.high_ms is None or not pairs.any():
        return None
    return float(((outcome.low_ms <= truth_ms) & (truth_ms <= outcome.high_ms))[pairs].mean())


def answer_bands(
    truth_ms: Floats, observed: Observed, pairs: Pairs, by_ms: Floats | None = None
) -> tuple[AnswerBand, ...]:
    """`by_ms` puts each pair in its band, if the truth is not to."""
    return tuple(
        AnswerBand(
            *edges, errors(truth_ms, observed.rtt_ms, inside), interval_coverage(truth_ms, observed, inside)
        )
        for edges, inside in _bands(truth_ms if by_ms is None else by_ms, pairs)
    )


def _bands(truth_ms: Floats, pairs: Pairs) -> Iterator[tuple[tuple[float, float | None], Pairs]]:
    """The edges and the pairs of each band that has any."""
    for from_ms, to_ms in itertools.pairwise(BAND_EDGES_MS):
        inside = pairs & (from_ms <= truth_ms) & (truth_ms < to_ms)
        if inside.any():
            yield (from_ms, to_ms if to_ms < np.inf else None), inside


def score(links: Links, outcome: Outcome, measured: Pairs | None = None) -> Scores:
    """Score an outcome against the links as they are now.

    To compare two algorithms on the same pairs, pass the `measured` of one when scoring the other.
    """
    truth_ms, pairs = links.truth_ms, scorable(links)
    seen = links.measured if measured is None else measured

    def apart(chosen: Pairs) -> tuple[Errors | None, Errors | None]:
        predicted_ms = outcome.predicted_ms
        return errors(truth_ms, predicted_ms, chosen & ~seen), errors(truth_ms, predicted_ms, chosen & seen)

    bands = (
        Band(*edges, *apart(inside), interval_coverage(truth_ms, outcome, inside & ~seen))
        for edges, inside in _bands(truth_ms, pairs)
    )
    return Scores(
        *apart(pairs),
        all=errors(truth_ms, outcome.predicted_ms, pairs),
        answered=errors(truth_ms, outcome.answered_ms, pairs),
        nearest_regret_ms=nearest_regret_ms(truth_ms, outcome.answered_ms, pairs),
        interval_coverage=interval_coverage(truth_ms, outcome, pairs & ~seen),
        bands=tuple(bands),
    )
