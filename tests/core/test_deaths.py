"""Daemons that die, alone or in numbers, on hosts that go silent or still answer pings."""

import numpy as np
import pytest

from tests.core.fleet import Fleet


def kill(fleet, hosts, silent):
    if silent:
        fleet.links.up[hosts] = False
    else:
        fleet.links.killed.update(hosts)


@pytest.mark.parametrize("silent", [False, True], ids=["host answers pings", "host is silent"])
@pytest.mark.parametrize(("hosts", "killed"), [(3, 2), (6, 3), (48, 16)])
def test_daemons_killed_at_once_are_out_of_every_nearest_in_20_ticks_for_good(hosts, killed, silent):
    fleet = Fleet(hosts).run(60)
    kill(fleet, list(range(killed)), silent)
    fleet.run(20)
    for _ in range(40):
        assert all(set(fleet.nearest(host)) == set(fleet.running()) - {host} for host in fleet.running())
        fleet.run(1)
    assert all(fleet.seen_as(host) == {"dead"} for host in range(killed))


def test_a_member_that_refuses_connections_holds_up_no_exchange_with_others():
    fleet = Fleet(8).run(40)
    fleet.links.refused.add((0, 1))
    before = fleet.exchanges.copy()
    for _ in range(100):
        assert fleet.run(1).all_alive()
    assert (done := fleet.exchanges - before)[0] >= 0.9 * np.median(list(done.values()))
    assert all(fleet.distance(asked, 0, 1).rtt_ms for asked in range(8))
    assert np.max(fleet.errors(0)) < 0.05
    assert "'host-1' at 198.18.0.2:7470 (Connection refused)" in "".join(
        fleet.peers[0].view.status.problems()
    )
    fleet.links.refused.clear()
    fleet.until(lambda: not fleet.peers[0].view.status.problems(), within=10)


def test_a_member_that_is_back_from_the_dead_is_measured_as_quickly_as_a_new_one():
    fleet = Fleet(40, neighbors=20)
    fleet.links.up[0] = False
    fleet.run(70).links.up[0] = True
    fleet.run(8)
    assert sum(fleet.distance(host, host, 0).source == "measured" for host in range(1, 40)) >= 18
