import numpy as np
import pytest

from dmfpeer.datasets.world import synthetic_world
from tests.core.fleet import Fleet, parts


def test_a_slowed_host_is_followed_by_a_third_peer():
    fleet = Fleet(24).run(70)
    fleet.links.truth_ms[5] += 80
    fleet.links.truth_ms[:, 5] += 80
    fleet.until(lambda: fleet.errors(0, [5], range(24)).max() < 0.1, within=60)


def test_a_slowed_pair_is_measured_for_a_third_peer():
    fleet = Fleet(24).run(70)
    fleet.links.truth_ms[5, 6] = fleet.links.truth_ms[6, 5] = 3 * fleet.links.truth_ms[5, 6]
    fleet.until(lambda: fleet.errors(0, [5], [6]) < 0.01, within=50)
    assert fleet.distance(0, 5, 6).source == "measured"


def test_scores_keep_coming_from_pairs_that_neither_end_trains_on():
    fleet = Fleet(16).run(100)
    fleet.run(100)
    recent = [score for peer in fleet.peers.values() for score in parts(peer).accuracy.recent()]
    scores = [score.relative_error for score in recent if score.tick > 100]
    assert len(scores) >= 16
    trained_on = np.abs(fleet.outcome().predicted_ms / np.maximum(fleet.links.truth_ms, 1e-9) - 1)
    assert np.median(scores) > 3 * np.median(trained_on)


@pytest.mark.parametrize("hosts", [2, 3, 4])
def test_the_smallest_clusters_predict_and_keep_predicting(hosts):
    fleet = Fleet(hosts).run(30)
    for _ in range(100):
        assert fleet.run(1).distance(0, 0, 1).predicted_ms is not None


def test_the_nearest_peer_is_found_with_few_neighbors():
    fleet = Fleet(36, neighbors=8).run(100)
    truth_ms = np.where(fleet.links.truth_ms > 0, fleet.links.truth_ms, np.inf)
    named_ms = [truth_ms[host, fleet.nearest(host, 1)[0]] for host in range(36)]
    assert np.mean(named_ms - truth_ms.min(axis=1)) < 2


def test_an_old_measurement_gives_way_to_the_prediction():
    fleet = Fleet(6).run(60)
    assert fleet.distance(0, 0, 1).source == "measured"
    fleet.now += 500
    stale = fleet.distance(0, 0, 1)
    assert (stale.source, stale.age_s > 500) == ("predicted", True)


def test_a_cluster_that_starts_tiny_can_still_learn_when_it_grows():
    grown = Fleet(30)
    grown.links.up[2:] = False
    grown.run(300).links.up[:] = True
    assert np.quantile(grown.run(90).errors(0), 0.9) < 0.08


def test_a_member_that_everyone_probes_still_sends_under_4_kb_a_tick():
    rtt_ms = synthetic_world(40).rtt_ms[0] + 20
    rtt_ms[0] = rtt_ms[:, 0] = 5  # nearest to all, so it stays among everyone's neighbors: ten probes a tick
    fleet = Fleet(rtt_ms, neighbors=4).run(30)
    for host in range(1, 40):
        parts(fleet.peers[host]).neighbors.adopt(fleet.peers[host].view.resolve("host-0"))
    before = fleet.run(100).bytes_sent[0]
    assert (fleet.run(100).bytes_sent[0] - before) / 100 < 4000

    fleet.links.truth_ms[0, 1] = fleet.links.truth_ms[1, 0] = 50
    fleet.until(lambda: fleet.distance(0, 0, 1).rtt_ms == pytest.approx(50, rel=0.01), within=15)


def test_a_lone_erratic_member_is_measured_by_nearly_everyone():
    rtt_ms = synthetic_world(60).rtt_ms[0]
    rtt_ms[0] = rtt_ms[:, 0] = np.exp(np.random.default_rng(0).uniform(np.log(100), np.log(1000), 60))
    measured = Fleet(rtt_ms, neighbors=15).run(120).links.measured
    assert measured[0].mean() > 0.9 > 0.65 > measured[1:].mean()
