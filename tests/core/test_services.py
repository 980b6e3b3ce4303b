import msgspec
import pytest

from dmfpeer.core import wire
from dmfpeer.core.members.cards import Card, Offer
from dmfpeer.core.query.offers import UnknownService
from tests.core.fleet import Fleet, own_card, parts


def healthy(fleet, asked, service="db"):
    view = fleet.peers[asked].view
    return sorted(view.cards[row].name for row in view.select({}, service=service).tolist())


def offering(hosts=12):
    fleet = Fleet(hosts).run(15)
    fleet.peers[3].set_services({"db": 5432})
    fleet.peers[3].checked("db", True)
    fleet.run(10)
    return fleet


def test_a_change_of_health_reaches_everyone_as_fast_as_a_death():
    fleet = offering(40)
    assert all(healthy(fleet, asked, "DB") == ["host-3"] for asked in fleet.running())
    fleet.peers[3].checked("db", False)
    assert healthy(fleet, 3) == ["host-3"]  # one failure may be chance
    fleet.peers[3].checked("db", False)
    fleet.until(lambda: not any(healthy(fleet, asked) for asked in fleet.running()), within=5)
    with pytest.raises(UnknownService, match="did you mean 'db'"):
        healthy(fleet, 0, "dbb")


def test_a_flapping_service_is_held_out_and_a_steady_one_is_forgiven():
    peer = Fleet(2).run(3).peers[0]
    peer.set_services({"db": 5432})

    def check(results):
        before = own_card(peer).incarnation
        for passed in results:
            peer.checked("db", passed)
        return own_card(peer).incarnation - before, own_card(peer).services["db"].healthy

    assert check([True]) == (1, True)
    assert check([False, True] * 2) == (1, False)  # half of the checks fail
    changes, _ = check(([True] * 5 + [False] * 2) * 50)
    assert changes <= 4  # of 100
    assert check([True] * 1000)[1]
    assert check([False, False, True, True]) == (2, True)


def test_a_card_that_an_older_peer_passed_on_loses_no_service_and_starts_no_quarrel():
    fleet = offering()
    card = own_card(fleet.peers[3])
    bare = msgspec.structs.replace(card, services={})
    parts(fleet.peers[3]).identity.hear(bare)
    assert own_card(fleet.peers[3]) == card

    members = parts(fleet.peers[0]).members
    newer = {"incarnation": card.incarnation + 1}
    for each in (bare, card, bare):
        members.merge(msgspec.structs.replace(each, **newer))
    assert healthy(fleet, 0) == ["host-3"]


def test_a_service_name_that_dns_cannot_carry_is_refused_from_a_peer():
    card = Card("a", "127.0.0.1", 1, services={"a.b": Offer(1, True)})
    with pytest.raises(ValueError, match="DNS cannot carry"):
        wire.check_contents("", [card], b"", [], b"")


def test_a_target_has_its_probers_tags_everywhere():
    fleet = Fleet(8, targets={7: [0, 1, 2]}).run(1)
    fleet.start(0, target_tags={"host-7": {"role": "db"}})
    fleet.start(1, target_tags={"host-7": {"cloud": "x"}})
    view = fleet.run(60).peers[5].view
    assert view.cards[view.resolve("host-7")].tags == {"cloud": "x", "role": "db"}
    assert view.select({"role": "db"}, targets=True).tolist() == [view.resolve("host-7")]
    assert not view.select({"role": "db"}).size
