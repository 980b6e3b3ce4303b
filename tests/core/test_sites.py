"""Racks in zones in regions: hosts find them with no tags, and a third peer answers at every scale."""

import random

import numpy as np
import pytest

from dmfpeer.core import wire
from dmfpeer.core.columns import SELF
from dmfpeer.core.peer import Peer
from dmfpeer.core.query.estimator import PREDICTED
from dmfpeer.core.records import layout, positions
from dmfpeer.model.position import Block, Level, Position
from dmfpeer.sim.links import Conditions
from tests.core.fleet import Fleet, parts

HOSTS = np.arange(48)
RACK, ZONE, REGION = HOSTS // 4, HOSTS // 8, HOSTS // 16
LEVEL = sum(group[:, None] != group for group in (RACK, ZONE, REGION))
OBSERVER = 47


def racks_in_zones_in_regions():
    rng = np.random.default_rng(0)
    link_ms, uplink_ms = rng.uniform(0.02, 0.04, len(HOSTS)), rng.uniform(0.06, 0.12, 12)[RACK]
    regions_ms = np.array([[0, 70, 150], [70, 0, 110], [150, 110, 0]])[np.ix_(REGION, REGION)]
    rtt_ms = link_ms[:, None] + link_ms + (LEVEL > 0) * (uplink_ms[:, None] + uplink_ms)
    noise = np.triu(rng.normal(0, 0.03, LEVEL.shape), 1)
    return (rtt_ms + 1.2 * (LEVEL == 2) + regions_ms) * np.exp(noise + noise.T)


def test_a_fleet_with_no_tags():
    """One test, since each worker would run a shared fixture again."""
    fleet = Fleet(racks_in_zones_in_regions(), neighbors=8, conditions=Conditions(0.02, 0.005)).run(100)
    the_sites_are_the_racks_the_zones_and_the_regions(fleet)
    for level in range(4):
        a_third_peer_is_right_and_knows_how_right(fleet, level)
    one_pair_and_many_get_the_same_answers(fleet)
    a_restarted_peer_answers_within_sites_at_once(fleet)


def rows(fleet):
    return np.array([fleet.peers[OBSERVER].view.resolve(fleet.name(host)) for host in HOSTS])


def labels(fleet):
    return parts(fleet.peers[OBSERVER]).records.sites[rows(fleet)]


def answers(fleet):
    view, everyone = fleet.peers[OBSERVER].view, rows(fleet)
    found = [view.distances(row, everyone, fleet.now) for row in everyone.tolist()]
    return type(found[0])(*np.array(found).transpose(1, 0, 2))


def the_sites_are_the_racks_the_zones_and_the_regions(fleet):
    carried = labels(fleet)
    found = {tuple(HOSTS[(carried == label).any(axis=1)]) for label in np.unique(carried[carried > 0])}
    found = {hosts for hosts in found if len(hosts) > 1}  # a label that no other host takes is no site
    assert found == {tuple(HOSTS[group == each]) for group in (RACK, ZONE, REGION) for each in group}


def a_third_peer_is_right_and_knows_how_right(fleet, level):
    found, pairs = answers(fleet), (level == LEVEL) & (HOSTS[:, None] != HOSTS)
    truth_ms = fleet.links.truth_ms[pairs]
    p50, p90, worst = np.quantile(np.abs(found.rtt_ms[pairs] / truth_ms - 1), [0.5, 0.9, 1])
    assert p50 < 0.05
    assert p90 < 0.1
    assert worst < 0.3
    assert ((found.low_ms[pairs] <= truth_ms) & (truth_ms <= found.high_ms[pairs])).mean() > 0.8
    predicted = pairs & (found.source == PREDICTED)
    assert np.median(found.high_ms[predicted] / found.low_ms[predicted]) < 1.25


