import numpy as np
import pytest

from dmfpeer.core.answers import Answers, UnknownHost
from dmfpeer.core.decisions import detour, place
from dmfpeer.core.membership import TOMBSTONE_TICKS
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
    found = {
        name: entry.cost_ms
        for entry in place(answers, clients, objective, {}, 6, now)
        for name in names(answers, [entry])
    }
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
