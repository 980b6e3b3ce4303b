"""The daemon's own core, one peer for each host, on the virtual clock and network."""

import dataclasses
import ipaddress
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from dmfpeer.core.answers import Answers
from dmfpeer.core.cards import member_id, target_id
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import SELF
from dmfpeer.core.orders import Contact, Probe
from dmfpeer.core.peer import Peer
from dmfpeer.core.wire import PeerError
from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.links import Links

# What the daemon sends beside the core's bodies, as captured on a link: Ethernet, IP and TCP headers of a
# connection, HTTP headers and the seal. A first contact takes one more round trip.
CALLER_BYTES, CALLED_BYTES, FIRST_CONTACT_BYTES = 427, 447, 170
PROBE_BYTES, SEGMENT_BYTES, SEGMENT_HEADER_BYTES, FAILED_CALL_BYTES = 50, 1448, 66, 3 * 74
# An exchange that gets no answer is given up after the daemon's deadline.
DEADLINE_TICKS = 3

# The virtual hosts' addresses, which no packet is ever sent to.
_FIRST_ADDRESS = ipaddress.IPv4Address("198.18.0.1")


def _on_wire(body: bytes) -> int:
    return len(body) + len(body) // SEGMENT_BYTES * SEGMENT_HEADER_BYTES


class Mesh:
    """A tick is one second. Every host starts out knowing the members' cards, and nothing else.

    `targets` maps each host that runs no daemon to the hosts that probe it.
    """

    def __init__(
        self,
        links: Links,
        neighbors: int,
        seed: int,
        directed: bool = False,
        targets: Mapping[int, Sequence[int]] | None = None,
    ) -> None:
        self.links = links
        self.now = 0.0
        self.bytes_sent = [0] * links.hosts
        self.peers: dict[int, Peer] = {}
        self._targets = targets = targets or {}
        self._rng = random.Random(seed)
        # A matrix may name its hosts in ways that a cluster may not, so peers go by their numbers.
        self.configs = {
            host: PeerConfig(
                name=self.name(host),
                host=str(_FIRST_ADDRESS + host),
                neighbors=neighbors,
                targets=tuple(self.name(target) for target, probers in targets.items() if host in probers),
                directed=directed,
            )
            for host in range(links.hosts)
            if host not in targets
        }
        self._cards = {host: config.card() for host, config in self.configs.items()}
        self._at = {config.host: host for host, config in self.configs.items()}
        self._acquainted = np.zeros((links.hosts, links.hosts), bool)
        self._failures: defaultdict[int, list[tuple[Peer, Contact]]] = defaultdict(list)
        self._tick = 0

    @staticmethod
    def name(host: int) -> str:
        return f"host-{host}"

    def start(self, host: int, /, join: int | None = None, **changes: object) -> Peer:
        """Start a host's peer afresh: knowing all members, or only the address of one to join through."""
        self._at.pop(self.configs[host].host, None)
        config = self.configs[host] = dataclasses.replace(self.configs[host], **changes)  # type: ignore[arg-type]
        self._at[config.host] = host
        peer = self.peers[host] = Peer(config, self.now, random.Random(self._rng.getrandbits(64)))
        if join is None:
            peer.directory.reserve(self.links.hosts)
            for other, card in self._cards.items():
                if other != host:
                    peer.membership.merge(card, news=False)
        elif join != host:
            self.exchange(host, Contact("", self.configs[join].host, self.configs[join].port))
        return peer

    def step(self, tick: int) -> None:
        self._tick = tick
        self.now = float(tick)
        for peer, contact in self._failures.pop(tick, ()):
            peer.failed(contact, self.now)
        running = [host for host in self.configs if self.links.up[host]]
        for host in running:
            if host not in self.peers:
                self.start(host)
        for place, host in enumerate(running):
            self.now = tick + place / len(running)
            orders = self.peers[host].tick(self.now)
            for contact in orders.contacts:
                self.exchange(host, contact)
            for probe in orders.probes:
                self._probe(host, probe)

    def exchange(self, host: int, contact: Contact) -> None:
        caller, now = self.peers[host], self.now
        request = caller.request(contact, now)
        called = self._at.get(contact.host)
        if called is None or called not in self.peers or not self.links.carries(host, called):
            self.bytes_sent[host] += FAILED_CALL_BYTES
            self._failures[self._tick + DEADLINE_TICKS].append((caller, contact))
            return
        greeting = 0 if self._acquainted[host, called] else FIRST_CONTACT_BYTES
        self._acquainted[host, called] = True
        self.bytes_sent[host] += CALLER_BYTES + greeting + _on_wire(request)
        try:
            reply = self.peers[called].serve(request, caller.config.host, now)
            self.bytes_sent[called] += CALLED_BYTES + greeting + _on_wire(reply)
            self.bytes_sent[host] += len(reply) // (2 * SEGMENT_BYTES) * SEGMENT_HEADER_BYTES  # its ACKs
            caller.accept(contact, reply, now)
        except PeerError:
            caller.failed(contact, now)

    def outcome(self) -> Outcome:
        hosts = self.links.hosts
        predicted, answered, low, high, age = np.full((5, hosts, hosts), np.nan)
        ids = [(target_id if host in self._targets else member_id)(self.name(host)) for host in range(hosts)]
        for host, peer in self.peers.items():
            rows = np.array([peer.directory.row_of.get(host_id, -1) for host_id in ids])
            known = rows >= 0
            found = Answers(peer).distances(SELF, rows[known], self.now)
            predicted[host, known], answered[host, known] = found.predicted_ms, found.rtt_ms
            low[host, known], high[host, known] = found.low_ms, found.high_ms
            age[host, known] = found.age_s
        for matrix in (predicted, answered, low, high, age):
            np.fill_diagonal(matrix, 0)
        return Outcome(predicted, answered, np.array(self.bytes_sent), low, high, age)

    def _probe(self, host: int, probe: Probe) -> None:
        other = int(probe.name.removeprefix("host-")) if probe.target else self._at.get(probe.host)
        rtt_ms = None if other is None else self.links.probe(host, other)
        self.bytes_sent[host] += PROBE_BYTES
        if other is not None and rtt_ms is not None:
            self.bytes_sent[other] += PROBE_BYTES
        self.peers[host].probed(probe, rtt_ms, self.now)
