"""Paths whose samples are far from steady: the answer is the floor, and its interval is what was seen."""

import numpy as np
import pytest

from tests.core.fleet import Fleet


def disturb(fleet, extra_ms):
    """`extra_ms(rng, hosts)` is added to each probe between two hosts."""
    probe, rng = fleet.links.probe, np.random.default_rng(0)
    fleet.links.probe = lambda a, b: probe(a, b) + extra_ms(rng, {a, b})
    return fleet


def test_a_path_of_two_routes_is_steady_at_the_faster_with_an_interval_that_holds_both():
    rtt_ms = np.full((6, 6), 90.0)
    rtt_ms[0, 1:3] = rtt_ms[1:3, 0] = 20, 30
    fleet = disturb(Fleet(rtt_ms), lambda rng, hosts: 40 * (hosts == {0, 1} and rng.random() < 0.5)).run(60)
    for _ in range(200):
        assert fleet.run(1).nearest(0, 1) == [1]
        assert [fleet.distance(asked, 0, 1).rtt_ms for asked in range(6)] == pytest.approx([20] * 6)
        assert all(fleet.distance(end, 0, 1).high_ms >= 60 for end in (0, 1))


@pytest.mark.parametrize("seed", [0, 4])
def test_a_host_whose_probes_mostly_queue_is_answered_at_its_floor(seed):
    fleet = Fleet(12, seed=seed)
    disturb(fleet, lambda rng, hosts: rng.uniform(50, 400) * (1 in hosts and rng.random() < 0.6)).run(200)
    others = [0, *range(2, 12)]
    for _ in range(20):
        assert all(fleet.run(1).errors(asked, [1], others).max() < 0.15 for asked in (0, 1, 5))
    assert all(fleet.distance(1, 1, other).high_ms > fleet.links.truth_ms[1, other] + 50 for other in others)
