"""The daemon's own core, one peer for each host, on the virtual clock and network.

Calls and probes take their path's time, so they overlap with each other and with ticks, as real ones do.
"""

import dataclasses
import heapq
import ipaddress
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dmfpeer.core.columns import SELF, Rows
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.members.cards import member_id, target_id
from dmfpeer.core.orders import CALL_DEADLINE_S, CLOSED, PROBE_TIMEOUT_S, TIMEOUT, Call, Failure, Frame, Probe
from dmfpeer.core.peer import Peer
from dmfpeer.core.wire import PeerError
from dmfpeer.datasets.fleet import Tags
from dmfpeer.sim.algorithm import Observed, Outcome
from dmfpeer.sim.links import Links
from dmfpeer.tuning import DEFAULT, Tuning

# What the daemon sends beside the core's bodies, as captured on a link: Ethernet, IP and TCP headers of a
# connection, HTTP headers and the seal. Asking for a ticket takes one more round trip.
CALLER_BYTES, CALLED_BYTES, TICKET_BYTES = 427, 447, 170
PROBE_BYTES, SEGMENT_BYTES, SEGMENT_HEADER_BYTES, FAILED_CALL_BYTES = 72, 1448, 66, 3 * 74
FULL_PROBE_BYTES = 1514
# What a call takes on a pair that the matrix has no RTT for.
UNKNOWN_RTT_S = 0.1
REFUSED = Failure("error", "Connection refused", CLOSED)
NOT_PERMITTED = Failure("error", "Operation not permitted")

# The virtual hosts' addresses, which no packet is ever sent to.
_FIRST_ADDRESS = ipaddress.IPv4Address("198.18.0.1")


def _on_wire(body: bytes) -> int:
    return len(body) + len(body) // SEGMENT_BYTES * SEGMENT_HEADER_BYTES


