"""One process that stands in for a whole synthetic cluster, so that one real daemon can join 10,000 members.

    generated_cluster.py MEMBERS KEY_FILE INTERVAL_S [SERVICE=N ...]

Member n is at 127.1.x.y:7480. It takes exchanges, and answers the UDP echo after its synthetic RTT. The
daemon at 127.0.0.1:7470 is greeted once a tick, and called as often as a resting peer makes a call. It
listens on every address, so interfaces.py starts it in a network namespace of its own. Every Nth member
offers the service.
"""

import asyncio
import ipaddress
import random
import socket
import sys
from pathlib import Path

import msgspec
import numpy as np
import uvloop

from dmfpeer.core import wire
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.gossip.tickets import NO_TICKET
from dmfpeer.core.members.cards import Card, Offer, member_id
from dmfpeer.core.orders import Call, Contact, Frame
from dmfpeer.core.peer import Peer
from dmfpeer.core.records import layout, positions
from dmfpeer.daemon import clock
from dmfpeer.daemon.address import Address
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.http.listener import Listener
from dmfpeer.daemon.probe.echo import Echo
from dmfpeer.daemon.probe.timing import Stopwatch
from dmfpeer.daemon.sockets import bind
from dmfpeer.daemon.transport.exchange import ExchangeClient, ExchangeServer
from dmfpeer.daemon.transport.keys import Keyring, read_keys
from dmfpeer.daemon.transport.zones import Zones
from dmfpeer.datasets import fleet
from dmfpeer.model.position import Level, Position
from dmfpeer.model.vectors import RANK

PORT = 7480
DAEMON = Contact("daemon", "127.0.0.1", 7470)
FIRST_ADDRESS = ipaddress.ip_address("127.1.0.1")
LANDMARKS = 200
# One pair in this many, of those in two regions, has a route that is half as long again.
ODD_ROUTES = 20
# Records that change in a tick: more than a settled exchange can carry, so that every reply is full.
CHANGES_A_TICK = 32


def member_name(number):
    return f"host-{number:05}.example"


def zone_name(zone):
    region, rank = divmod(zone, len(fleet.ZONES))
    return f"r{region}-{fleet.ZONES[rank]}"


