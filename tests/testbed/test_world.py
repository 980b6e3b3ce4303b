import numpy as np
import pytest

from dmfpeer.datasets.world import synthetic_world
from dmfpeer.errors import InputError


@pytest.mark.parametrize("hosts", [2, 3, 36, 600])
def test_any_size_is_a_symmetric_positive_matrix_with_distinct_names(hosts):
    world = synthetic_world(hosts)
    (rtt_ms,) = world.rtt_ms
    assert len(set(world.names)) == hosts
    assert (rtt_ms == rtt_ms.T).all()
    assert ((rtt_ms > 0) == ~np.eye(hosts, dtype=bool)).all()
    assert rtt_ms.max() < 700


def test_distances_are_those_of_the_earth():
    world = synthetic_world(36)
    from_frankfurt = dict(zip(world.names, world.rtt_ms[0, world.names.index("fra-1")], strict=True))
    assert from_frankfurt["ams-1"] < 60 < from_frankfurt["iad-1"] < 160 < from_frankfurt["syd-2"]


def test_some_pairs_have_a_faster_relay():
    (rtt_ms,) = synthetic_world(96).rtt_ms
    best_relay_ms = (rtt_ms[:, :, None] + rtt_ms).min(axis=1)
    assert 0.05 < np.mean(best_relay_ms < 0.9 * rtt_ms) < 0.5


def test_the_seed_decides_the_world():
    assert (synthetic_world(9, 1).rtt_ms == synthetic_world(9, 1).rtt_ms).all()
    assert (synthetic_world(9, 1).rtt_ms != synthetic_world(9, 2).rtt_ms).any()


@pytest.mark.parametrize("hosts", [1, 10_001])
def test_a_size_out_of_range_is_refused(hosts):
    with pytest.raises(InputError, match="2 to 10000"):
        synthetic_world(hosts)
