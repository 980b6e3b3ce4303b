"""From a DNS query to its reply, both as bytes.

Reading and writing a message costs many times a round trip on loopback. So a reply is kept for as long as
the zone gives the same records, and a repeated query needs only its own id put before it.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

import dns.edns
import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rrset
from dns.rcode import Rcode
from dns.rdata import Rdata
from dns.rdataclass import IN
from dns.rdatatype import RdataType
from dns.rdtypes.ANY.NS import NS
from dns.rdtypes.ANY.SOA import SOA
from dns.rdtypes.IN.A import A
from dns.rdtypes.IN.AAAA import AAAA
from dns.rdtypes.IN.SRV import SRV

from dmfpeer.core.columns import SELF
from dmfpeer.core.query.view import View
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.dns.names import Labels
from dmfpeer.daemon.dns.zone import Entry, Host, NotReady, Zone
from dmfpeer.recent import Recent

TTL_S = 5
# HAProxy takes no notice of priorities, and sends nothing to a weight of 0.
NEAREST_WEIGHT = 100
HEADER_BYTES = 12
# One name and the options of any resolver take less.
MAX_QUERY_BYTES = 1024
PLAIN_UDP_BYTES, MAX_UDP_BYTES, MAX_TCP_BYTES = 512, 4096, 65535
MAX_KEPT = 512
_IS_REPLY = 0x80  # in the third byte

Found = Entry | str | None  # the text says why the daemon is not ready


@dataclass(slots=True)
class _Kept:
    labels: Labels | None  # None where the reply does not depend on the zone
    found: Found
    generation: int
    result: str
    replies: Iterator[bytes]  # without their ids, each with another host first


class Replies:
    def __init__(self, zone: Zone, view: View, domain: str, counters: Counters) -> None:
        self._zone, self._view, self._results = zone, view, counters.dns
        self._domain = dns.name.from_text(domain)
        self._kept: Recent[tuple[bytes, str, str, bool], _Kept] = Recent(MAX_KEPT)
        self._found: Recent[tuple[Labels, int, str], tuple[int, Found]] = Recent(MAX_KEPT)
        mailbox = dns.name.Name([b"hostmaster"]) + self._domain
        self._soa = SOA(IN, RdataType.SOA, self._domain, mailbox, 1, 3600, 600, 86400, TTL_S)

    def reply(self, packet: bytes, asker: str, dialed: str, stream: bool) -> bytes | None:
        """None for what is no query: two servers must never answer each other's answers."""
        key = packet[2:], asker, dialed, stream
        kept = self._kept.get(key)
        if kept and kept.generation != self._view.generation:
            kept.generation = self._view.generation
            if kept.labels is not None and kept.found != self._look_up(kept.labels, asker, dialed):
                kept = None
        if not kept:
            if not HEADER_BYTES <= len(packet) <= MAX_QUERY_BYTES or packet[2] & _IS_REPLY:
                self._results["dropped"] += 1
                return None
            kept = self._kept[key] = self._answer(packet, asker, dialed, stream)
        self._results[kept.result] += 1
        return packet[:2] + next(kept.replies)

    def _answer(self, packet: bytes, asker: str, dialed: str, stream: bool) -> _Kept:
        try:
            query = dns.message.from_wire(packet)
        except (dns.exception.DNSException, ValueError):
            query = dns.message.Message()
            query.flags = dns.flags.Flag(int.from_bytes(packet[2:4]))
        reply = dns.message.make_response(query, our_payload=MAX_UDP_BYTES)
        labels, found = None, None
        if refusal := self._refusal(query):
            reply.set_rcode(refusal)
        else:
            own_labels = query.question[0].name.labels[: -len(self._domain)]
            labels = tuple(label.decode(errors="replace").lower() for label in own_labels)
            self._fill(reply, found := self._look_up(labels, asker, dialed))
        room = MAX_TCP_BYTES if stream else min(max(query.payload, PLAIN_UDP_BYTES), MAX_UDP_BYTES)
        result = "nodata" if not (reply.rcode() or reply.answer) else reply.rcode().name.lower()
        as_near = sum(not host.tier for host in found.hosts) if isinstance(found, Entry) else 1
        return _Kept(labels, found, self._view.generation, result, cycle(_turns(reply, as_near, room)))

    def _refusal(self, query: dns.message.Message) -> Rcode:
        if query.opcode() != dns.opcode.QUERY:
            return Rcode.NOTIMP
        if len(query.question) != 1:
            return Rcode.FORMERR
        if query.edns > 0:
            return Rcode.BADVERS
        asked = query.question[0]
        ours = asked.rdclass == IN and asked.name.is_subdomain(self._domain)
        return (
            Rcode.NOERROR if ours and asked.rdtype not in (RdataType.AXFR, RdataType.IXFR) else Rcode.REFUSED
        )

    def _look_up(self, labels: Labels, asker: str, dialed: str) -> Found:
        key = labels, self._view.member_at(asker), dialed
        generation, found = self._found.get(key, (-1, None))
        if generation != self._view.generation:
            try:
                found = self._zone.look_up(*key)
            except NotReady as why:
                found = str(why)
            self._found[key] = self._view.generation, found
        return found

    def _fill(self, reply: dns.message.Message, found: Found) -> None:
        if isinstance(found, str):
            reply.set_rcode(Rcode.SERVFAIL)
            _explain(reply, dns.edns.EDECode.NOT_READY, found)
            return
        reply.flags |= dns.flags.AA
        name, kind = reply.question[0].name, reply.question[0].rdtype
        if found is None:
            reply.set_rcode(Rcode.NXDOMAIN)
        elif found.lack:
            _explain(reply, dns.edns.EDECode.OTHER, found.lack)
        elif records := self._records(name, found):
            # Asked for any kind, it gives one, as RFC 8482 allows.
            kind = records[0].rdtype if kind == RdataType.ANY else kind
            if records := [record for record in records if record.rdtype == kind]:
                reply.answer.append(dns.rrset.from_rdata_list(name, TTL_S, records))
            for host in found.hosts if kind == RdataType.SRV and found.srv else ():
                reply.additional.append(dns.rrset.from_rdata(self._name(host.labels), TTL_S, _address(host)))
        if not reply.answer:
            reply.authority.append(dns.rrset.from_rdata(self._domain, TTL_S, self._soa))

    def _records(self, name: dns.name.Name, entry: Entry) -> list[Rdata]:
        if name == self._domain:
            own = self._name(self._zone.host_labels(SELF))
            return [self._soa, NS(IN, RdataType.NS, own)]
        if not entry.srv:
            return list(map(_address, entry.hosts))
        return [
            SRV(
                IN,
                RdataType.SRV,
                host.tier,
                NEAREST_WEIGHT * (not host.tier),
                host.port,
                self._name(host.labels),
            )
            for host in entry.hosts
        ]

    def _name(self, labels: Labels) -> dns.name.Name:
        return dns.name.Name((*labels, *self._domain.labels))


def _address(host: Host) -> Rdata:
    return AAAA(IN, RdataType.AAAA, host.address) if ":" in host.address else A(IN, RdataType.A, host.address)


def _explain(reply: dns.message.Message, code: dns.edns.EDECode, text: str) -> None:
    if reply.edns >= 0:
        reply.use_edns(0, payload=MAX_UDP_BYTES, options=[dns.edns.EDEOption(code, text)])


def _turns(reply: dns.message.Message, as_near: int, room: int) -> Iterator[bytes]:
    """Many clients use only the first address, so each of the nearest takes that place in turn."""
    records = list(reply.answer[0]) if reply.answer else []
    rotates = records and records[0].rdtype != RdataType.SRV
    nearest = random.sample(records[:as_near], len(records[:as_near])) if rotates else []
    for turn in range(len(nearest) or 1):
        if len(nearest) > 1:
            order = nearest[turn:] + nearest[:turn] + records[as_near:]
            reply.answer[0] = dns.rrset.from_rdata_list(reply.answer[0].name, TTL_S, order)
        yield reply.to_wire(max_size=room, prefer_truncation=True, want_shuffle=False)[2:]
