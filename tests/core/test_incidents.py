"""Faults in a small fleet, as a peer that is not involved names them and answers across them."""

import random

import msgspec
import numpy as np
import pytest

from dmfpeer.core import limits, wire
from dmfpeer.core.events import IncidentChanged
from dmfpeer.core.incidents.incident import REPAIRED, Extent, Fault, Incident
from dmfpeer.core.peer import Peer
from dmfpeer.sim.links import Conditions
from dmfpeer.tuning import Tuning
from tests.core.fleet import Fleet, parts

HOSTS = np.arange(18)
ZONE, REGION = HOSTS // 3, HOSTS // 6
OBSERVER = 17
TAGS = {str(host): {"region": "abc"[REGION[host]], "zone": f"z{ZONE[host]}"} for host in HOSTS}


class Faulty(Fleet):
    def __init__(self, **options):
        regions_ms = np.array([[0, 70, 150], [70, 0, 110], [150, 110, 0]])[np.ix_(REGION, REGION)]
        rtt_ms = 0.2 + 1.5 * (ZONE[:, None] != ZONE) + regions_ms
        super().__init__(rtt_ms, conditions=Conditions(0.02, 0.005, 0.001), **options)
        self.added_ms, self.loss = np.zeros((2, len(HOSTS), len(HOSTS)))
        self.run(60)

    def set(self, hosts, others, ms=0.0, loss=0.0):
        pairs = np.outer(hosts, others) | np.outer(others, hosts)
        np.fill_diagonal(pairs, False)
        self.added_ms[pairs], self.loss[pairs] = ms, loss
        self.links.impose(self.added_ms.copy(), self.loss.copy())

    def incidents(self, asked=OBSERVER, state=None):
        return [each for each in self.peers[asked].view.incidents() if state in (None, each.state)]

    def named(self, count=1, within=60):
        self.until(lambda: len(self.incidents(state="open")) >= count, within)
        return self.incidents(state="open")

    def repair(self):
        self.set(HOSTS >= 0, HOSTS >= 0)
        self.until(lambda: not self.incidents(state="open"), 120)


def names(mask):
    return sorted(Fleet.name(host) for host in HOSTS[mask])


def sides(incident):
    return sorted([incident.hosts, incident.others] if incident.others else [incident.hosts])


def test_slower_regions_are_one_incident_everywhere_which_corrects_answers_and_outlasts_restarts():
    fleet = Faulty(tags=TAGS)
    assert fleet.incidents() == []
    began = fleet.now
    fleet.set(REGION == 0, REGION == 1, ms=40)
    (incident,) = fleet.named()
    assert (incident.kind, incident.where) == ("slow", "region=a to region=b")
    assert sides(incident) == [names(REGION == 0), names(REGION == 1)]
    assert (incident.before_ms, incident.after_ms) == pytest.approx((71.7, 111.7), rel=0.03)
    assert began <= incident.started <= began + 10
    fleet.run(3)
    assert {each.id for host in HOSTS for each in fleet.incidents(host)} == {incident.id}
    assert max(fleet.errors(host).max() for host in (0, 7, OBSERVER)) < 0.1

    fleet.set(REGION == 0, REGION == 1, ms=80)
    fleet.until(lambda: fleet.incidents()[0].after_ms > 145, 60)
    fleet.repair()
    (closed,) = fleet.incidents()
    assert (closed.id, closed.outcome) == (incident.id, "repaired")
    assert max(fleet.run(3).errors(host).max() for host in (0, 7, OBSERVER)) < 0.1

    saved = msgspec.msgpack.decode(msgspec.msgpack.encode(fleet.peers[OBSERVER].save(fleet.now)))
    restarted = Peer(fleet.configs[OBSERVER], fleet.now + 5000, random.Random(0))
    restarted.restore(saved, fleet.now + 5000, 5000)
    (kept,) = restarted.view.incidents()
    assert (kept.id, kept.summary, kept.started) == (closed.id, closed.summary, pytest.approx(closed.started))
    assert not any(isinstance(event, IncidentChanged) for event in restarted.tick(fleet.now + 5001).events)

    fleet.start(3, join=0)
    fleet.until(lambda: [each.id for each in fleet.incidents(3)] == [incident.id], 15)


def test_a_path_first_measured_between_a_repair_and_its_closing_keeps_no_wrong_past():
    fleet = Fleet(np.full((3, 3), 100.0)).run(20)
    inside = parts(fleet.peers[0])
    inside.ledger.report(Fault("slow", 30.0), Extent("host-1", ("host-1",)), None, True, fleet.now)
    inside.paths.restart(row := fleet.peers[0].view.resolve("host-1"), 100.0, fleet.now)
    assert inside.paths.rtt_ms[row, 0] == 70
    inside.ledger.close(inside.ledger.lasting[0], REPAIRED)
    assert len(fleet.run(50).peers[2].view.incidents()) == 1
    assert inside.paths.rtt_ms[row, 0] == 100
    assert fleet.errors(2).max() < 0.01


