#!/usr/bin/env python3
"""Fuzz what the daemon reads from peers, from disk and from DNS clients, with atheris (pip install atheris).

    scripts/fuzz_daemon.py wire|state|dns [-max_total_time=60] [other libFuzzer flags]

Each run starts from real messages or a real state file. Mutation is applied inside the seal and the
checksum, as a faulty member or disk controller would leave it. An input must be refused with the
documented error, or else leave a peer that still ticks, exchanges, saves and answers with valid JSON.
A DNS packet must get a sound reply or none, and must change no other answer.
"""

import json
import random
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["dmfpeer", "dns"]):
    import dns.edns
    import dns.flags
    import dns.message
    import dns.update

    from dmfpeer.core.config import PeerConfig
    from dmfpeer.core.gossip.tickets import NO_TICKET
    from dmfpeer.core.orders import TIMEOUT, Call, Contact, Frame
    from dmfpeer.core.peer import Peer
    from dmfpeer.core.wire import PeerError
    from dmfpeer.daemon.counters import Counters
    from dmfpeer.daemon.dns.replies import Replies
    from dmfpeer.daemon.dns.zone import Zone
    from dmfpeer.daemon.http.encoding import encode
    from dmfpeer.daemon.http.routes import Routes
    from dmfpeer.daemon.state import Saved, decode_state, encode_state
    from dmfpeer.daemon.transport import sealing
    from dmfpeer.daemon.transport.keys import Key

PEERS, TICKS = 8, 90
SENDER = Contact("p1", "127.0.0.2", 7470)
STATE_HEADER_BYTES = 14  # up to the checksum
DOMAIN = "dmfpeer.internal"
DNS_NAMES = ("db.service", "top2.a.zone.tag", "_db._tcp.service", "p1.host", "id-0123456789abcdef.host", "")


def new_peer(number):
    config = PeerConfig(
        f"p{number}", f"127.0.0.{number + 1}", tags={"zone": "a"}, targets=("db",), metrics=":1"
    )
    return Peer(config, 0, random.Random(number))


def settled_cluster():
    """The first peer of a cluster in which one member slows and one dies, and the messages sent to it."""
    peers, messages = {peer.config.host: peer for peer in map(new_peer, range(PEERS))}, []
    first = peers["127.0.0.1"]
    for peer in peers.values():
        peer.set_seeds([(first.config.host, first.config.port)])
        peer.set_services({"db": 5432})
        peer.checked("db", True)
    for now in range(TICKS):
        if now == TICKS - 20:
            peers.popitem()
        for peer in peers.values():
            orders = peer.tick(now)
            for probe in orders.probes:
                slowed = now > TICKS / 3 and "p2" in (probe.name, peer.config.name)
                peer.probed(probe, 5.0 + sum((probe.name + peer.config.name).encode()) % 9 + 30 * slowed, now)
            for call in orders.calls:
                other = peers.get(call.contact.host)
                request, reply = exchange(peer, call, other, now)
                messages += [request] * (other is first) + [reply] * (peer is first)
    return first, list(filter(None, messages))


def exchange(peer, call, other, now):
    """Returns the bodies of the last request and reply."""
    while isinstance(call, Call):
        request = call.frame
        reply = other.serve(request, peer.config.host, now) if other else TIMEOUT
        call = peer.replied(call, reply, now)
    return request.body, reply.body if other else b""


def check_still_works(peer):
    for now in (TICKS, TICKS + 1):
        orders = peer.tick(now)
        for probe in orders.probes:
            peer.probed(probe, 10.0, now)
        for call in orders.calls:
            exchange(peer, call, new_peer(PEERS), now)
    routes = Routes(peer.view)
    for pieces in (
        routes.peers(""),
        routes.matrix("", False)[0],
        routes.service_discovery(""),
        routes.incidents(""),
    ):
        json.loads(b"".join(pieces))
    encode(peer.view.status.of_self(TICKS))
    assert not np.isinf(peer.view.distances(0, peer.view.hosts(), TICKS).predicted_ms).any()
    saved = decode_state(encode_state(Saved(0.0, [], peer.save(TICKS + 1))))
    new_peer(0).restore(saved.peer, 0, 0)


