"""The count that keeps a dead member's alert firing once the cluster has forgotten it."""

from dmfpeer.core import membership
from dmfpeer.daemon.missing import REMEMBER_S, Missing
from tests.core.fleet import Fleet


def test_a_dead_member_is_missing_for_a_day(monkeypatch):
    monkeypatch.setattr(membership, "TOMBSTONE_TICKS", 20)
    fleet, now = Fleet(5).run(20), 0
    missing = Missing(fleet.peers[0], lambda: now)
    fleet.links.up[4] = False
    fleet.until(lambda: fleet.states(0)[fleet.name(4)] == "dead", 100)
    assert missing.count() == 0
    fleet.until(lambda: fleet.name(4) not in fleet.states(0), 100)
    now = REMEMBER_S - 1
    assert missing.count() == 1
    now = REMEMBER_S + 1
    assert missing.count() == 0
