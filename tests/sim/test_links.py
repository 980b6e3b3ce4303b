import numpy as np
import pytest

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.errors import InputError
from dmfpeer.sim.links import MAX_HOSTS, Conditions, Links, check_size

SAMPLES = 20_000


def flat(hosts=3, levels_ms=(10.0,)):
    return LatencyMatrix(tuple(map(str, range(hosts))), np.multiply.outer(levels_ms, 1 - np.eye(hosts)))


def one_by_one(links, source, target, count):
    return np.array([links.probe(source, target) for _ in range(count)], dtype=float)


def at_once(links, source, target, count):
    return links.probe_many(np.full(count, source), np.full(count, target))


both_ways_to_probe = pytest.mark.parametrize("probe", [one_by_one, at_once])


@both_ways_to_probe
def test_a_probe_reads_the_matrix_and_is_tallied(probe):
    links = Links(flat(), 10)
    links.truth_ms[0, 1] += 50
    assert probe(links, 0, 1, 2).tolist() == [60, 60]
    assert links.probes.tolist() == [2, 0, 0]
    assert np.argwhere(links.measured).tolist() == [[0, 1], [1, 0]]


@both_ways_to_probe
def test_a_missing_pair_loses_probes_and_carries_exchanges(probe):
    links = Links(flat(), 10)
    links.truth_ms[0, 1] = np.nan
    assert np.isnan(probe(links, 0, 1, 1)).all()
    assert links.probe(0, 1) is None
    assert links.carries(0, 1)


@both_ways_to_probe
def test_nothing_passes_a_cut_or_reaches_a_host_that_is_down(probe):
    links = Links(flat(), 10)
    links.cut[0, 1] = True
    links.up[2] = False
    for target in (1, 2):
        assert np.isnan(probe(links, 0, target, 1)).all()
        assert not links.carries(0, target)


@both_ways_to_probe
def test_noise_comes_at_the_stated_rates_and_only_adds_delay(probe):
    jittered = probe(Links(flat(), 10, Conditions(jitter=0.1)), 0, 1, SAMPLES)
    assert jittered.min() >= 10
    assert jittered.mean() == pytest.approx(11, abs=0.05)
    spiked = probe(Links(flat(), 10, Conditions(spikes=0.05)), 0, 1, SAMPLES)
    assert (spiked >= 20).mean() == pytest.approx(0.05, abs=0.01)
    lossy = probe(Links(flat(), 10, Conditions(loss=0.2)), 0, 1, SAMPLES)
    assert np.isnan(lossy).mean() == pytest.approx(0.2, abs=0.02)


def test_loss_fails_an_exchange_less_often_than_a_probe():
    links = Links(flat(), 10, Conditions(loss=0.3))
    assert 0.95 < np.mean([links.carries(0, 1) for _ in range(SAMPLES)]) < 0.99


@pytest.mark.parametrize(
    ("frame_ticks", "expected_ms"), [(None, [1, 1, 2, 2, 3, 3, 3]), (1, [1, 2, 3, 1, 2, 3, 1])]
)
def test_frames_span_the_run_or_cycle(frame_ticks, expected_ms):
    links, seen_ms = Links(flat(levels_ms=(1.0, 2.0, 3.0)), 6, Conditions(frame_ticks=frame_ticks)), []
    for tick in range(7):
        links.advance(tick)
        seen_ms.append(links.probe(0, 1))
    assert seen_ms == expected_ms


def test_churn_is_the_same_for_every_algorithm_and_spares_a_host_held_down():
    quiet, busy = (Links(flat(400), 600, Conditions(churn=0.2, jitter=0.1)) for _ in range(2))
    quiet.up[0] = busy.up[0] = False
    for tick in range(600):
        quiet.advance(tick)
        busy.advance(tick)
        at_once(busy, 1, 2, 3)
        assert not quiet.up[0]
    assert (quiet.up == busy.up).all()
    assert quiet.up.mean() == pytest.approx(0.8, abs=0.06)


def test_too_many_hosts_are_refused():
    with pytest.raises(InputError, match="sample"):
        check_size(LatencyMatrix(tuple(map(str, range(MAX_HOSTS + 1))), np.zeros((1, 1, 1))))
