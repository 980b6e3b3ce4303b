"""What goes wrong in the field, on the virtual network: deaths, cuts, partitions and names."""

import dataclasses

import numpy as np
import pytest

from dmfpeer.core import limits
from dmfpeer.core.orders import Contact
from dmfpeer.sim.links import Conditions
from tests.core.fleet import FORGETFUL, Fleet, own_card, parts


def incarnations(fleet):
    return [own_card(fleet.peers[host]).incarnation for host in fleet.running()]


def test_peers_that_know_one_address_become_a_cluster():
    fleet = Fleet(24)
    for host in range(24):
        fleet.start(host, join=0)
    fleet.until(fleet.all_alive, within=15)
    fleet.until(lambda: np.quantile(fleet.errors(5), 0.9) < 0.08, within=45)


def test_untrained_vectors_never_answer():
    fleet = Fleet(30).run(4)
    assert {fleet.distance(0, 1, other).source for other in range(2, 30)} <= {"unknown", "measured"}
    assert fleet.distance(0, 1, 2).predicted_ms is None


@pytest.mark.parametrize("hosts", [2, 3, 24])
def test_a_killed_peer_is_dropped_and_a_restarted_one_returns(hosts):
    fleet = Fleet(hosts).run(40)
    fleet.links.up[1] = False
    fleet.until(
        lambda: all(1 not in fleet.nearest(asked) for asked in fleet.running()),
        within=40 if hosts == 2 else 18,
    )
    fleet.until(lambda: fleet.seen_as(1) == {"dead"}, within=40)
    assert fleet.distance(0, 0, 1).source == "unreachable"
    fleet.links.up[1] = True
    fleet.start(1, join=0)
    fleet.until(lambda: all(1 in fleet.nearest(asked) for asked in fleet.running() if asked != 1), within=20)


def test_a_peer_that_leaves_is_left_at_once():
    fleet = Fleet(16).run(20)
    fleet.leave(3)
    fleet.until(lambda: fleet.seen_as(3) == {"left"}, within=5)


def test_an_isolated_peer_kills_nobody():
    fleet = Fleet(12).run(30)
    fleet.cut([0], range(1, 12))
    fleet.run(120)
    assert fleet.nearest(0) == []
    fleet.cut([0], range(1, 12), False)
    fleet.until(fleet.all_alive, within=30)
    assert set(incarnations(fleet)[1:]) == {0}


def test_a_cut_pair_is_unreachable_from_a_third_peer_and_both_stay_alive():
    fleet = Fleet(12).run(40)
    fleet.cut([1], [2])
    fleet.until(
        lambda: all(fleet.distance(asked, 1, 2).source == "unreachable" for asked in range(12)), within=50
    )
    assert 2 not in fleet.nearest(1)
    for _ in range(60):
        assert fleet.run(1).distance(0, 2, 1).rtt_ms is None
    assert set(incarnations(fleet)) == {0}
    fleet.cut([1], [2], False)
    fleet.until(lambda: fleet.distance(0, 1, 2).rtt_ms is not None, within=20)


@pytest.mark.parametrize("loss", [0.05, 0.2])
def test_loss_kills_nobody_and_a_timeout_is_never_an_rtt(loss):
    fleet = Fleet(16, conditions=Conditions(loss=loss)).run(30)
    # Harsher than TCP, which sends again: every lost packet of either direction fails the exchange.
    fleet.links._exchange_loss = 1 - (1 - loss) ** 2
    for _ in range(150):
        fleet.run(1)
        assert not any(peer.view.status.member_counts()["dead"] for peer in fleet.peers.values())
    paths = parts(fleet.peers[0]).paths
    for other in paths.measured():
        path = paths[other].samples
        host = int(fleet.peers[0].view.cards[other].name.removeprefix("host-"))
        assert path.window == pytest.approx([fleet.links.truth_ms[0, host]] * len(path.window))


def test_halves_rejoin_unaided_after_a_partition_longer_than_every_expiry():
    fleet = Fleet(8, tuning=FORGETFUL).run(40)
    fleet.cut(range(4), range(4, 8))
    fleet.run(FORGETFUL.tombstone_ticks + 150)
    assert len(fleet.states(0)) == len(fleet.states(7)) == 4
    fleet.cut(range(4), range(4, 8), False)
    fleet.until(fleet.all_alive, within=40)
    fleet.until(lambda: np.quantile(fleet.errors(0, range(4), range(4, 8)), 0.9) < 0.05, within=60)


def test_a_short_partition_heals_without_killing_anyone_on_their_own_side():
    fleet = Fleet(24).run(40)
    fleet.cut(range(12), range(12, 24))
    fleet.run(150)
    assert max(fleet.nearest(0)) < 12
    fleet.cut(range(12), range(12, 24), False)
    for _ in range(50):
        fleet.run(1)
        assert all(fleet.states(0)[fleet.name(host)] != "dead" for host in range(12))
    assert fleet.all_alive()
    assert len(fleet.nearest(0)) == 23


