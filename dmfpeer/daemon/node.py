"""One peer wired to the world: it carries out the core's orders, and keeps its state on disk."""

import asyncio
import contextlib
import ipaddress
import logging
import random
import socket
import threading
import time
from collections.abc import Mapping
from typing import Any

from dmfpeer import __version__
from dmfpeer.core import snapshot, status
from dmfpeer.core.answers import Answers
from dmfpeer.core.orders import Probe
from dmfpeer.core.peer import Peer
from dmfpeer.daemon.address import Address, family_of, unzoned
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.echo import Echo
from dmfpeer.daemon.exchange import ExchangeClient, ExchangeServer
from dmfpeer.daemon.icmp import Pinger
from dmfpeer.daemon.keys import Key, Keyring
from dmfpeer.daemon.memory import release_free_memory
from dmfpeer.daemon.metrics import Metrics
from dmfpeer.daemon.prober import Prober
from dmfpeer.daemon.resolver import Resolver, look_up
from dmfpeer.daemon.settings import Settings
from dmfpeer.daemon.sockets import local_address
from dmfpeer.daemon.state import Saved, StateFile, encode_state
from dmfpeer.daemon.tasks import Supervisor, in_thread
from dmfpeer.daemon.timing import Stopwatch
from dmfpeer.daemon.zones import Zones

log = logging.getLogger(__name__)

# After a start or a join the state is saved soon, and then at doubling gaps up to the longest.
FIRST_SAVE_TICKS = 2
LONGEST_SAVE_TICKS = 60
# A large cluster's state is saved more seldom, to spare flash storage: about 1 GB a day at most.
MAX_SAVED_BYTES_A_TICK = 10_000
TRIM_EVERY_TICKS = 20
# This many failures in a row are no longer chance, or one dead member.
FAILED_PROBES_TO_REPORT = 20
# Farewells and the last save must fit in a service manager's patience.
LEAVE_DEADLINE_S = 2.0


def _preference(ip: str) -> tuple[bool, int]:
    """Which of a name's addresses to advertise."""
    return ipaddress.ip_address(ip).is_loopback, family_of(ip)


