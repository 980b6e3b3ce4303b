"""What a peer says when it, a pair or an address is cut off from the rest."""

import dataclasses

import numpy as np
import pytest

from dmfpeer.core.members.cards import member_id
from tests.core.fleet import FORGETFUL, Fleet


def problems(fleet, host):
    return "\n".join(fleet.peers[host].view.status.problems())


def sources(fleet, asked, hosts):
    return {fleet.distance(asked, a, b).source for a in hosts for b in hosts if a < b}


@pytest.mark.parametrize(
    ("inside", "words"), [([0], "isolated"), ([0, 1, 2], "may be the one that is cut off")]
)
def test_a_peer_that_is_cut_off_says_so_and_never_calls_the_others_pairs_unreachable(inside, words):
    fleet = Fleet(16).run(60)
    outside = range(len(inside), 16)
    fleet.cut(inside, outside)
    for _ in range(120):
        assert "unreachable" not in sources(fleet.run(1), 0, outside)
    assert words in problems(fleet, 0)
    assert {fleet.distance(0, 0, other).source for other in outside} == {"unreachable"}
    fleet.cut(inside, outside, False)
    fleet.until(lambda: not problems(fleet, 0) and fleet.errors(0).max() < 0.1, within=60)


@pytest.mark.parametrize("fault", ["blocked", "refused"])
def test_a_pair_that_cannot_talk_is_unreachable_at_every_peer_whatever_the_reason(fault):
    fleet = Fleet(8).run(50)
    getattr(fleet.links, fault).update({(1, 2), (2, 1)})
    fleet.run(40)
    for _ in range(60):
        assert fleet.run(1).all_alive()
        assert {fleet.distance(asked, 1, 2).source for asked in range(8)} == {"unreachable"}
    assert "'host-2'" in problems(fleet, 1)
    assert not problems(fleet, 0)
    getattr(fleet.links, fault).clear()
    fleet.until(lambda: all(fleet.distance(asked, 1, 2).rtt_ms for asked in range(8)), within=25)


