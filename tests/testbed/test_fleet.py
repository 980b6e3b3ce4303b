from collections import Counter

import numpy as np
import pytest

from dmfpeer.datasets.fleet import LEVELS, SHAPES, synthetic_fleet, with_wrong_tags
from dmfpeer.errors import InputError


def sharing(fleet, key):
    values = np.array([fleet.tags[name][key] for name in fleet.matrix.names])
    return (values[:, None] == values) & ~np.eye(len(values), dtype=bool)


def sizes(fleet, key):
    return sorted(Counter(tags[key] for tags in fleet.tags.values()).values(), reverse=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("hosts", [2, 3, 37, 300])
def test_any_fleet_is_a_symmetric_positive_matrix_with_nested_tags(hosts, shape):
    fleet = synthetic_fleet(hosts, shape=shape)
    (rtt_ms,) = fleet.matrix.rtt_ms
    assert tuple(fleet.tags) == fleet.matrix.names
    assert (rtt_ms == rtt_ms.T).all()
    assert ((rtt_ms > 0) == ~np.eye(hosts, dtype=bool)).all()
    region, zone, rack = (sharing(fleet, key) for key in LEVELS)
    assert (rack <= zone).all()
    assert (zone <= region).all()


@pytest.mark.parametrize("hosts", [36, 300])
def test_each_level_has_its_own_scale(hosts):
    fleet = synthetic_fleet(hosts)
    region, zone, rack = (sharing(fleet, key) for key in LEVELS)
    medians_ms = [np.median(fleet.matrix.rtt_ms[0, pairs]) for pairs in (rack, zone & ~rack, region & ~zone)]
    assert medians_ms == pytest.approx([0.07, 0.23, 1.5], rel=0.5)


def test_the_shapes():
    regions, datacenter, sites, hub = (synthetic_fleet(300, shape=shape) for shape in SHAPES)
    assert sizes(regions, "region")[:3] == [91, 46, 32]
    assert len(sizes(regions, "zone")) == 36
    assert sizes(datacenter, "zone") == [300]
    assert set(sizes(datacenter, "rack")) == {7, 8}
    assert sizes(sites, "region") == sizes(sites, "rack") == [5] * 60
    assert sizes(hub, "region") == [150] + [10] * 15
    a, b = map(hub.matrix.names.index, ("iad-1", "sfo-1"))
    (rtt_ms,) = hub.matrix.rtt_ms
    assert rtt_ms[a, b] == pytest.approx(rtt_ms[a, 0] + rtt_ms[0, b], rel=0.05)
    with pytest.raises(InputError, match="one of regions, datacenter"):
        synthetic_fleet(9, shape="ring")


def test_the_demo_has_the_hosts_that_the_manual_names():
    names = synthetic_fleet(36).matrix.names
    assert names[0] == "fra-1"
    cities = ("fra", "iad", "syd", "sin", "sfo", "lon", "tyo", "gru", "ams", "bom")
    assert {f"{city}-{number}" for city in cities for number in (1, 2)} <= set(names)


def test_the_order_hides_the_place_and_the_seed_decides_it():
    fleet = synthetic_fleet(300, 1)
    assert np.diagonal(sharing(fleet, "zone"), 1).mean() < 0.15
    assert (fleet.matrix.rtt_ms == synthetic_fleet(300, 1).matrix.rtt_ms).all()
    assert fleet.tags != synthetic_fleet(300, 2).tags


def test_a_share_of_the_tags_can_be_wrong():
    tags = synthetic_fleet(100).tags
    wrong = with_wrong_tags(tags, 0.1)
    assert sum(wrong[name] != tags[name] for name in tags) == 10
    assert all(value in tags.values() for value in wrong.values())
