"""A restart at a new address: in the same place, as a pod's is, or in another."""

import numpy as np
import pytest

from tests.core.fleet import Fleet, own_card

# Two regions of two racks. One region is 80 ms from the other.
RACK = np.arange(12) // 3
RTT_MS = 0.1 + 0.4 * (RACK[:, None] != RACK) + 80 * (RACK[:, None] // 2 != RACK // 2)
FAR = range(6, 12)


def restart_at_a_new_address(fleet, host):
    fleet.leave(host)
    saved = fleet.peers[host].save(fleet.now)
    fleet.run(2).links.killed.discard(host)
    peer = fleet.start(host, join=0, host="198.18.9.9")
    peer.restore(saved, fleet.now, 3)
    return peer


def status(fleet, host):
    return fleet.peers[host].view.status.of_self(fleet.now)


@pytest.fixture
def fleet():
    return Fleet(RTT_MS).run(30)


def test_in_the_same_place_a_peer_takes_back_what_it_had_learned(fleet):
    peer = restart_at_a_new_address(fleet, 1)
    assert not status(fleet, 1)["measured"], "nothing is believed before the nearest members confirm it"
    fleet.until(lambda: status(fleet, 1)["trained"], within=5)  # afresh it takes ten updates
    assert {fleet.distance(1, 1, other).source for other in FAR} == {"measured"}
    fleet.until(lambda: fleet.errors(11, [1], FAR).max() < 0.05, within=4)
    assert own_card(peer) in fleet.run(10).peers[11].view.cards
    assert not fleet.peers[11].view.incidents()


def test_in_the_next_rack_it_takes_back_nothing(fleet):
    truth_ms = fleet.links.truth_ms
    truth_ms[1] = truth_ms[:, 1] = RTT_MS[4]
    truth_ms[1, 1], truth_ms[1, 4], truth_ms[4, 1] = 0, 0.1, 0.1
    restart_at_a_new_address(fleet, 1)
    for _ in range(8):
        measured = [other for other in range(12) if fleet.distance(1, 1, other).source == "measured"]
        assert not measured or fleet.errors(1, [1], measured).max() < 0.01
        assert not status(fleet.run(1), 1)["trained"]
    fleet.until(lambda: fleet.errors(1, [1], range(12)).max() < 0.1, within=20)