class World:
    """Racks in zones in regions on a globe, with no table of all pairs. The daemon is the last host."""

    def __init__(self, hosts, rng):
        zones = fleet.REGIONS * len(fleet.ZONES)
        self.zone = np.arange(hosts) * min(zones, max(hosts // fleet.RACK_HOSTS, 1)) // hosts
        self.region = self.zone // len(fleet.ZONES)
        self.rack_rank = (np.arange(hosts) - self.zone.searchsorted(self.zone)) // fleet.RACK_HOSTS
        rack = np.unique(self.zone * hosts + self.rack_rank, return_inverse=True)[1]
        # By level, from the rack outward.
        self.labels = np.stack([rack, self.zone, self.region], axis=1) * 3 + (1, 2, 3)
        steps_ms = (
            rng.uniform(*fleet.HOST_MS, hosts),
            rng.uniform(*fleet.UPLINK_MS, hosts)[rack],
            rng.uniform(*fleet.BETWEEN_ZONES_MS, zones)[self.zone] / 2,
        )
        self.heights_ms = np.cumsum(steps_ms, axis=0).T
        places = rng.normal(size=(fleet.REGIONS, 3))[self.region]
        self.places = places / np.linalg.norm(places, axis=1, keepdims=True)

    def rtt_ms(self, a, b, odd=True):
        angle = np.arccos(np.clip((self.places[a] * self.places[b]).sum(axis=-1), -1, 1))
        level = (self.labels[a] != self.labels[b])[..., :-1].sum(axis=-1)
        stretch = 1 + 0.5 * odd * ((a + b) % ODD_ROUTES == 0)
        return 95 * angle * stretch + self.heights_ms[a, level] + self.heights_ms[b, level]

    def tags(self, host):
        zone = zone_name(self.zone[host])
        return {"region": f"r{self.region[host]}", "zone": zone, "rack": f"{zone}{self.rack_rank[host] + 1}"}

    def position(self, host):
        levels = zip(self.labels[host], self.heights_ms[host], strict=True)
        return Position(tuple(Level(label, 2.5 * height_ms, height_ms, 0.05) for label, height_ms in levels))

    def vectors(self):
        """Outgoing and incoming vectors that roughly reproduce the RTTs, with no bias."""
        everyone = np.arange(len(self.places))
        landmarks = everyone[:: len(everyone) // LANDMARKS + 1]
        roots = np.sqrt(self.rtt_ms(everyone[:, None], landmarks, odd=False))
        left, weights, right = np.linalg.svd(roots[landmarks])
        rank = min(RANK, len(weights))
        learned = np.zeros((len(everyone), 2, RANK + 1))
        for side, basis in enumerate((right.T, left)):
            learned[:, side, :rank] = roots @ basis[:, :rank] / np.sqrt(weights[:rank])
        return learned


class Crowd(Peer):
    """A real core that holds every record, and speaks as whichever member is addressed."""

    def __init__(self, members, services):
        self.rng = np.random.default_rng(members)
        self.world = World(members + 1, self.rng)
        self.cards = [
            Card(member_name(n), str(FIRST_ADDRESS + n), PORT, 0, 0, self.world.tags(n), ":9470")
            for n in range(members)
        ]
        for name, every in services.items():
            for card in self.cards[every::every]:
                card.services[name] = Offer(8000, healthy=True)
        self.number_at = {card.host: number for number, card in enumerate(self.cards)}
        own = self.cards[0]
        config = PeerConfig(own.name, own.host, PORT, own.tags, metrics=own.metrics)
        super().__init__(config, clock.now(), random.Random(0))
        self._context.tick = 10_000  # long settled
        self._parts.learner.eager = False
        self.introduce(self.cards)
        ids = np.array([member_id(card.name) for card in self.cards], np.uint64)
        self.rows = np.array([self._parts.members.row_of[host_id] for host_id in ids.tolist()])
        short_ids = self._parts.members.short_ids[self.rows]
        batch = []
        for number, learned in enumerate(self.world.vectors()[:members]):
            # The hosts on either side, since a real member finds one in its own rack.
            others = (number + np.append([1, -1], self.rng.integers(1, members, 62))) % members
            reports = others[self.world.rtt_ms(number, others).argsort()[: layout.REPORTS]]
            numbers = np.zeros(layout.REPORT_AGE + layout.REPORTS)
            numbers[layout.STEADY] = layout.MAX_AGE_S
            numbers[layout.FIRST_TRAIT : layout.REPORT_RTT] = 150, 0.03, 0.05, 0.08
            numbers[layout.REPORT_RTT : layout.REPORT_AGE] = self.world.rtt_ms(number, reports)
            batch.append(layout.pack(ids.item(number), 1, short_ids[reports], numbers, learned))
        self.batch = np.concatenate(batch)
        self.located = np.concatenate([positions.pack(self.world.position(n)) for n in range(members)])
        self._parts.records.store(self.rows, self.batch, [], clock.now(), self.located)

    def publish(self):
        changed = self.rng.choice(len(self.rows), min(CHANGES_A_TICK, len(self.rows)), replace=False)
        self.batch["version"][changed] += 1
        self._parts.records.store(
            self.rows[changed], self.batch[changed], [], clock.now(), self.located[changed]
        )

    def serve(self, request, source_host, now):
        if not request.body:
            return super().serve(request, source_host, now)
        message = wire.decode(request.body)
        message.doubts = []
        reply = super().serve(Frame(request.ticket, wire.encode(message)), source_host, now)
        number = self.number_at[message.you.host]
        return Frame(reply.ticket, reply.body and self._as_member(number, wire.decode(reply.body)))

    def greeting(self):
        return self._parts.greetings.write(self.view.resolve(DAEMON.name))

    def call(self):
        self._context.tick += 1
        if self._context.tick % self.config.tuning.resting_ticks:
            return None
        if len(self.cards) > 1000:  # there, a caller has hardly ever called before, and holds no ticket
            return Call(DAEMON, Frame(NO_TICKET, b""), clock.now())
        return self._disguised(self._at(clock.now()).exchanges.begin(DAEMON))

    def replied(self, call, reply, now):
        outcome = super().replied(call, reply, now)
        return self._disguised(outcome) if isinstance(outcome, Call) else outcome

    def _disguised(self, call):
        if not call.frame.body:
            return call
        message = wire.decode(call.frame.body)
        # Claim to be behind on every record, so that the daemon sends as much as it ever does.
        behind = bytes(len(message.digest.entries))
        message.digest = msgspec.structs.replace(message.digest, entries=behind)
        body = self._as_member(int(self.rng.integers(len(self.cards))), message)
        return call._replace(frame=Frame(call.frame.ticket, body))

    def _as_member(self, number, message):
        card = self.cards[number]
        message.sender = wire.Sender(card.name, card.host, card.port, card.incarnation, number, 10_000)
        return wire.encode(message)


class CrowdEcho(Echo):
    crowd = None

    def _receive(self, packet):
        asked = next(value for level, _, value in packet.ancillary if level == socket.IPPROTO_IP)
        number = self.crowd.number_at[socket.inet_ntoa(asked[8:12])]
        rtt_ms = float(self.crowd.world.rtt_ms(number, -1))

        def answer():
            # The echo takes off the time held since this stamp, which leaves exactly the RTT.
            self._name = member_name(number)
            Echo._receive(self, packet._replace(stamp_ns=packet.stamp_ns + int(rtt_ms * 1e6)))

        asyncio.get_running_loop().call_later(rtt_ms / 1000 + 0.003, answer)


async def serve(members, key_file, interval_s, services):
    crowd, keyring, counters = Crowd(members, services), Keyring(read_keys(key_file)), Counters()
    everywhere = Address("0.0.0.0", PORT)
    listener = Listener(
        ExchangeServer(crowd, keyring, counters, Zones(), lambda: None).handle, 6, counters.rejected
    )
    await listener.start(bind(everywhere, socket.SOCK_STREAM, ""))
    udp = bind(everywhere, socket.SOCK_DGRAM, "")
    CrowdEcho(udp, "", keyring, lambda _: True, lambda _: None, Stopwatch(counters), counters).crowd = crowd
    own_udp = bind(Address(str(FIRST_ADDRESS), 0), socket.SOCK_DGRAM, "")
    greeter = Echo(own_udp, "", keyring, lambda _: True, lambda _: None, Stopwatch(counters), counters)
    client = ExchangeClient(crowd, keyring, counters, Zones(), str(FIRST_ADDRESS))
    print("ready", flush=True)
    while True:
        crowd.publish()
        if crowd.view.is_member_host(DAEMON.host):
            greeter.ping(DAEMON.name, Address(DAEMON.host, DAEMON.port), crowd.greeting())
            if call := crowd.call():
                await client.exchange(call)
        await asyncio.sleep(interval_s)


if __name__ == "__main__":
    offered = {name: int(every) for name, every in (each.split("=") for each in sys.argv[4:])}
    uvloop.run(serve(int(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), offered))
