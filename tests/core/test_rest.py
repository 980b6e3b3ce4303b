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


def test_a_peer_that_news_has_missed_fetches_it_though_nobody_greets_it(fleet, monkeypatch):
    monkeypatch.setattr(fleet.peers[9], "greeted", lambda *_: None)
    parts(fleet.peers[3]).identity.revise(tags={"role": "db"})
    card = own_card(fleet.peers[3])
    for host, peer in fleet.peers.items():
        if host not in (3, 9):
            parts(peer).members.merge(card)
        parts(peer).spreading.forget(peer.view.resolve("host-3"))
    fleet.until(lambda: card in fleet.peers[9].view.cards, within=3)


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


def test_hosts_that_go_silent_together_share_one_incident(fleet):
    fleet.run(40).links.up[10:16] = False
    names = [fleet.name(host) for host in range(10, 16)]
    listed = fleet.run(50).peers[0].view.incidents()
    assert [(each.kind, each.hosts) for each in listed if set(each.hosts) & set(names)] == [("down", names)]
