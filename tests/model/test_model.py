import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dmfpeer.model.credibility import credibility
from dmfpeer.model.filter import SampleFilter
from dmfpeer.model.interval import represented
from dmfpeer.model.update import Evidence, first_fit, improve
from dmfpeer.model.vectors import MIRROR, RANK, from_learned, rtt_interval
from dmfpeer.tuning import DEFAULT


def learn(rtt_ms, steps, seed=0):
    """Every host updates in turn against all the others. Returns their vectors."""
    hosts = len(rtt_ms)
    seeds = np.random.default_rng(seed).normal(size=(hosts, 2, RANK + 1))
    fits = [
        first_fit(float(np.median(np.delete(rtt_ms[host], host))), seeds[host], DEFAULT)
        for host in range(hosts)
    ]
    for _ in range(steps):
        for host in range(hosts):
            others = fits[:host] + fits[host + 1 :]
            evidence = Evidence(
                rtt_ms=np.tile(np.delete(rtt_ms[host], host), (2, 1)),
                vectors=from_learned(np.array([fit.learned for fit in others])),
                spreads=np.array([fit.spread for fit in others]),
                deviations=np.array([fit.deviation for fit in others]),
                widths=np.array([fit.width for fit in others]),
                drift=np.zeros(hosts - 1),
            )
            fits[host] = improve(fits[host], evidence, seeds[host], DEFAULT)
    return from_learned(np.array([fit.learned for fit in fits]))


def train(rtt_ms, steps):
    vectors = learn(rtt_ms, steps).astype(float)
    return (vectors @ vectors[:, MIRROR].T / 2) ** 2


def plane(hosts):
    points = np.random.default_rng(1).uniform(0, 100, (hosts, 2))
    return np.linalg.norm(points[:, None] - points, axis=2) + 2


def test_a_triangle_violation_is_learned():
    rtt_ms = plane(10)
    rtt_ms[:3, 3:6] *= 3
    rtt_ms[3:6, :3] *= 3
    errors = np.abs(train(rtt_ms, 60) / rtt_ms - 1)
    assert np.median(errors[:3, 3:6]) < 0.03


def test_garbled_vectors_are_told_from_learned_ones():
    vectors = learn(plane(20), 30)
    vectors[:2] = from_learned(np.random.default_rng(0).normal(0, 2, (2, 2, RANK + 1)))
    weights = credibility(vectors, np.full(20, 0.02), 50, DEFAULT)
    assert weights[:2].max() < 0.05
    assert weights[2:].min() > 0.95


def test_the_few_measured_pairs_of_a_band_stand_for_its_many_unmeasured_ones():
    measured = np.repeat([0.7, 5.0], [20, 80])
    shares = represented(measured, np.ones(100), np.repeat([0.7, 5.0], [75, 25]), DEFAULT)
    assert shares[:20].sum() / shares.sum() == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize("scale", [1e-3, 100])
def test_the_update_is_free_of_scale(scale):
    rtt_ms = plane(8)
    assert train(rtt_ms * scale, 20) / scale == pytest.approx(train(rtt_ms, 20), rel=0.02)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(2, 6), st.lists(st.floats(-3, 4.4), min_size=36, max_size=36))
def test_any_rtts_give_finite_vectors(hosts, exponents):
    rtt_ms = 10 ** np.reshape(exponents, (6, 6))[:hosts, :hosts]
    predicted_ms = train(np.minimum(rtt_ms, rtt_ms.T), 12)
    assert np.isfinite(predicted_ms).all()


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e4, 1e4), st.floats(0, 3e4), st.floats(1e-6, 1e9), st.floats(1e-4, 16))
def test_an_interval_is_positive_and_holds_its_prediction(root, nearest_ms, typical, width):
    rtt_ms = max(root * abs(root), nearest_ms + 1e-6)
    low_ms, high_ms = rtt_interval(root, rtt_ms, typical, width)
    assert 0 < low_ms <= rtt_ms <= high_ms


def filtered(samples_ms):
    path = SampleFilter(samples_ms[0], DEFAULT)
    return [path.add(sample_ms) for sample_ms in samples_ms[1:]], path.rtt_ms


def test_a_spike_is_held_back():
    assert filtered([20, 20, 90, 20]) == ([True, False, True], 20)


def test_a_new_route_takes_two_samples():
    assert filtered([20, 20, 35, 36]) == ([True, False, True], 35)


def test_a_first_sample_that_was_slow_gives_way_at_once():
    assert filtered([90, 20, 20]) == ([False, True], 20)
    assert filtered([90, 20])[1] == 20


def test_queueing_does_not_raise_the_estimate():
    samples_ms = 50 + np.random.default_rng(0).exponential(2, 500)
    assert filtered(samples_ms.tolist())[1] == pytest.approx(50, abs=1.5)
