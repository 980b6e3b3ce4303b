import numpy as np
import pytest

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.links import Links
from dmfpeer.sim.scores import score

TRUTH_MS = np.array([[0, 10, 30], [10, 0, 100], [30, 100, 0]], dtype=float)


@pytest.fixture
def links():
    return Links(LatencyMatrix(("a", "b", "c"), TRUTH_MS[None]), 1)


def outcome(predicted_ms, **interval):
    return Outcome(predicted_ms, predicted_ms, np.zeros(3, dtype=int), **interval)


def test_measured_pairs_are_scored_apart(links):
    links.probe(0, 1)
    scores = score(links, outcome(np.where(links.measured, TRUTH_MS, TRUTH_MS * 1.2)))
    assert (scores.measured.pairs, scores.measured.p90) == (2, 0)
    assert scores.unmeasured.pairs == 4
    assert (scores.unmeasured.p50, scores.unmeasured.stress) == pytest.approx((0.2, 0.2))
    assert scores.unmeasured.median_absolute_ms == pytest.approx(13)
    assert [(band.from_ms, band.measured is None) for band in scores.bands] == [
        (5, False),
        (20, True),
        (100, True),
    ]


def test_missing_pairs_and_hosts_that_are_down_are_not_scored(links):
    links.truth_ms[0, 1] = np.nan
    assert score(links, outcome(TRUTH_MS)).all.pairs == 5
    links.up[2] = False
    assert score(links, outcome(TRUTH_MS)).all.pairs == 1


def test_no_answer_counts_as_a_full_error(links):
    errors = score(links, outcome(np.full((3, 3), np.nan))).all
    assert (errors.p50, errors.stress, errors.unknown) == (1, 1, 1)


def test_regret_is_the_extra_rtt_to_the_peer_named_nearest(links):
    answered_ms = TRUTH_MS.copy()
    answered_ms[0, 1] = np.nan  # so a names c: 30 ms instead of 10
    assert score(links, outcome(answered_ms)).nearest_regret_ms == pytest.approx(20 / 3)


def test_coverage_counts_unmeasured_pairs_only(links):
    links.probe(0, 1)
    interval = {"low_ms": np.zeros((3, 3)), "high_ms": np.full((3, 3), 50.0)}
    assert score(links, outcome(TRUTH_MS, **interval)).interval_coverage == 0.5
    assert score(links, outcome(TRUTH_MS)).interval_coverage is None
