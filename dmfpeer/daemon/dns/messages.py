"""Reading a query and writing its reply, with dnspython."""

import random
from collections.abc import Callable, Iterator
from itertools import chain, cycle
from typing import NamedTuple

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
from dmfpeer.daemon.dns.names import Labels
from dmfpeer.daemon.dns.zone import TTL_S, Entry, Found, Host

# HAProxy takes no notice of priorities, and sends nothing to a weight of 0.
NEAREST_WEIGHT = 100
PLAIN_UDP_BYTES, MAX_UDP_BYTES, MAX_TCP_BYTES = 512, 4096, 65535


class Answer(NamedTuple):
    labels: Labels | None  # None where the reply does not depend on the zone
    found: Found
    result: str
    replies: Iterator[bytes]  # without end, each with another host first


class Messages:
    def __init__(self, domain: str, host_labels: Callable[[int], Labels]) -> None:
        self._domain, self._host_labels = dns.name.from_text(domain), host_labels
        mailbox = dns.name.Name([b"hostmaster"]) + self._domain
        self._soa = SOA(IN, RdataType.SOA, self._domain, mailbox, 1, 3600, 600, 86400, TTL_S)

    def answer(self, packet: bytes, look_up: Callable[[Labels], Found], stream: bool) -> Answer:
        try:
            query = dns.message.from_wire(packet)
        except (dns.exception.DNSException, ValueError):
            query = dns.message.Message()
            query.flags = dns.flags.Flag(int.from_bytes(packet[2:4]))
        reply = dns.message.make_response(query, our_payload=MAX_UDP_BYTES, pad=0)
        if query.ednsflags & dns.flags.DO:
            reply.want_dnssec()  # a resolver takes a server that does not echo this for a broken one
        labels, found = None, None
        if refusal := self._refusal(query):
            reply.set_rcode(refusal)
            del reply.question[1:]
        else:
            own_labels = query.question[0].name.labels[: -len(self._domain)]
            labels = tuple(label.decode(errors="replace").lower() for label in own_labels)
            self._fill(reply, found := look_up(labels))
        room = MAX_TCP_BYTES if stream else min(max(query.payload, PLAIN_UDP_BYTES), MAX_UDP_BYTES)
        result = "nodata" if not (reply.rcode() or reply.answer) else reply.rcode().name.lower()
        hosts = found.hosts if isinstance(found, Entry) else ()
        nearest = {host.address for host in hosts if not host.tier}
        turns = _turns(reply, nearest, room)  # the first is written now, and the others when they are wanted
        return Answer(labels, found, result, cycle(chain([next(turns)], turns)))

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
            own = self._name(self._host_labels(SELF))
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
        reply.use_edns(0, reply.ednsflags, MAX_UDP_BYTES, options=[dns.edns.EDEOption(code, text)])


def _turns(reply: dns.message.Message, nearest: set[str], room: int) -> Iterator[bytes]:
    """Many clients use only the first address, so each of the nearest takes that place in turn."""
    records = list(reply.answer[0]) if reply.answer else []
    first = [record for record in records if isinstance(record, A | AAAA) and record.address in nearest]
    others = [record for record in records if record not in first]
    random.shuffle(first)
    for turn in range(len(first) or 1):
        if len(first) > 1:
            order = first[turn:] + first[:turn] + others
            reply.answer[0] = dns.rrset.from_rdata_list(reply.answer[0].name, TTL_S, order)
        yield reply.to_wire(max_size=room, prefer_truncation=True, want_shuffle=False)