class Misaddressed(Fleet):
    """`routes` maps a sender and an address to the host that is really reached there, if any."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.routes = {}

    def route(self, host, address):
        return self.routes.get((host, address), super().route(host, address))


@pytest.mark.parametrize("reached", [0, 2], ids=["this host itself", "another member"])
def test_an_rtt_to_whoever_else_has_a_members_address_is_never_believed(reached):
    rtt_ms = np.full((5, 5), 20.0)
    rtt_ms[0, 2] = rtt_ms[2, 0] = 1
    fleet = Misaddressed(rtt_ms)
    fleet.links.truth_ms[0, 0] = 0.01
    fleet.routes[0, fleet.configs[1].host] = reached
    for _ in range(80):
        answers = [fleet.run(1).distance(0, 0, 1), fleet.distance(3, 0, 1)]
        assert all(
            answer.rtt_ms == pytest.approx(20, rel=0.01) for answer in answers if answer.source == "measured"
        )
    assert fleet.distance(0, 0, 1).source == "measured"
    assert "'host-1' at 198.18.0.2" in problems(fleet, 0)


class Proxied(Fleet):
    """Host 1's address is a TCP proxy's, next to host 0: it answers pings itself, and passes on no UDP."""

    def _probed(self, host, peer, probe, rtt_ms, proven):
        super()._probed(host, peer, probe, 0.2 if (host, probe.name) == (0, "host-1") else rtt_ms, False)


def test_without_the_echo_a_ping_counts_only_if_exchanges_are_as_quick():
    fleet = Proxied(np.full((4, 4), 40.0)).run(5)
    for _ in range(80):
        assert fleet.run(1).distance(0, 0, 1).rtt_ms in (None, pytest.approx(40, rel=0.2))
    assert fleet.distance(0, 0, 2)[:2] == (40, "measured")
    assert "answered by something nearer" in problems(fleet, 0)
    assert not problems(fleet, 2)


@pytest.mark.parametrize("public", [[0, 4], []], ids=["seeds advertise public addresses", "nobody does"])
def test_two_sites_that_advertise_private_addresses_are_told_to_set_advertise(public):
    fleet = Misaddressed(8)
    for host in range(8):
        for other in set(range(8)) - set(public):
            if host // 4 != other // 4:
                fleet.routes[host, fleet.configs[other].host] = None
        fleet.start(host, join=host // 4 * 4)
    fleet.routes[4, "192.0.2.1"] = 0
    fleet.peers[4].set_seeds([("192.0.2.1", 7470)])
    fleet.run(300)
    for _ in range(30):
        assert all("--advertise" in problems(fleet.run(1), host) for host in (1, 5))


class Balanced(Fleet):
    """The address to join through leads to each of these hosts in turn."""

    def __init__(self, backends):
        super().__init__(3)
        self.backends = backends

    def send(self, host, peer, call, connected=False):
        if call.contact.host == "192.0.2.1" and not connected:
            self._at["192.0.2.1"] = self.backends[0]
            self.backends = self.backends[1:] or self.backends
        super().send(host, peer, call, connected)


def test_joining_through_a_load_balancer_that_first_leads_back_to_the_caller():
    fleet = Balanced([2, 2, 0])
    for host, join in enumerate([0, 0, 2]):
        fleet.start(host, join=join)
    fleet.peers[2].set_seeds([("192.0.2.1", 7470)])
    fleet.until(fleet.all_alive, within=15)


@pytest.mark.parametrize("address", ["198.18.9.9", ""], ids=["given", "learned"])
@pytest.mark.parametrize("clean_stop", [False, True])
def test_a_machine_that_restarts_on_its_state_at_a_new_address_drops_its_measurements(address, clean_stop):
    fleet = Fleet(10).run(80)
    if clean_stop:
        fleet.leave(1)
    saved = fleet.peers[1].save(fleet.now)
    fleet.links.up[1] = False  # for longer than a probe takes, as in any real move
    fleet.run(1).links.up[1] = True
    fleet.links.truth_ms[1] += 110
    fleet.links.truth_ms[:, 1] += 110
    peer = fleet.start(1, join=1, host="198.18.9.9")
    if not address:
        peer = fleet.peers[1] = type(peer)(dataclasses.replace(peer.config, host=""), fleet.now, fleet._rng)
    peer.restore(saved, fleet.now, 5)
    fleet.run(1).until(lambda: peer.view.cards[0].host, within=2)  # one exchange tells it its address
    for tick in range(60):
        for asked in range(10) if tick > 8 else [1]:
            measured = [other for other in range(10) if fleet.distance(asked, 1, other).source == "measured"]
            assert not measured or fleet.errors(asked, [1], measured).max() < 0.01
        fleet.run(1)
    assert fleet.errors(0, [1], range(10)).max() < 0.1


@pytest.mark.parametrize("away", ["frozen", "isolated"])
@pytest.mark.parametrize("ticks", [FORGETFUL.out_of_touch_ticks - 20, FORGETFUL.tombstone_ticks + 15])
def test_a_peer_that_was_long_away_brings_back_nobody_who_has_left(away, ticks):
    fleet = Fleet(4, tuning=FORGETFUL).run(20)
    fleet.links.up[0] = away != "frozen"
    fleet.cut([0], range(1, 4))
    fleet.leave(3)
    fleet.run(ticks).links.up[0] = True
    fleet.cut([0], range(1, 4), False)
    for _ in range(40):
        assert {fleet.run(1).states(asked).get("host-3") for asked in (1, 2)} <= {"left", None}
    assert fleet.seen_as(3) <= {"left", None}
    assert fleet.all_alive()


def test_members_whose_short_ids_collide_are_never_taken_for_each_other():
    twins = {1: "node-13281", 2: "node-97855"}
    assert len({member_id(name) >> 32 for name in twins.values()}) == 1
    fleet = Fleet(8)
    fleet.name = lambda host: twins.get(host, f"host-{host}")
    for host in range(8):
        fleet.start(host, join=0, name=fleet.name(host))
    fleet.run(60)
    assert fleet.errors(0).max() < 0.01
    fleet.cut([3], [1])
    fleet.until(lambda: fleet.distance(0, 3, 1).source == "unreachable", within=50)
    assert fleet.errors(0, [2], range(8)).max() < 0.01
