"""The count that keeps a dead member's alert firing once the cluster has forgotten it."""

from dmfpeer.daemon.missing import REMEMBER_S, Missing
from dmfpeer.tuning import Tuning
from tests.core.fleet import Fleet


def test_a_dead_member_is_missing_for_a_day():
    fleet, missing = Fleet(5, tuning=Tuning(tombstone_ticks=20)).run(20), Missing()
    tick = fleet.peers[0].tick

    def watched_tick(now):
        orders = tick(now)
        for event in orders.events:
            missing.take(event, 0)
        return orders

    fleet.peers[0].tick = watched_tick
    fleet.links.up[4] = False
    fleet.until(lambda: fleet.states(0)[fleet.name(4)] == "dead", 100)
    assert missing.count(0) == 0
    fleet.until(lambda: fleet.name(4) not in fleet.states(0), 100)
    assert missing.count(REMEMBER_S - 1) == 1
    assert missing.count(REMEMBER_S + 1) == 0
