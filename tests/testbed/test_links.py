import numpy as np
import pytest

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.errors import InputError
from dmfpeer.testbed.links import Links, choose_hosts, host_names

NAN = np.nan


def make_links(rtt_ms):
    return Links(LatencyMatrix(("fra-1", "fra-2", "syd-1"), np.array([rtt_ms], dtype=float)))


@pytest.fixture
def links():
    return make_links([[0, 2, 300], [4, 0, NAN], [NAN, NAN, 0]])


def test_directions_are_averaged_and_a_missing_pair_stays_cut(links):
    links.lose([2], None, 5)
    np.testing.assert_array_equal(links.truth_ms, [[0, 3, 300], [3, 0, NAN], [300, NAN, 0]])


def test_delays_add_up_and_heal_undoes_everything(links):
    before = links.truth_ms
    links.slow([0], None, 10)
    links.slow([1], [0], 5)
    np.testing.assert_array_equal(links.truth_ms[0], [0, 18, 310])
    links.partition(links.find("FRA-*"))
    np.testing.assert_array_equal(links.truth_ms[0], [0, 18, NAN])
    links.heal()
    np.testing.assert_array_equal(links.truth_ms, before)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda links: links.find("nowhere"), "no host is named"),
        (lambda links: links.cut([0], [0]), "two different hosts"),
        (lambda links: links.partition([0, 1, 2]), "every host"),
        (lambda links: links.slow([0], None, NAN), "from 0 to"),
        (lambda links: links.lose([0], None, 101), "from 0 to 100"),
        (lambda links: make_links(np.full((3, 3), 1e6)), "--unit"),
        (lambda links: choose_hosts(synthetic_world(3), 4), "only 3 hosts"),
        (lambda links: Links(synthetic_world(251)), "2 to 250"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(links, mistake, message):
    before = links.truth_ms
    with pytest.raises(InputError, match=message):
        mistake(links)
    np.testing.assert_array_equal(links.truth_ms, before)


def test_any_labels_become_distinct_safe_names():
    labels = ["New York", "new_york", "aws:us-east-1", "../..", "--join=x", "São Paulo", "10.0.0.1"]
    expected = ("new-york", "new-york-2", "aws-us-east-1", "host", "join-x", "sao-paulo", "10-0-0-1")
    assert host_names(labels) == expected


def test_chosen_hosts_keep_their_own_distances():
    world = synthetic_world(20)
    chosen = choose_hosts(world, 5)
    kept = [world.names.index(name) for name in chosen.names]
    np.testing.assert_array_equal(chosen.rtt_ms[0], world.rtt_ms[0][kept][:, kept])
