"""Digests in a cluster that is too large for one of them to name every member."""

import random

import msgspec
import pytest

from dmfpeer.core import wire
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.members.cards import DEAD, LEFT, member_id
from dmfpeer.core.orders import Contact
from dmfpeer.core.peer import Peer
from dmfpeer.core.records import layout
from tests.core.fleet import Fleet, own_card, own_record, parts

MEMBERS = 1000
CONFIGS = [PeerConfig(f"m-{n}", f"127.1.{n >> 8}.{n & 255}") for n in range(1, MEMBERS + 1)]


@pytest.fixture
def pair():
    """Two settled peers that hold the same cards."""
    peers = [Peer(config, 0.0, random.Random(0)) for config in CONFIGS[:2]]
    for peer in peers:
        peer.introduce([config.card() for config in CONFIGS])
        parts(peer).context.tick = 1000
    return peers


def exchange(caller, called, times):
    """Returns the requests. Only digests carry anything: news is taken out."""
    contact, requests = Contact.at(own_card(called), light=False), []
    caller, called = parts(caller), parts(called)
    called.spreading.news = lambda: ([], [])
    for _ in range(times):
        requests.append(caller.messages.request(contact))
        caller.messages.accept(contact, called.messages.respond(requests[-1], caller.identity.card.host))
    return [wire.decode(request) for request in requests]


def give_record(peer, number, version):
    record = own_record(Fleet(2).run(15).peers[0])
    record["id"], record["version"] = member_id(CONFIGS[number].name), version
    record["numbers"][:, layout.URGENT] = 0
    parts(peer).spreading.merge(record.tobytes(), [], 0.0)


def row(peer, number):
    return peer.view.resolve(CONFIGS[number].name)


@pytest.mark.parametrize(("old", "new"), [(0, 5), (4, 5), (2**15 - 2, 2**15 + 3), (2**16 - 2, 2**16 + 3)])
def test_one_round_of_brief_digests_finds_a_newer_record(pair, old, new):
    caller, called = pair
    for number in (100, 500, 900):
        give_record(caller, number, old)
        give_record(called, number, new)
    requests = exchange(caller, called, 6)
    assert all(isinstance(request.digest.roster, int) for request in requests)
    assert [parts(caller).records.version[row(caller, number)] for number in (100, 500, 900)] == [new] * 3


@pytest.mark.parametrize(
    "change", [{"incarnation": 1, "tags": {"a": "b"}}, {"state": LEFT}, {"name": "newcomer"}]
)
def test_a_card_that_the_news_missed_is_repaired(pair, change):
    caller, called = pair
    card = msgspec.structs.replace(CONFIGS[500].card(), **change)
    parts(called).members.merge(card)
    exchange(caller, called, 10)
    assert card in caller.view.cards
    assert all(isinstance(request.digest.roster, int) for request in exchange(caller, called, 9)[3:])


def test_a_dead_member_that_only_one_side_remembers_does_not_matter(pair):
    caller, called = pair
    gone = PeerConfig("gone", "127.2.0.1").card()
    parts(called).members.merge(gone)
    parts(called).members.put(called.view.resolve("gone"), gone, news=False, state=DEAD)
    assert all(isinstance(request.digest.roster, int) for request in exchange(caller, called, 6))


@pytest.mark.parametrize(
    "change", [{"entries": b"odd"}, {"entries": bytes(4), "roster": wire.Roster(0, bytes(4), bytes(1))}]
)
def test_a_digest_of_the_wrong_length_is_refused(pair, change):
    (request,) = exchange(*pair, 1)
    request.digest = msgspec.structs.replace(request.digest, **change)
    with pytest.raises(wire.PeerError, match="wrong length"):
        parts(pair[1]).messages.respond(wire.encode(request), pair[0].config.host)