def one_pair_and_many_get_the_same_answers(fleet):
    view, everyone, found = fleet.peers[OBSERVER].view, rows(fleet), np.array(answers(fleet))
    a, b = np.repeat(everyone, len(HOSTS)), np.tile(everyone, len(HOSTS))
    paired = np.array(view.distances(a, b, fleet.now))
    singly = np.array([view.distance(*pair, fleet.now) for pair in zip(a.tolist(), b.tolist(), strict=True)])
    assert paired == pytest.approx(found.reshape(len(found), -1), rel=1e-3)
    assert pytest.approx(paired, rel=1e-3) == singly.T


def a_restarted_peer_answers_within_sites_at_once(fleet):
    peer = Peer(fleet.configs[OBSERVER], fleet.now, random.Random(0))
    peer.restore(fleet.peers[OBSERVER].save(fleet.now), fleet.now, 0)
    for a, b in (0, 3), (0, 5), (0, 12), (OBSERVER, 44):
        found = peer.view.distance(*(peer.view.resolve(fleet.name(host)) for host in (a, b)), fleet.now)
        assert found.predicted_ms == pytest.approx(fleet.links.truth_ms[a, b], rel=0.15)


@pytest.mark.parametrize(
    ("field", "value"),
    [("in_sites", np.nan), ("in_sites", -1), ("in_sites", 5), ("to_blocks", np.inf), ("record", 1)],
)
def test_a_position_out_of_range_is_refused(field, value):
    record = bytes(layout.RECORD.itemsize)
    batch = positions.pack(Position((Level(7, 0.1, 0.04, 0.05),), (Block(8, 2.0, 0.05),)))
    wire.check_contents(wire.MODEL_ID, [], record, [], batch.tobytes())
    batch[field] = value
    with pytest.raises(ValueError, match="out of range"):
        wire.check_contents(wire.MODEL_ID, [], record, [], batch.tobytes())


def test_sites_keep_their_labels_while_hosts_are_replaced_and_a_slowed_pair_of_zones_is_relearned():
    fleet = Fleet(racks_in_zones_in_regions()[:24, :24], neighbors=8, conditions=Conditions(0.02)).run(70)

    def own_labels():
        return [parts(fleet.peers[host]).records.sites[SELF].tolist() for host in range(24)]

    before = own_labels()
    for host in 0, 1, 2, 3:  # a whole rack, one host at a time, each with no state
        fleet.start(host, join=20)
        fleet.run(20)
    assert own_labels() == before

    fleet.links.truth_ms[:8, 8:16] += 2
    fleet.links.truth_ms[8:16, :8] += 2
    fleet.until(lambda: fleet.run(4).errors(20, range(16)).max() < 0.25, within=30)
    assert own_labels() == before


def test_a_pair_of_sites_with_an_odd_route_is_right_as_a_block():
    site = np.arange(32) // 4
    rtt_ms = 20.0 * np.abs(site[:, None] - site) + 0.1
    odd = np.ix_(site == 2, site == 6)
    rtt_ms[odd] = rtt_ms.T[odd] = 400
    fleet = Fleet(rtt_ms, neighbors=12).run(70)
    assert np.median(fleet.errors(0, range(8, 12), range(24, 28))) < 0.05
    assert np.quantile(fleet.errors(0), 0.95) < 0.1


def test_hosts_with_no_gap_between_them_form_no_site():
    link_ms = np.linspace(0.1, 0.15, 12)
    fleet = Fleet(link_ms[:, None] + link_ms).run(60)
    assert not parts(fleet.peers[0]).records.sites.any()


def test_a_target_is_placed_in_the_sites_of_its_nearest_prober():
    rtt_ms = racks_in_zones_in_regions()[:24, :24]
    fleet = Fleet(rtt_ms, neighbors=8, targets={0: [4, 8, 16], 20: [21, 4, 8]}).run(70)
    assert fleet.errors(12, [0], range(4, 24)).max() < 0.2
    assert fleet.errors(12, [20], range(1, 24)).max() < 0.2
    mate = fleet.distance(12, 0, 1)  # no prober is in its rack
    assert mate.low_ms < rtt_ms[0, 1] < mate.high_ms
