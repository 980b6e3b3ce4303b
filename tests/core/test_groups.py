"""Tags and sites as the ends of a query, the sites' names, and tags that contradict them."""

import random

import numpy as np
import pytest

from dmfpeer.core.columns import SELF
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.members.cards import DEAD, Card
from dmfpeer.core.peer import Peer
from dmfpeer.core.query import groups
from dmfpeer.core.query.estimator import SAME_HOST, UNREACHABLE
from dmfpeer.core.query.gauges import gauged_sites, gauged_tags
from dmfpeer.core.query.tag_check import CHECK_EVERY_TICKS, TagCheck
from dmfpeer.core.query.tags import UnknownTag
from dmfpeer.datasets.fleet import LEVELS, synthetic_fleet, with_wrong_tags
from tests.core.fleet import Fleet, parts

PLACES = synthetic_fleet(300).tags


def peer_that_knows(tags, places=PLACES):
    """A peer whose members have these tags, and have found the sites of `places`."""
    first, *others = places
    peer = Peer(PeerConfig(first, "127.0.0.1", 1, tags.get(first, {})), 0, random.Random(0))
    peer.introduce([Card(name, "127.0.0.1", 1, tags=tags.get(name, {})) for name in others])
    labels = {}
    for name, place in places.items():
        carried = [labels.setdefault((key, place[key]), len(labels) + 1) for key in reversed(LEVELS)]
        parts(peer).records.sites[peer.view.resolve(name), :3] = carried
    return peer


def hosts_by_site(view):
    return {name: {view.cards[row].name for row in site.rows} for name, site in view.sites().by_name.items()}


@pytest.fixture(scope="module")
def true_sites():
    return hosts_by_site(peer_that_knows(PLACES).view)


def test_each_place_is_one_site_named_by_its_outermost_tag(true_sites):
    expected = {}
    for key in LEVELS:
        for value in {place[key] for place in PLACES.values()}:
            hosts = frozenset(name for name, place in PLACES.items() if place[key] == value)
            expected.setdefault(hosts, f"{key}={value}")
    assert true_sites == {name: hosts for hosts, name in expected.items()}


def test_hosts_that_disagree_leave_the_tree_whole(true_sites):
    peer = peer_that_knows(PLACES)
    labels = parts(peer).records.sites
    a, b, c = (peer.view.resolve(f"fra-{number}") for number in (2, 3, 4))
    labels[a, 1:] = labels[a, 2], 0, 0, 0  # lacks its zone
    labels[b] = 9999, *labels[b, :4]  # has a label of its own
    labels[c, :3] = labels[c, 2::-1]  # has them in the wrong order
    assert hosts_by_site(peer.view) == true_sites


@pytest.mark.parametrize("seed", range(3))
def test_wrong_tags_are_reported_and_spoil_few_names(true_sites, seed):
    tags = with_wrong_tags(PLACES, 0.05, seed)
    view = peer_that_knows(tags).view
    kept = true_sites.keys() & hosts_by_site(view).keys()
    assert kept >= {name for name, hosts in true_sites.items() if len(hosts) > 4}
    wrong = {name for name in tags if tags[name] != PLACES[name]}
    assert {view.cards[entry.row].name for entry in view.sites().misplaced} == wrong


def test_names_without_tags_or_with_tags_that_repeat_are_unique(true_sites):
    untagged = hosts_by_site(peer_that_knows({}).view)
    assert sorted(map(sorted, untagged.values())) == sorted(map(sorted, true_sites.values()))
    short = {
        name: tags | {"zone": tags["zone"][-1], "rack": tags["rack"][-1]} for name, tags in PLACES.items()
    }
    view = peer_that_knows(short).view
    assert hosts_by_site(view)["region=fra/zone=b/rack=2"] == true_sites["rack=fra-b2"]
    assert groups.resolve(view, "region=fra/zone=b").rows.size == len(true_sites["zone=fra-b"])
    assert not view.sites().misplaced


