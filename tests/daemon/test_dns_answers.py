"""What DNS says, asked of a peer on the virtual network."""

import random
from collections import Counter

import dns.edns
import dns.flags
import dns.message
import dns.rcode
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dmfpeer.core.config import PeerConfig
from dmfpeer.core.peer import Peer
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.dns.replies import Replies
from dmfpeer.daemon.dns.zone import Zone
from dmfpeer.sim.links import Conditions
from tests.core.fleet import Fleet

DOMAIN = "dmfpeer.internal"
REPLICAS = [1, 2, 3, 9, 17]  # three in the first zone, one in the second, one in another region


class Resolver:
    def __init__(self, fleet, host=0, why_not_ready=None):
        view, self.fleet = fleet.peers[host].view, fleet
        self.replies = Replies(Zone(view, lambda: why_not_ready, lambda: fleet.now), view, DOMAIN, Counters())

    def send(self, query, asker="127.0.0.1", stream=False):
        reply = dns.message.from_wire(self.replies.reply(query.to_wire(), asker, "127.0.0.1", stream))
        while self.replies.due:
            self.replies.renew_one()
        assert query.is_response(reply)
        assert not reply.flags & dns.flags.RA
        return reply

    def ask(self, name, kind="A", asker="127.0.0.1", **options):
        return self.send(dns.message.make_query(f"{name}.{DOMAIN}".lstrip("."), kind, **options), asker)

    def hosts(self, name, asker="127.0.0.1"):
        at = {config.host: host for host, config in self.fleet.configs.items()}
        return [at[record.address] for records in self.ask(name, asker=asker).answer for record in records]


def zoned(**options):
    zone = np.arange(24) // 8
    rtt_ms = np.array([[0.2, 0.9, 40], [0.9, 0.2, 40], [40, 40, 0.2]])[np.ix_(zone, zone)]
    tags = {str(host): {"zone": f"Z{zone[host]}", "k8s.io/v": "1.2 beta"} for host in range(24)}
    fleet = Fleet(rtt_ms, tags=tags, **options).run(1)
    fleet.start(22, name="Web1.example.com")
    fleet.start(23, name="Zürich #1")
    fleet.run(10)
    for host in [*REPLICAS, 22, 23]:
        services = {"db": 5000 + host, "down": 1} if host in REPLICAS else {"odd": 80}
        fleet.peers[host].set_services(services)
        fleet.peers[host].checked(next(iter(services)), True)
    return fleet.run(70)


@pytest.fixture(scope="module")
def resolver():
    return Resolver(zoned())


def test_the_nearest_share_the_load_and_nearness_is_to_an_asker_that_is_a_member(resolver):
    answers = [resolver.hosts("db.service") for _ in range(30)]
    assert all(sorted(hosts) == [1, 2, 3] for hosts in answers)
    assert Counter(hosts[0] for hosts in answers) == {1: 10, 2: 10, 3: 10}
    address = {host: config.host for host, config in resolver.fleet.configs.items()}
    assert resolver.hosts("db.service", address[12]) == [9]
    assert resolver.hosts("DB.Service", address[20]) == [17]
    assert resolver.hosts("top5.db.service")[3:] == [9, 17]
    assert len(resolver.hosts("top1000.db.service")) == 5
    assert len({resolver.hosts("top1.db.service", address[host])[0] for host in (0, 4, 5, 6, 7)}) > 1


def test_srv_gives_only_the_nearest_a_weight(resolver):
    reply = resolver.ask("_db._tcp.service", "SRV")
    found = {record.port - 5000: (record.priority, record.weight) for record in reply.answer[0]}
    assert found == {1: (0, 100), 2: (0, 100), 3: (0, 100), 9: (1, 0), 17: (2, 0)}
    assert reply.answer[0].ttl == 5
    assert {records.name for records in reply.additional} == {record.target for record in reply.answer[0]}


def test_every_name_has_a_form(resolver):
    targets = [record.target.to_text() for record in resolver.ask("_odd._tcp.service", "SRV").answer[0]]
    names = sorted(target.removesuffix(f".{DOMAIN}.") for target in targets)
    assert names[0].startswith("id-")
    assert names[1] == "web1.example.com.host"
    assert [resolver.hosts(name) for name in names] == [[23], [22]]
    assert resolver.hosts(r"z\195\188rich\032#1.host") == [23]
    assert sorted(resolver.hosts("z1.ZONE.tag")) == list(range(8, 16))
    assert len(resolver.hosts("top2.z2.zone.tag")) == 2
    for name in ("1-2-beta.k8s-io-v.tag", r"1.2\032beta.k8s.io/v.tag"):
        assert sorted(resolver.hosts(name)) == list(range(8))


@pytest.mark.parametrize(
    ("name", "kind", "code"),
    [
        *(
            (name, "A", "NOERROR")
            for name in ("", "service", "_tcp.service", "zone.tag", "com.host", "io/v.tag")
        ),
        ("db.service", "AAAA", "NOERROR"),
        ("db.service", "TXT", "NOERROR"),
        ("_db._tcp.service", "A", "NOERROR"),
        ("down.service", "A", "NOERROR"),
        *(
            (name, "A", "NXDOMAIN")
            for name in ("x", "x.service", "x.host", "x.tag", "x.zone.tag", "x.db.service")
        ),
        *((name, "A", "NXDOMAIN") for name in ("top0.db.service", "top1.top2.db.service", "top1.service")),
        ("_db._udp.service", "SRV", "NXDOMAIN"),
    ],
)
def test_an_empty_answer_has_the_right_code_and_the_soa(resolver, name, kind, code):
    reply = resolver.ask(name, kind)
    assert (reply.rcode().name, reply.answer) == (code, [])
    assert reply.flags & dns.flags.AA
    assert reply.authority[0].name.to_text() == f"{DOMAIN}."
    assert reply.authority[0][0].minimum == 5