class Mesh:
    """A tick is one second. Every host starts out knowing the members' cards, and nothing else.

    `targets` maps each host that runs no daemon to the hosts that probe it. `tags` go by the matrix's names.
    """

    def __init__(
        self,
        links: Links,
        neighbors: int,
        seed: int,
        directed: bool = False,
        targets: Mapping[int, Sequence[int]] | None = None,
        tuning: Tuning = DEFAULT,
        tags: Tags | None = None,
    ) -> None:
        self.links = links
        self.now = 0.0
        self.bytes_sent = [0] * links.hosts
        self.peers: dict[int, Peer] = {}
        targets, tags = targets or {}, tags or {}
        self._rng = random.Random(seed)
        # A matrix may name its hosts in ways that a cluster may not, so peers go by their numbers.
        self.configs = {
            host: PeerConfig(
                name=self.name(host),
                host=str(_FIRST_ADDRESS + host),
                tags=tags.get(links.names[host], {}),
                neighbors=neighbors,
                targets=tuple(self.name(target) for target, probers in targets.items() if host in probers),
                directed=directed,
                tuning=tuning,
            )
            for host in range(links.hosts)
            if host not in targets
        }
        self._cards = {host: config.card() for host, config in self.configs.items()}
        self._at = {config.host: host for host, config in self.configs.items()}
        self._events: list[tuple[float, int, Callable[..., None], tuple[object, ...]]] = []
        self._host_of = {
            to_id(self.name(h)): h for h in range(links.hosts) for to_id in (member_id, target_id)
        }
        self._serials = itertools.count()

    @staticmethod
    def name(host: int) -> str:
        return f"host-{host}"

    def start(self, host: int, /, join: int | None = None, **changes: object) -> Peer:
        """Start a host's peer afresh: knowing all members, or only the address of one to join through."""
        self._at.pop(self.configs[host].host, None)
        config = self.configs[host] = dataclasses.replace(self.configs[host], **changes)  # type: ignore[arg-type]
        self._at[config.host] = host
        self.links.killed.discard(host)
        peer = self.peers[host] = Peer(config, self.now, random.Random(self._rng.getrandbits(64)))
        if join is None:
            peer.introduce([card for other, card in self._cards.items() if other != host])
        elif join != host:
            peer.set_seeds([(self.configs[join].host, self.configs[join].port)])
        return peer

    def stop(self, host: int) -> dict[str, Any]:
        """Stop a host's peer cleanly. Returns its saved state."""
        peer = self.peers[host]
        for call in peer.leave(self.now):
            self.send(host, peer, call)
        self.links.killed.add(host)
        return peer.save(self.now)

    def step(self, tick: int) -> None:
        running = [host for host in self.configs if self.runs(host)]
        for host in running:
            if host not in self.peers:
                self.start(host)
        for place, host in enumerate(running):
            self.run_events(tick + place / len(running))
            peer = self.peers[host]
            orders = peer.tick(self.now)
            for probe in orders.probes:
                self._probe(host, peer, probe)
            for call in orders.calls:
                self.send(host, peer, call)
        self.run_events(tick + 1)

    def runs(self, host: int) -> bool:
        return self.links.up.item(host) and host not in self.links.killed

    def run_events(self, until: float) -> None:
        events = self._events
        while events and events[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(events)
            action(*arguments)
        self.now = until

    def route(self, host: int, address: str) -> int | None:
        """The host that a packet from `host` to this address arrives at."""
        return self._at.get(address)

    def send(self, host: int, peer: Peer, call: Call, connected: bool = False) -> None:
        """Carry a call. Unless it follows a ticket's on one connection, it begins with a handshake."""
        links, called = self.links, self.route(host, call.contact.host)
        failure, after_s = TIMEOUT, CALL_DEADLINE_S
        if (host, called) in links.blocked:
            failure, after_s = NOT_PERMITTED, 0
        elif called is not None and links.carries(host, called):
            rtt_s = links.truth_ms.item(host, called) / 1000
            rtt_s = rtt_s if rtt_s == rtt_s else UNKNOWN_RTT_S
            if called in links.killed or called not in self.peers or (host, called) in links.refused:
                failure, after_s = REFUSED, min(rtt_s, after_s)
            elif rtt_s * (2 - connected) < CALL_DEADLINE_S:
                self._after(rtt_s * (1.5 - connected), self._serve, host, peer, call, called, rtt_s)
                return
        self.bytes_sent[host] += FAILED_CALL_BYTES
        self._after(after_s, self._return, host, peer, call, failure)

    def _serve(self, host: int, peer: Peer, call: Call, called: int, rtt_s: float) -> None:
        reply: Frame | Failure
        try:
            reply = self.peers[called].serve(call.frame, self.configs[host].host, self.now)
        except PeerError as error:
            reply = Failure("refused", str(error))
        sent, received = call.frame.body, reply.body if isinstance(reply, Frame) else b""
        acks = len(received) // (2 * SEGMENT_BYTES) * SEGMENT_HEADER_BYTES
        self.bytes_sent[host] += CALLER_BYTES + _on_wire(sent) + acks if sent else TICKET_BYTES
        self.bytes_sent[called] += CALLED_BYTES + _on_wire(received) if sent else TICKET_BYTES
        if self.loses_reply(called, host):
            self._after(call.sent_at + CALL_DEADLINE_S - self.now, self._return, host, peer, call, TIMEOUT)
        else:
            self._after(rtt_s / 2, self._return, host, peer, call, reply)
        self._prompt(called)

    def _prompt(self, host: int) -> None:
        for call in self.peers[host].prompt() if self.runs(host) else ():
            self.send(host, self.peers[host], call)

    def loses_reply(self, called: int, host: int) -> bool:
        """A firewall lets replies through, so only a host that has gone down meanwhile loses one."""
        return not (self.runs(called) and self.runs(host))

    def _return(self, host: int, peer: Peer, call: Call, reply: Frame | Failure) -> None:
        if self._listens(host, peer, self._return, call, reply):
            outcome = peer.replied(call, reply, self.now)
            if isinstance(outcome, Call):
                self.send(host, peer, outcome, connected=not call.frame.body)
            self._prompt(host)

    def _listens(self, host: int, peer: Peer, action: Callable[..., None], *arguments: object) -> bool:
        """A peer that was killed or replaced hears nothing. One whose host is down hears once it is up."""
        if self.peers[host] is not peer or host in self.links.killed:
            return False
        if not self.links.up.item(host):
            self._after(1, action, host, peer, *arguments)
        return bool(self.links.up.item(host))

    def _after(self, delay_s: float, action: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._events, (self.now + max(delay_s, 0), next(self._serials), action, arguments))

    def outcome(self) -> Outcome:
        hosts = self.links.hosts
        predicted, answered, low, high, age = np.full((5, hosts, hosts), np.nan)
        for host, peer in self.peers.items():
            rows, known = self._known_to(peer)
            found = peer.view.distances(SELF, rows, self.now)
            predicted[host, known], answered[host, known] = found.predicted_ms, found.rtt_ms
            low[host, known], high[host, known] = found.low_ms, found.high_ms
            age[host, known] = found.age_s
        for matrix in (predicted, answered, low, high, age):
            np.fill_diagonal(matrix, 0)
        return Outcome(predicted, answered, np.array(self.bytes_sent), low, high, age)

    def observed(self, host: int) -> Observed:
        answers = np.full((3, self.links.hosts, self.links.hosts), np.nan)
        if peer := self.peers.get(host):
            rows, known = self._known_to(peer)
            for row, source in zip(rows.tolist(), known, strict=True):
                found = peer.view.distances(row, rows, self.now)
                answers[:, source, known] = found.rtt_ms, found.low_ms, found.high_ms
        for matrix in answers:
            np.fill_diagonal(matrix, 0)
        return Observed(*answers)

    def _known_to(self, peer: Peer) -> tuple[Rows, list[int]]:
        """The rows of the peer's table, and the host that each stands for."""
        rows = peer.view.hosts()
        return rows, [self._host_of[host_id] for host_id in peer.view.ids(rows).tolist()]

    def _probe(self, host: int, peer: Peer, probe: Probe) -> None:
        other = int(probe.name.removeprefix("host-")) if probe.target else self.route(host, probe.host)
        rtt_ms = None if other is None else self.links.probe(host, other)
        if probe.full_size and (host, other) in self.links.black_holes:
            rtt_ms = None
        self.bytes_sent[host] += FULL_PROBE_BYTES if probe.full_size else PROBE_BYTES + len(probe.greeting)
        if other is not None and rtt_ms is not None:
            self.bytes_sent[other] += PROBE_BYTES
        after_s = PROBE_TIMEOUT_S if rtt_ms is None else min(rtt_ms / 1000, PROBE_TIMEOUT_S)
        proven = other is not None and self.echoes(other, probe.name)
        if proven and rtt_ms and probe.greeting and other in self.peers:
            self.peers[other].greeted(probe.greeting, self.now)
            self._prompt(other)
        self._after(after_s, self._probed, host, peer, probe, rtt_ms, proven)

    def echoes(self, host: int, name: str) -> bool:
        """Whether the host answers the UDP echo under this name."""
        return host in self.configs and self.configs[host].name == name and host not in self.links.killed

    def _probed(self, host: int, peer: Peer, probe: Probe, rtt_ms: float | None, proven: bool) -> None:
        if self._listens(host, peer, self._probed, probe, rtt_ms, proven):
            peer.probed(probe, rtt_ms, self.now, proven)
            self._prompt(host)