class Node:
    def __init__(
        self,
        settings: Settings,
        keyring: Keyring,
        supervisor: Supervisor,
        peer_udp: socket.socket,
        metrics_address: Address | None,
    ) -> None:
        self.settings = settings
        self.reload_problem: str | None = None
        self.counters = Counters()
        self._keyring = keyring
        self._supervisor = supervisor
        self._state = StateFile(settings.state_dir, settings.name)
        self._saving = threading.Lock()
        self._save_gap = self._until_save = FIRST_SAVE_TICKS
        self._was_alone = True
        self._failed_probes = 0
        self._logged_problems: set[str] = set()

        self._zones = Zones()
        listening = local_address(peer_udp)
        source = "" if listening.wildcard else listening.host
        self.peer = self._new_peer(Address(source, listening.port), metrics_address)
        self.answers = Answers(self.peer)
        self.metrics = Metrics(self.answers, self.counters, settings.metrics_peers, self.health)

        remotes = [*settings.join, *filter(None, [settings.advertise])]
        hosts = [address.host for address in remotes] + list(settings.targets.values())
        self._resolver = Resolver(hosts, settings.interval_s)
        self.server = ExchangeServer(self.peer, keyring, self.counters, self._zones)
        self._client = ExchangeClient(self.peer, keyring, self.counters, self._zones, source)
        self._stopwatch = Stopwatch(self.counters)
        echo = Echo(peer_udp, settings.name, keyring, self.server.is_member, self._stopwatch, self.counters)
        self._prober = Prober(Pinger(self._stopwatch, source), echo, self._resolver, settings.targets)

    def start(self) -> None:
        self._resolver.start(self._supervisor)

    async def close(self) -> None:
        self._stopwatch.close()
        await self._client.close()

    def tick(self) -> None:
        self._follow_advertised_name()
        addresses = self._resolver.addresses
        self.peer.seeds.replace(
            (self._zones.detach(ip), port) for host, port in self.settings.join for ip in addresses[host]
        )
        orders = self.peer.tick(time.monotonic())
        for probe in orders.probes:
            self._supervisor.spawn("probe", self._probe(probe))
        for call in orders.calls:
            self._supervisor.spawn("exchange", self._client.exchange(call))
        self.metrics.drain_scores()
        self._save_if_due()
        if self.peer.ticks % TRIM_EVERY_TICKS == 1:
            release_free_memory()
        self.log_problems()

    def reload(self, keys: list[Key], tags: Mapping[str, str]) -> None:
        self._keyring.keys = keys
        self.peer.set_tags(tags)
        self._until_save = 0  # the file must name the new keys before the old ones go

    async def leave(self) -> None:
        farewells = [self._client.exchange(call) for call in self.peer.leave(time.monotonic())]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LEAVE_DEADLINE_S):
                await asyncio.gather(self._save(), *farewells)

    def why_not_ready(self) -> str | None:
        """A peer that was told of no others is a cluster of one, and ready."""
        if self.peer.identity.yielding:
            return "another host holds this peer's name"
        if self.peer.watch.isolated:
            return "this peer is isolated: no other member answers"
        if self.settings.join and self.peer.alone and not self.peer.seeds.only_self:
            return "no other member has been reached"
        if self.settings.join and not self.peer.alone and not self.peer.samples.filters:
            return "no RTT has been measured yet"
        return None

    def problems(self) -> list[str]:
        found = self.peer.problems()
        for part in (self._resolver, self._prober, self._state):
            found += part.problems()
        if self._failed_probes >= FAILED_PROBES_TO_REPORT and not self.peer.alone:
            found.append("no probe of a member succeeds; allow ICMP echo, or UDP on the peer port, both ways")
        return [*found, self.reload_problem] if self.reload_problem else found

    def health(self) -> tuple[bool, int]:
        """Whether the daemon is ready, and how many problems it has."""
        return self.why_not_ready() is None, len(self.problems())

    def log_problems(self) -> None:
        problems = set(self.problems())
        for problem in sorted(problems - self._logged_problems):
            log.warning("%s", problem)
        self._logged_problems = problems

    def status(self) -> dict[str, Any]:
        account = status.status(self.peer, time.monotonic())
        return {
            **account,
            **self._prober.status(account["neighbors"], self.peer.identity.card.host),
            "probe_clock": self._stopwatch.clock,
            "version": __version__,
            "interval_s": self.settings.interval_s,
            "ready": self.why_not_ready() is None,
            "problems": self.problems(),
            "key_fingerprints": self._keyring.fingerprints,
        }

    def _new_peer(self, listening: Address, metrics: Address | None) -> Peer:
        host, port = listening
        if advertise := self.settings.advertise:
            port = advertise.port or port
            with contextlib.suppress(OSError):  # the resolver reports it, and keeps trying
                host = min(look_up(advertise.host), key=_preference)
        self._advertised = host
        if metrics:
            metrics = Address("" if metrics.wildcard else unzoned(metrics.host), metrics.port)
        config = self.settings.peer_config(self._zones.detach(host), port, str(metrics or ""))
        peer = Peer(config, time.monotonic(), random.Random())
        if saved := self._state.read(self._keyring.fingerprints):
            try:
                snapshot.restore(peer, saved.peer, time.monotonic(), saved.downtime_s)
                log.info("restored %d members from %s", peer.membership.live - 1, self._state.path)
            except ValueError as error:
                self._state.set_aside(str(error))
        return peer

    def _follow_advertised_name(self) -> None:
        advertise = self.settings.advertise
        addresses = self._resolver.addresses[advertise.host] if advertise else []
        if addresses and self._advertised not in addresses:
            self._advertised = min(addresses, key=_preference)
            self.peer.set_host(self._zones.detach(self._advertised))

    async def _probe(self, probe: Probe) -> None:
        if probe.target:
            outcome, proven = await self._prober.measure_target(probe.name), True
        else:
            address = Address(self._zones.attach(probe.host), probe.port)
            outcome, proven = await self._prober.measure_member(probe.name, address)
            self._failed_probes = 0 if outcome.result == "ok" else self._failed_probes + 1
        if outcome.result != "discarded":
            self.peer.probed(probe, outcome.rtt_ms, time.monotonic(), proven)

    def _save_if_due(self) -> None:
        if self._was_alone != self.peer.alone:
            self._was_alone = self.peer.alone
            log.info("%s", "no other member is in reach" if self.peer.alone else "joined the cluster")
            self._save_gap = self._until_save = FIRST_SAVE_TICKS
        self._until_save -= 1
        if self._until_save <= 0 and not self._saving.locked():
            self._until_save = self._save_gap = min(2 * self._save_gap, LONGEST_SAVE_TICKS)
            self._supervisor.spawn("state", self._save())

    async def _save(self) -> None:
        saved = Saved(time.time(), self._keyring.fingerprints, snapshot.snapshot(self.peer, time.monotonic()))

        def write() -> int:
            with self._saving:
                data = encode_state(saved)
                self._state.write(data)
                return len(data)

        size = await in_thread(write)
        if self._until_save > 0:
            self._until_save = max(self._until_save, size // MAX_SAVED_BYTES_A_TICK)
