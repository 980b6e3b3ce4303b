import numpy as np
import pytest

from dmfpeer.core import records
from dmfpeer.core.answers import Answers, UnknownHost
from dmfpeer.core.decisions import detour, place
from dmfpeer.core.links import choose_links
from dmfpeer.core.membership import TOMBSTONE_TICKS
from dmfpeer.model.vectors import RANK, from_learned
from tests.core.fleet import Fleet


def names(answers, found):
    return [answers.directory.cards[entry.row].name for entry in found]


@pytest.fixture(scope="module")
def line():
    """Six hosts on a line, with a slow direct path between the first and the third."""
    places = np.array([0, 10, 20, 45, 100, 130.0])
    rtt_ms = np.abs(places[:, None] - places) + 1
    rtt_ms[0, 2] = rtt_ms[2, 0] = 80
    fleet = Fleet(rtt_ms).run(50)
    return Answers(fleet.peers[5]), fleet.now


@pytest.mark.parametrize(
    ("objective", "best", "cost_ms"),
    [("mean", "host-2", 31), ("max", "host-3", 56), ("quorum", "host-1", 11)],
)
def test_placement_follows_the_objective(line, objective, best, cost_ms):
    answers, now = line
    clients = [answers.resolve(f"host-{host}") for host in (1, 2, 4)]
    *_, ranked = place(answers, clients, answers.select({}), objective, 6, now)
    found = dict(zip(names(answers, ranked), (entry.cost_ms for entry in ranked), strict=True))
    assert found[best] == pytest.approx(min(found.values()), rel=0.1)
    assert found[best] == pytest.approx(cost_ms, rel=0.02)


def test_only_relays_that_beat_the_direct_path_are_offered(line):
    answers, now = line
    a, b, c = (answers.resolve(f"host-{host}") for host in (0, 2, 4))
    assert names(answers, detour(answers, a, b, {}, 5, now)[1]) == ["host-1", "host-3"]
    assert detour(answers, a, c, {}, 5, now)[1] == []


def test_a_relay_gets_around_a_cut():
    fleet = Fleet(6).run(30)
    fleet.cut([1], [2])
    answers = Answers(fleet.run(40).peers[0])
    direct, relays = detour(answers, answers.resolve("host-1"), answers.resolve("host-2"), {}, 9, fleet.now)
    assert direct.source == "unreachable"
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
    fleet = Fleet(4, targets={3: [2]}).run(30)
    assert fleet.distance(0, 1, 3).source == "unknown"
    fleet.links.up[2] = False
    fleet.run(TOMBSTONE_TICKS + 60)
    with pytest.raises(UnknownHost):
        fleet.distance(0, 1, 3)


def test_a_doubtful_prediction_loses_to_a_sure_one_that_is_a_little_slower():
    places = np.arange(0.0, 200, 10)
    fleet = Fleet(np.abs(places[:, None] - places) + 1).run(60)
    answers = Answers(fleet.peers[19])
    client, nearer, farther = (answers.resolve(f"host-{host}") for host in (3, 8, 9))
    directory = answers.directory
    directory.records["peers"] = directory.links[:] = 0  # leaves only predictions

    def best():
        *_, ranked = place(answers, [client], np.array([nearer, farther]), "mean", 1, fleet.now)
        return ranked[0]

    assert best().row == nearer
    directory.traits[[client, nearer], records.WIDTH] = 0.1, 4
    assert best() == (farther, pytest.approx(61, rel=0.1))


def test_members_publish_their_nearest_their_worst_fitted_and_their_paths_to_hubs():
    rtt_ms = np.arange(10.0, 110)
    root = np.sqrt(rtt_ms * 1.1).astype(np.float32)
    root[[70, 80]] *= 1.4
    root[50:55] *= 1.05
    learned = np.zeros((100, 2, RANK + 1))
    learned[..., RANK] = 5
    learned[50:55, :, RANK] = 1  # near to everyone
    links = choose_links(rtt_ms, root, from_learned(learned)).tolist()
    assert links[:3] == [0, 1, 2]
    assert sorted(links[3:5]) == [70, 80]
    assert sorted(links[5:]) == [50, 51, 52, 53, 54]