def test_a_name_that_returns_at_a_new_address_starts_afresh():
    fleet = Fleet(10).run(50)
    fleet.links.truth_ms[1] *= 2
    fleet.links.truth_ms[:, 1] *= 2
    fleet.start(1, join=0, host="198.18.9.9")
    fleet.until(
        lambda: all(peer.view.is_member_host("198.18.9.9") for peer in fleet.peers.values()), within=15
    )
    assert all(
        fleet.distance(asked, asked, 1).source != "measured" or fleet.errors(asked, [asked], [1]) < 0.01
        for asked in range(2, 10)
    )
    fleet.until(lambda: fleet.errors(0, [1], range(10)).max() < 0.1, within=40)
    assert not fleet.peers[1].view.status.problems()


def test_two_live_hosts_with_one_name_are_reported_and_do_not_flap():
    fleet = Fleet(8)
    fleet.links.up[7] = False
    fleet.run(30)
    fleet.links.up[7] = True
    twin = fleet.start(7, join=0, name="HOST-1")
    fleet.run(20)
    settled = own_card(fleet.peers[1])
    fleet.run(100)
    assert all(settled in peer.view.cards for host, peer in fleet.peers.items() if host != 7)
    assert all("name conflict" in "".join(peer.view.status.problems()) for peer in (twin, fleet.peers[1]))
    fleet.links.up[1] = False
    fleet.until(lambda: own_card(twin) in fleet.peers[0].view.cards, within=60)


def test_a_host_that_only_connects_outward_says_so_and_does_not_flap():
    fleet = Fleet(8)
    fleet.links.cut[:, 7] = True
    for host in range(8):
        fleet.start(host, join=0)
    fleet.run(60)
    assert "--advertise" in "".join(fleet.peers[7].view.status.problems())
    before = incarnations(fleet)
    assert fleet.run(300).all_alive()
    assert incarnations(fleet) == before
    assert fleet.errors(0, [7], range(7)).max() < 0.1
    fleet.links.cut[:, 7] = False
    fleet.until(lambda: not fleet.peers[7].view.status.problems(), within=20)


def test_a_host_that_only_connects_outward_is_missed_when_it_dies():
    fleet = Fleet(5)
    fleet.links.cut[:, 4] = True
    fleet.run(60)
    fleet.links.up[4] = False
    fleet.until(lambda: fleet.seen_as(4) == {"dead"}, within=40)


def test_a_rolling_restart_with_wiped_state_keeps_answering_and_new_records_win():
    fleet = Fleet(10).run(60)
    for host in range(1, 10):
        fleet.start(host, join=0)
        fleet.run(15)
        assert np.median(fleet.errors(0)) < 0.05
    fleet.run(40)
    assert fleet.all_alive()
    assert all(fleet.distance(0, host, 0).predicted_ms for host in range(1, 10))
    view, records = fleet.peers[0].view, parts(fleet.peers[0]).records
    for host in range(1, 10):
        assert records.published_at[view.resolve(fleet.name(host))] > 60 + 15 * (host - 1)


def test_state_returns_to_its_size_after_every_peer_is_replaced_ten_times():
    fleet = Fleet(4, tuning=FORGETFUL).run(30)
    for generation in range(10):
        for host in range(1, 4):
            fleet.start(
                host, join=0, name=f"generation-{generation}-{host}", host=f"198.19.{generation}.{host}"
            )
            fleet.run(4)
    fleet.run(FORGETFUL.tombstone_ticks + 200)
    peer = fleet.peers[0]
    assert len(peer.view.hosts()) == 4
    assert len(parts(peer).paths.measured()) == len(parts(peer).neighbors.rows) == 3
    assert not peer.view.status.cuts


def test_a_firewall_between_two_of_three_clouds_drops_them_from_each_others_nearest():
    fleet = Fleet(60, neighbors=25).run(60)
    first, second = range(20), range(20, 40)
    fleet.cut(first, second)
    fleet.run(150)
    assert all(set(fleet.nearest(host)) == set(range(60)) - {host, *second} for host in first)
    assert all(set(fleet.nearest(host)) == set(range(60)) - {host, *first} for host in second)
    assert fleet.all_alive()
    assert (
        max(len(note.cuts) for note in parts(fleet.peers[59]).records.notes.values())
        <= 4 * limits.MAX_LISTED_CUTS
    )


def test_new_tags_reach_everyone():
    fleet = Fleet(12).run(10)
    fleet.peers[3].set_tags({"role": "db"})
    card = own_card(fleet.peers[3])
    fleet.until(lambda: all(card in peer.view.cards for peer in fleet.peers.values()), within=8)


def test_tags_changed_across_a_quick_restart_without_state_reach_everyone():
    fleet = Fleet(8).run(10)
    peer = fleet.start(3, join=0, tags={"role": "db"})
    fleet.until(lambda: all(own_card(peer) in other.view.cards for other in fleet.peers.values()), 10)


def test_a_peer_learns_its_address_from_the_first_exchange():
    fleet = Fleet(2)
    seed, joiner = (
        type(fleet.start(host, join=host))(dataclasses.replace(fleet.configs[host], host=""), 0.0, fleet._rng)
        for host in range(2)
    )
    contact = Contact("", "127.0.1.1", 7470)
    request = parts(joiner).messages.request(contact)
    parts(joiner).messages.accept(contact, parts(seed).messages.respond(request, "127.0.1.2"))
    assert {card.host for card in seed.view.cards[:2]} == {"127.0.1.1", "127.0.1.2"}
    assert seed.view.cards[:2] == joiner.view.cards[1::-1]
