"""The searches for caches and voters, against trying every set."""

import itertools

import numpy as np
import pytest

from dmfpeer.core.query import voters
from dmfpeer.core.query.caches import choose_caches
from dmfpeer.datasets.fleet import synthetic_fleet
from dmfpeer.datasets.world import synthetic_world

HOSTS = 16


def finish(steps):
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value.tolist()


def every_set(labels, count):
    sets = np.array(list(itertools.combinations(range(len(labels)), count)))
    return sets[(np.diff(np.sort(labels[sets])) > 0).all(axis=1)]


@pytest.fixture(params=[(1, HOSTS), (3, HOSTS), (5, HOSTS), (3, 6), (5, 5)], ids=str)
def problem(request):
    count, values = request.param
    return np.nan_to_num(synthetic_world(HOSTS, count + values).rtt_ms[0]), np.arange(HOSTS) % values, count


@pytest.mark.parametrize("objective", [np.mean, np.max])
def test_caches_are_the_best_set(problem, objective):
    rtt_ms, labels, count = problem
    chosen = finish(choose_caches(rtt_ms, labels, count, worst=objective is np.max))
    assert len(set(labels[chosen])) == count
    best_ms = objective(rtt_ms[:, every_set(labels, count)].min(axis=2), axis=0).min()
    assert objective(rtt_ms[:, chosen].min(axis=1)) == pytest.approx(best_ms)


@pytest.mark.parametrize("weight", [0, 1])
def test_voters_are_the_best_set_with_its_best_leader(problem, weight):
    rtt_ms, labels, count = problem
    access_ms, sets = weight * rtt_ms[:4].mean(axis=0), every_set(labels, count)
    chosen = finish(voters.choose_voters(rtt_ms.__getitem__, access_ms, labels, count))
    assert len(set(labels[chosen])) == count
    costs_ms = access_ms[sets] + np.sort(rtt_ms[sets[:, :, None], sets[:, None]])[:, :, count // 2]
    cost_ms = access_ms[chosen[0]] + np.sort(rtt_ms[chosen[0], chosen])[count // 2]
    assert cost_ms == pytest.approx(costs_ms.min())


def test_a_few_leaders_are_enough_to_try(monkeypatch):
    fleet = synthetic_fleet(300)
    rtt_ms = np.nan_to_num(fleet.matrix.rtt_ms[0])
    labels = np.unique([tags["region"] for tags in fleet.tags.values()], return_inverse=True)[1]
    commits_ms = []
    for most in (30, 300):
        monkeypatch.setattr(voters, "MAX_LEADERS", most)
        chosen = finish(voters.choose_voters(rtt_ms.__getitem__, np.zeros(300), labels, 5))
        commits_ms.append(np.sort(rtt_ms[chosen[0], chosen])[2])
    assert commits_ms[0] <= 1.02 * commits_ms[1]


def test_a_loss_keeps_the_leader_or_takes_the_best_survivor_or_ends_the_quorum():
    places = np.array([0, 1, 10, 14, 30.0])
    rtt_ms, free = abs(places[:, None] - places), np.zeros(5)
    assert [voters.without(lost, rtt_ms, free) for lost in (0, 1, 4)] == [(2, 9), (0, 14), (0, 10)]
    assert voters.without(0, rtt_ms, np.array([0, 0, 50, 50, 0])) == (1, 13)
    assert voters.without(1, rtt_ms[:2, :2], free[:2]) == (None, np.inf)
    cut_ms = np.array([[0, 1, 1], [1, 0, np.inf], [1, np.inf, 0]])
    assert voters.without(0, cut_ms, free[:3]).leader is None
