import numpy as np
import pytest

from dmfpeer.core.gossip.reports import choose_reports
from dmfpeer.core.query.decisions import Placement, detour
from dmfpeer.core.query.estimator import UNREACHABLE
from dmfpeer.core.query.view import UnknownHost
from dmfpeer.core.records import layout
from dmfpeer.model.vectors import RANK, from_learned
from dmfpeer.tuning import DEFAULT
from tests.core.fleet import FORGETFUL, Fleet, parts


def names(view, found):
    return [view.cards[entry.row].name for entry in found]


def place(view, clients, rows, objective, limit, now):
    placement = Placement(view, rows)
    for client in clients:
        placement.add_client(client, now)
    return placement.best(objective, limit, now)


@pytest.fixture(scope="module")
def line():
    """Six hosts on a line, with a slow direct path between the first and the third."""
    places = np.array([0, 10, 20, 45, 100, 130.0])
    rtt_ms = np.abs(places[:, None] - places) + 1
    rtt_ms[0, 2] = rtt_ms[2, 0] = 80
    fleet = Fleet(rtt_ms).run(50)
    return fleet.peers[5].view, fleet.now


@pytest.mark.parametrize(
    ("objective", "best", "cost_ms"),
    [("mean", "host-2", 31), ("max", "host-3", 56), ("quorum", "host-1", 11)],
)
def test_placement_follows_the_objective(line, objective, best, cost_ms):
    view, now = line
    clients = [view.resolve(f"host-{host}") for host in (1, 2, 4)]
    ranked = place(view, clients, view.select({}), objective, 6, now)
    found = dict(zip(names(view, ranked), (entry.cost_ms for entry in ranked), strict=True))
    assert found[best] == pytest.approx(min(found.values()), rel=0.1)
    assert found[best] == pytest.approx(cost_ms, rel=0.02)


def test_only_relays_that_beat_the_direct_path_are_offered(line):
    view, now = line
    a, b, c = (view.resolve(f"host-{host}") for host in (0, 2, 4))
    assert names(view, detour(view, a, b, {}, 5, now)[1]) == ["host-1", "host-3"]
    assert detour(view, a, c, {}, 5, now)[1] == []


def test_a_relay_gets_around_a_cut():
    fleet = Fleet(6).run(30)
    fleet.cut([1], [2])
    view = fleet.run(40).peers[0].view
    direct, relays = detour(view, view.resolve("host-1"), view.resolve("host-2"), {}, 9, fleet.now)
    assert direct.source == UNREACHABLE
    assert len(relays) == 4


def test_every_peer_answers_for_a_target_and_only_those_that_list_it_probe_it():
    probers = range(0, 24, 2)
    fleet = Fleet(25, targets={24: probers}).run(100)
    assert np.flatnonzero(fleet.links.measured[24]).tolist() == list(probers)
    assert fleet.states(1)["host-24"] == "target"
    assert fleet.distance(1, 2, 24).source == "measured"
    assert fleet.distance(1, 3, 24).source == "predicted"
    assert np.median(fleet.errors(1, range(1, 24, 2), [24])) < 0.15
    assert 24 not in fleet.nearest(0)
    fleet.links.up[24] = False
    fleet.until(lambda: fleet.distance(1, 3, 24).source == "unreachable", within=70)


def test_a_target_is_forgotten_with_its_last_prober():
    fleet = Fleet(4, targets={3: [2]}, tuning=FORGETFUL).run(30)
    assert fleet.distance(0, 1, 3).source == "unknown"
    fleet.links.up[2] = False
    fleet.run(FORGETFUL.tombstone_ticks + 60)
    with pytest.raises(UnknownHost):
        fleet.distance(0, 1, 3)


def test_an_unsure_prediction_loses_to_a_sure_one_that_is_a_little_slower():
    places = np.arange(0.0, 200, 10)
    fleet = Fleet(np.abs(places[:, None] - places) + 1).run(60)
    view = fleet.peers[19].view
    client, nearer, farther = (view.resolve(f"host-{host}") for host in (3, 8, 9))
    records = parts(fleet.peers[19]).records
    records.reported[:] = 0  # leaves only predictions

    def best():
        ranked = place(view, [client], np.array([nearer, farther]), "mean", 1, fleet.now)
        return ranked[0]

    assert best().row == nearer
    records.traits[[client, nearer], layout.WIDTH] = 0.1, 4
    assert best() == (farther, pytest.approx(61, rel=0.1))


def test_members_publish_their_nearest_their_worst_fitted_and_their_paths_to_hubs():
    rtt_ms = np.arange(10.0, 110)
    root = np.sqrt(rtt_ms * 1.1).astype(np.float32)
    root[[70, 80]] *= 1.4
    root[50:55] *= 1.05
    learned = np.zeros((100, 2, RANK + 1))
    learned[..., RANK] = 5
    learned[50:55, :, RANK] = 1  # near to everyone
    reports = choose_reports(rtt_ms, root, from_learned(learned), np.zeros(100, bool), DEFAULT).tolist()
    assert reports[:3] == [0, 1, 2]
    assert sorted(reports[3:5]) == [70, 80]
    assert sorted(reports[5:]) == [50, 51, 52, 53, 54]
