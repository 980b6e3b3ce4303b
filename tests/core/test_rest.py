"""A settled cluster says little, and still hears of everything."""

import numpy as np
import pytest

from dmfpeer.core.gossip.greetings import GREETING
from dmfpeer.core.members.cards import member_id
from dmfpeer.sim.links import Conditions
from tests.core.fleet import Fleet, own_card, parts

HOSTS = 24


@pytest.fixture(scope="module")
def fleet():
    """The tests take it over from each other, and each leaves it settled."""
    return Fleet(HOSTS, neighbors=8, conditions=Conditions(jitter=0.02)).run(150)


def test_at_rest_it_sends_little_and_both_ends_of_a_path_keep_it_measured(fleet):
    before = sum(fleet.bytes_sent)
    fleet.run(100)
    assert (sum(fleet.bytes_sent) - before) / HOSTS / 100 < 900
    ages_s = [
        fleet.distance(other := int(name.removeprefix("host-")), other, host).age_s
        for host, peer in fleet.peers.items()
        for name in peer.view.status.of_self(fleet.now)["neighbors"]
    ]
    assert np.quantile(ages_s, 0.9) < 30


def test_a_card_that_nobody_pushes_is_fetched(fleet):
    fleet.peers[3].set_tags({"role": "db"})
    parts(fleet.peers[3]).spreading.forget(0)
    card = own_card(fleet.peers[3])
    fleet.until(lambda: all(card in peer.view.cards for peer in fleet.peers.values()), within=6)


@pytest.mark.parametrize("rtt_ms", [np.nan, -1.0, np.inf, 20_000.0])
def test_a_wrong_or_replayed_greeting_overturns_no_measurement(fleet, rtt_ms):
    name = fleet.peers[0].view.status.of_self(fleet.now)["measured"][0]
    before = fleet.distance(0, 0, other := int(name.removeprefix("host-")))
    for _ in range(20):
        fleet.peers[0].greeted(GREETING.pack(member_id(name), 0, rtt_ms, 0), fleet.now)
    assert fleet.distance(0, 0, other) == before


def test_a_killed_daemon_is_dead_everywhere_in_ten_ticks(fleet):
    fleet.links.killed.add(5)
    fleet.until(lambda: fleet.seen_as(5) == {"dead"}, within=10)