def test_it_says_why_there_is_no_answer(resolver):
    reply = resolver.ask("down.service", want_dnssec=True)
    assert (reply.options[0].text, reply.ednsflags) == ("there is no healthy instance of down", dns.flags.DO)
    reply = Resolver(resolver.fleet, why_not_ready="still joining").ask("x.service", use_edns=0)
    assert (reply.rcode().name, reply.options[0].text) == ("SERVFAIL", "still joining")


def test_what_is_not_its_own_is_refused(resolver):
    assert resolver.send(dns.message.make_query("example.com", "A")).rcode().name == "REFUSED"
    assert resolver.ask("", "AXFR").rcode().name == "REFUSED"
    assert resolver.ask("db.service", rdclass="CH").rcode().name == "REFUSED"
    assert resolver.ask("db.service", use_edns=1).rcode() == dns.rcode.BADVERS
    assert resolver.ask("", "SOA").answer
    assert (
        resolver.replies.reply(resolver.ask("db.service").to_wire(), "127.0.0.1", "127.0.0.1", False) is None
    )


def test_a_kept_reply_has_each_querys_own_id_and_letter_case(resolver):
    for number, name in enumerate(("dB.sErvice", "Db.SERVICE", "db.service")):
        cookie = dns.edns.GenericOption(dns.edns.COOKIE, bytes([number] * 8))
        reply = resolver.ask(name, options=[cookie], id=number)
        assert reply.question[0].name.to_text() == reply.answer[0].name.to_text() == f"{name}.{DOMAIN}."
    assert resolver.ask("db.service").edns < 0


def test_a_kept_ranking_outlives_neither_a_change_of_health_nor_a_pause():
    fleet = Fleet(np.array([[0, 1, 9], [1, 0, 9], [9, 9, 0]])).run(1)
    for host in (1, 2):
        fleet.peers[host].set_services({"db": 1})
        fleet.peers[host].checked("db", True)
    resolver = Resolver(fleet.run(20))
    assert resolver.hosts("db.service") == [1]
    for passed, nearest in ((False, 2), (True, 1)):
        for _ in range(2):
            fleet.peers[1].checked("db", passed)
        fleet.run(4)
        assert resolver.hosts("db.service") == [nearest]
    fleet.cut([0], [1])
    fleet.until(lambda: fleet.distance(0, 0, 1).source == "unreachable", within=60)
    fleet.run(10)
    assert resolver.hosts("db.service") == [2]


@pytest.mark.parametrize(("dialed", "address"), [("192.0.2.1", "192.0.2.1"), ("::1", "127.0.0.1")])
def test_a_lone_daemon_that_knows_no_address_of_its_own_still_names_itself(dialed, address):
    view = Peer(PeerConfig("alone", ""), 0, random.Random(0)).view
    replies = Replies(Zone(view, lambda: None, lambda: 0), view, DOMAIN, Counters())
    query = dns.message.make_query(f"alone.host.{DOMAIN}", "A").to_wire()
    assert dns.message.from_wire(replies.reply(query, dialed, dialed, False)).answer[0][0].address == address


def test_a_long_answer_is_truncated_unless_there_is_room(resolver):
    name = "top24.1-2-beta.k8s-io-v.tag"
    domain = "x" * 60 + "." + "y" * 39
    view = resolver.fleet.peers[0].view
    long = Resolver(resolver.fleet)
    long.replies = Replies(Zone(view, lambda: None, lambda: resolver.fleet.now), view, domain, Counters())
    plain, extended = (dns.message.make_query(f"{name}.{domain}", "A", use_edns=edns) for edns in (False, 0))
    assert long.send(plain).flags & dns.flags.TC
    assert len(long.send(plain, stream=True).answer[0]) == len(long.send(extended).answer[0]) == 24


@settings(max_examples=300, deadline=None)
@given(st.data())
def test_a_damaged_query_gets_a_sound_reply_or_none(resolver, data):
    packet = bytearray(dns.message.make_query(f"top2.z1.zone.tag.{DOMAIN}", "A", use_edns=0).to_wire())
    for _ in range(data.draw(st.integers(1, 3))):
        packet[data.draw(st.integers(0, len(packet) - 1))] = data.draw(st.integers(0, 255))
    packet = bytes(packet[: data.draw(st.sampled_from([None, None, 5, 12, 30]))])
    if reply := resolver.replies.reply(packet, "127.0.0.1", "127.0.0.1", False):
        assert reply[:2] == packet[:2]
        assert reply[2] & 0x80
    assert sorted(resolver.hosts("db.service")) == [1, 2, 3]


def test_the_answer_holds_still_under_jitter_and_drops_the_lossy_and_the_dead():
    fleet = zoned(conditions=Conditions(jitter=0.3))
    resolver = Resolver(fleet, 12)
    assert len({tuple(sorted(fleet.run(1) and resolver.hosts("top3.db.service"))) for _ in range(60)}) == 1
    assert resolver.hosts("db.service") == [9]
    loss = np.zeros((24, 24))
    loss[9, :] = loss[:, 9] = 0.08
    fleet.links.impose(0 * loss, loss)
    fleet.until(lambda: sorted(resolver.hosts("db.service")) == [1, 2, 3], within=120)
    fleet.links.killed.add(1)
    fleet.until(lambda: 1 not in resolver.hosts("top5.db.service"), within=15)