def test_roles_and_places_with_no_gap_between_them_contradict_nothing():
    rng = random.Random(0)
    tags = {name: place | {"role": rng.choices(["web", "db"], [9, 1])[0]} for name, place in PLACES.items()}
    merged = {
        name: place | {"zone": place["zone"].replace("fra-b", "fra-a")} for name, place in PLACES.items()
    }
    view = peer_that_knows(tags, merged).view
    assert not view.sites().misplaced
    assert not {"zone=fra-a", "zone=fra-b"} & hosts_by_site(view).keys()


def test_a_site_of_a_few_regions_is_named_by_them_all():
    peer = peer_that_knows(PLACES)
    for region in ("lon", "ams"):
        parts(peer).records.sites[peer.view.select({"region": region}), 3] = 9999
    assert [site.name for site in peer.view.site("region=ams+lon").inner] == ["region=ams", "region=lon"]


def test_a_host_reports_its_own_wrong_tag_until_it_is_corrected():
    peer = peer_that_knows(PLACES | {"fra-1": PLACES["fra-1"] | {"region": "mars"}})
    check = TagCheck(peer.view)
    for expected in (0, 1):
        for _ in range(CHECK_EVERY_TICKS):
            check.tick()
        assert len(check.problems()) == expected
    assert "region=mars, but its RTTs put it among the hosts with region=fra" in check.problems()[0]
    peer.set_tags(PLACES["fra-1"])
    assert not check.problems()


def test_metrics_take_whole_keys_and_whole_levels_within_their_bound():
    view = peer_that_knows({name: place | {"serial": name} for name, place in PLACES.items()}).view
    for limit, keys in (256, LEVELS), (50, LEVELS[:2]), (0, ()):
        expected = {f"{key}={place[key]}" for place in PLACES.values() for key in keys}
        assert {group.name for group in gauged_tags(view, limit)} == expected
    assert [len(gauged_sites(view, limit)) for limit in (0, 5, 20)] == [0, 5, 12]


def test_a_host_goes_before_a_tag_and_a_tag_of_the_dead_is_known():
    view = (peer := peer_that_knows(PLACES)).view
    peer.introduce([Card("region=fra", "127.0.0.1", 2, tags={"role": "db"})])
    (row,) = groups.resolve(view, "region=fra").rows.tolist()
    parts(peer).members.put(row, view.cards[row], news=False, state=DEAD)
    assert not view.select({"role": "db"}).size
    table = groups.Groups(view, [groups.of_host(view, SELF), groups.resolve(view, "role=db")])
    assert table.distances(0, np.arange(2), 0).source.tolist() == [SAME_HOST, UNREACHABLE]
    with pytest.raises(UnknownTag, match="did you mean 'region=fra'"):
        groups.resolve(view, "regoin=FRA")


def test_groups_are_answered_by_their_median_pair_with_an_interval_for_most():
    region = np.arange(20) // 10
    link_ms = np.linspace(0.1, 0.3, 20)
    fleet = Fleet(link_ms[:, None] + link_ms + 40 * (region[:, None] != region))
    for host in range(20):
        fleet.start(host, join=0, tags={"region": f"r{region[host]}"})
    view = fleet.run(40).peers[0].view
    assert list(view.sites().by_name) == ["region=r0", "region=r1"]
    table = groups.Groups(view, groups.by_tag(view, "region", view.select({})))
    a, b = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]).T
    found = table.distances(a, b, fleet.now)
    assert found.rtt_ms[1] == found.rtt_ms[2]
    for cell in range(4):
        pairs = (region[:, None] == a[cell]) & (region == b[cell]) & ~np.eye(20, dtype=bool)
        truth_ms = fleet.links.truth_ms[pairs]
        assert found.rtt_ms[cell] == pytest.approx(np.median(truth_ms), rel=0.05)
        assert ((found.low_ms[cell] <= truth_ms) & (truth_ms <= found.high_ms[cell])).mean() >= 0.85