def fuzz_wire(saved_peer, data):
    try:
        sealing.unseal([Key(bytes(32))], sealing.REQUEST, data)
        raise AssertionError("an unsealed message was opened")
    except PeerError:
        pass
    peer = new_peer(0)
    peer.restore(saved_peer, TICKS, 0)
    ticket = peer.serve(Frame(NO_TICKET, b""), SENDER.host, TICKS).ticket
    try:
        if len(data) % 2:  # either role, at no cost to the input's form
            peer.serve(Frame(ticket, data), SENDER.host, TICKS)
        else:
            peer.replied(Call(SENDER, Frame(ticket, b"request"), TICKS), Frame(ticket, data), TICKS)
    except PeerError:
        return
    check_still_works(peer)


def fuzz_state(data):
    header, body = data[:STATE_HEADER_BYTES], data[STATE_HEADER_BYTES + 4 :]
    peer = new_peer(0)
    try:
        saved = decode_state(header + struct.pack("!I", zlib.crc32(body)) + body)
        peer.restore(saved.peer, TICKS, 1)
    except ValueError:
        assert peer.view.status.alone
        return
    check_still_works(peer)


def dns_queries():
    options = [dns.edns.GenericOption(dns.edns.COOKIE, bytes(8)), dns.edns.ECSOption("192.0.2.0", 24)]
    queries = [
        dns.message.make_query(f"{name}.{DOMAIN}".lstrip("."), kind, **edns)
        for name in DNS_NAMES
        for kind in ("A", "SRV", "ANY")
        for edns in ({}, {"options": options})
    ]
    update = dns.update.UpdateMessage(DOMAIN)
    update.add("db.service", 5, "A", "192.0.2.1")
    return [query.to_wire() for query in (*queries, update)]


def dns_target(peer):
    replies = Replies(Zone(peer.view, lambda: None, lambda: TICKS), peer.view, DOMAIN, Counters())
    usual = dns.message.make_query(f"p1.host.{DOMAIN}", "A").to_wire()

    def ask(packet):
        return replies.reply(packet, SENDER.host, "127.0.0.1", stream=False)

    def fuzz(data):
        if reply := ask(data):
            message = dns.message.from_wire(reply)
            assert reply[:2] == data[:2]
            assert message.flags & dns.flags.QR
            assert len(reply) <= (4096 if message.edns >= 0 else 512)
            assert not message.answer or data[12:].startswith(message.question[0].name.to_wire())
        assert ask(usual) == expected

    expected = ask(usual)
    assert dns.message.from_wire(expected).answer
    return fuzz


def main():
    if sys.argv[1:2] not in (["wire"], ["state"], ["dns"]):
        raise SystemExit(__doc__)
    np.seterr(over="raise", divide="raise")
    peer, messages = settled_cluster()
    assert peer.view.incidents(), "the peers never met, or named no fault"
    saved = peer.save(TICKS)
    if sys.argv[1] == "wire":
        seeds, target = messages, lambda data: fuzz_wire(saved, data)
    elif sys.argv[1] == "dns":
        seeds, target = dns_queries(), dns_target(peer)
    else:
        seeds, target = [encode_state(Saved(0.0, ["k"], saved))], fuzz_state
    corpus = Path(tempfile.mkdtemp(prefix="dmfpeer-fuzz-"))
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    # Few changes at a time, or hardly any input would get past the decoder.
    flags = ["-max_total_time=60", "-len_control=0", "-mutate_depth=2", f"-artifact_prefix={corpus}/"]
    atheris.Setup([sys.argv[0], *flags, *sys.argv[2:], str(corpus)], target)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