def test_overlapping_faults_are_told_apart_without_tags():
    fleet = Faulty()
    fleet.set(ZONE == 0, ZONE == 1, loss=1)
    fleet.set(HOSTS == 7, HOSTS >= 0, ms=2)
    fleet.set(HOSTS == 12, HOSTS >= 0, loss=0.08)
    before = fleet.links.probes.copy()
    found = {each.kind: each for each in fleet.named(3, within=120)}
    assert sides(found["cut"]) == [names(ZONE == 0), names(ZONE == 1)]
    assert (sides(found["slow"]), sides(found["loss"])) == ([["host-7"]], [["host-12"]])
    assert (fleet.links.probes - before).max() <= 10 * (fleet.ticks - 60)
    assert {fleet.distance(OBSERVER, a, b).source for a in range(3) for b in range(3, 6)} == {"unreachable"}
    assert fleet.distance(OBSERVER, 0, 12).loss == pytest.approx(0.08, rel=0.6)
    assert fleet.distance(OBSERVER, 0, 13).loss < 0.01
    assert 0.5 < fleet.distance(OBSERVER, 0, 13).jitter_ms < 6
    assert 12 not in fleet.nearest(13)[:4]
    fleet.repair()
    assert len(fleet.incidents()) == 3
    assert 12 in fleet.run(3).nearest(13)[:2]


def test_a_lasting_delay_becomes_the_new_normal_and_is_then_in_the_vectors():
    class Impatient(Tuning):
        def normal_ticks(self, slow):
            return 20

        def catch_up_ticks(self, live):
            return 60

    fleet = Faulty(tuning=Impatient())
    fleet.set(REGION == 0, REGION == 1, ms=40)
    fleet.named()
    fleet.until(lambda: not fleet.incidents(state="open"), 60)
    for _ in range(9):
        answer = fleet.run(10).distance(OBSERVER, 0, 6)
        assert answer.low_ms <= 111.7 <= answer.high_ms
    assert not parts(fleet.peers[OBSERVER]).effects.incidents
    assert np.quantile(fleet.errors(OBSERVER, HOSTS[:6], HOSTS[6:12]), 0.9) < 0.05
    (incident,) = fleet.incidents()
    assert incident.outcome == "normal"
    assert "new normal" in incident.summary


def test_deaths_at_one_time_are_one_incident_and_a_clean_stop_is_none():
    fleet = Faulty()
    fleet.leave(16)
    fleet.links.killed |= {0, 4, 7, 9, 13}
    fleet.named()
    (incident,) = fleet.run(30).incidents()
    assert (incident.kind, incident.others) == ("down", None)
    assert incident.hosts == names(np.isin(HOSTS, [0, 4, 7, 9, 13]))
    for host in (0, 4, 7, 9, 13):
        fleet.start(host)
    fleet.repair()
    assert len(fleet.incidents()) == 1


def test_a_zone_that_vanishes_is_one_cut_and_a_black_hole_is_seen():
    fleet = Faulty(tags=TAGS)
    fleet.set(ZONE == 2, HOSTS >= 0, loss=1)
    fleet.named()
    assert [each.summary for each in fleet.run(30).incidents()] == ["zone=z2 is cut off from everyone"]
    fleet.repair()
    fleet.links.black_holes = {pair for a in HOSTS[:6] for b in HOSTS[6:12] for pair in ((a, b), (b, a))}
    (incident,) = fleet.named(within=150)
    assert incident.summary == "region=a to region=b loses full-size packets (an MTU black hole)"
    assert len(fleet.incidents()) == 2


def closed_incident(number, at):
    host = Extent("host-1", ("host-1",))
    return Incident(number, at, Fault("slow", 5.0), host, None, True, at, at, at + 1, REPAIRED)


def test_history_is_bounded_by_count_and_by_age():
    fleet = Fleet(3).run(1)
    peer = fleet.peers[0]
    for number in range(limits.MAX_INCIDENTS + 5):
        parts(peer).ledger.merge(closed_incident(number, -10_000.0 + 2 * number))
    fleet.until(lambda: len(fleet.peers[1].view.incidents()) == limits.MAX_INCIDENTS, 60)
    assert [int(each.id, 16) for each in peer.view.incidents()] == list(
        range(limits.MAX_INCIDENTS + 4, 4, -1)
    )
    for tick in range(20):
        peer.tick(limits.MAX_HISTORY_S + tick)
    assert peer.view.incidents() == []


@pytest.mark.parametrize(
    "change",
    [
        {"ended": None},
        {"started": float("nan")},
        {"fault": Fault("slow", float("inf"))},
        {"fault": Fault("loss", loss=2)},
        {"hosts": Extent("a\x1b[2J")},
        {"hosts": Extent("many", tuple(f"host-{n}" for n in range(5000)))},
    ],
)
def test_an_unsound_incident_is_refused(change):
    def message(incident):
        sender = wire.Sender("a", "", 1, 0, 0, 0)
        return wire.encode(wire.Message(wire.WIRE_VERSION, "", sender, wire.Held(""), incidents=[incident]))

    assert wire.decode(message(closed_incident(1, 0))).incidents
    with pytest.raises(wire.PeerError, match="malformed"):
        wire.decode(message(msgspec.structs.replace(closed_incident(1, 0), **change)))
