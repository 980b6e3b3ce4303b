"""One peer wired to the world: it carries out the core's orders, and keeps its state on disk."""

import asyncio
import contextlib
import ipaddress
import itertools
import logging
import random
import socket
import threading
import time
from dataclasses import replace
from typing import Any

from dmfpeer import __version__
from dmfpeer.core.columns import SELF
from dmfpeer.core.orders import Call, Probe
from dmfpeer.core.peer import Peer
from dmfpeer.core.query.tag_check import TagCheck
from dmfpeer.daemon import clock
from dmfpeer.daemon.address import Address, family_of, unzoned
from dmfpeer.daemon.checks import Checks
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.incident_log import IncidentLog
from dmfpeer.daemon.memory import release_free_memory
from dmfpeer.daemon.metrics import Metrics
from dmfpeer.daemon.probe.echo import Echo
from dmfpeer.daemon.probe.icmp import Pinger
from dmfpeer.daemon.probe.prober import Prober
from dmfpeer.daemon.probe.timing import Stopwatch
from dmfpeer.daemon.resolver import Resolver, look_up
from dmfpeer.daemon.settings import Settings
from dmfpeer.daemon.sockets import local_address
from dmfpeer.daemon.state import Saved, StateFile, encode_state
from dmfpeer.daemon.tasks import Supervisor, in_thread
from dmfpeer.daemon.transport.exchange import ExchangeClient, ExchangeServer
from dmfpeer.daemon.transport.keys import Key, Keyring
from dmfpeer.daemon.transport.zones import Zones

log = logging.getLogger(__name__)

# After a start or a join the state is saved soon, and then at doubling gaps up to the longest.
FIRST_SAVE_TICKS = 2
LONGEST_SAVE_TICKS = 180
# A large cluster's state is saved more seldom, to spare flash storage: about 1 GB a day at most.
MAX_SAVED_BYTES_A_TICK = 10_000
TRIM_EVERY_TICKS = 20
PROBLEMS_EVERY_TICKS = 10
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
        self._ticks = itertools.count()
        self._was_alone = True
        self._failed_probes = 0
        self._resolved: dict[str, list[str]] = {}  # the names' addresses, as the peer was last told them
        self._logged_problems: set[str] = set()

        self._zones = Zones()
        listening = local_address(peer_udp)
        source = "" if listening.wildcard else listening.host
        self._peer = self._new_peer(Address(source, listening.port), metrics_address)
        self.view = self._peer.view
        self._tag_check = TagCheck(self.view)
        self._incident_log = IncidentLog(self.view)
        self.metrics = Metrics(self.view, self.counters, settings.metrics_peers, self.health)

        remotes = [*settings.join, *filter(None, [settings.advertise])]
        hosts = [address.host for address in remotes] + list(settings.targets.values())
        self._resolver = Resolver(hosts, settings.interval_s)
        self._checks = Checks(self._peer, settings.services, supervisor, self._zones, source)
        self.server = ExchangeServer(self._peer, keyring, self.counters, self._zones, self._prompt)
        self._client = ExchangeClient(self._peer, keyring, self.counters, self._zones, source)
        self._stopwatch = Stopwatch(self.counters)
        echo = Echo(
            peer_udp,
            settings.name,
            keyring,
            self.server.is_member,
            self._greeted,
            self._stopwatch,
            self.counters,
        )
        self._prober = Prober(Pinger(self._stopwatch, source), echo, self._resolver, settings.targets)

    def start(self) -> None:
        self._resolver.start(self._supervisor)

    async def close(self) -> None:
        self._stopwatch.close()
        await self._client.close()

    def tick(self) -> None:
        if self._resolver.addresses != self._resolved:
            self._follow_names()
        orders = self._peer.tick(clock.now())
        for turn, probe in enumerate(orders.probes):
            delay_s = self.settings.interval_s * turn / len(orders.probes)
            self._supervisor.spawn("probe", self._probe(probe, delay_s))
        self._place(orders.calls)
        self.metrics.take(orders.events)
        self._incident_log.take(orders.events)
        self._checks.tick()
        self._tag_check.tick()
        self._save_if_due()
        if (tick := next(self._ticks)) % TRIM_EVERY_TICKS == 0:
            release_free_memory()
        if tick % PROBLEMS_EVERY_TICKS == 0:
            self.log_problems()

    def reload(self, keys: list[Key], settings: Settings) -> None:
        self._keyring.keys = keys
        self._peer.set_tags(settings.tags)
        self._checks.replace(settings.services)
        self._until_save = 0  # the file must name the new keys before the old ones go

    async def leave(self) -> None:
        farewells = [self._client.exchange(call) for call in self._peer.leave(clock.now())]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LEAVE_DEADLINE_S):
                await asyncio.gather(self._save(), *farewells)

    def why_not_ready(self) -> str | None:
        return self.view.status.why_not_ready(told_to_join=bool(self.settings.join))

    def problems(self) -> list[str]:
        found = self.view.status.problems()
        for part in (self._resolver, self._prober, self._state, self._tag_check):
            found += part.problems()
        if self._failed_probes >= FAILED_PROBES_TO_REPORT and not self.view.status.alone:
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
        account, card = self.view.status.of_self(clock.now()), self.view.cards[SELF]
        return {
            **card.summary(),
            **account,
            **self._prober.status(account["neighbors"], card.host),
            "services": self._checks.status(),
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
        peer = Peer(replace(config, epoch_s=time.time() - clock.now()), clock.now(), random.Random())
        if saved := self._state.read(self._keyring.fingerprints):
            try:
                peer.restore(saved.peer, clock.now(), saved.downtime_s)
                others = peer.view.status.member_counts()["alive"] - 1
                log.info("restored %d members from %s", others, self._state.path)
            except ValueError as error:
                self._state.set_aside(str(error))
        return peer

    def _follow_names(self) -> None:
        resolved = self._resolved = dict(self._resolver.addresses)
        self._peer.set_seeds(
            (self._zones.detach(ip), port) for host, port in self.settings.join for ip in resolved[host]
        )
        addresses = resolved[self.settings.advertise.host] if self.settings.advertise else []
        if addresses and self._advertised not in addresses:
            self._advertised = min(addresses, key=_preference)
            self._peer.set_host(self._zones.detach(self._advertised))

    def _place(self, calls: list[Call]) -> None:
        for call in calls:
            self._supervisor.spawn("exchange", self._exchange(call))

    def _prompt(self) -> None:
        self._place(self._peer.prompt())

    async def _exchange(self, call: Call) -> None:
        await self._client.exchange(call)
        self._prompt()

    def _greeted(self, greeting: bytes) -> None:
        self._peer.greeted(greeting, clock.now())
        self._prompt()

    async def _probe(self, probe: Probe, delay_s: float) -> None:
        if delay_s:
            await asyncio.sleep(delay_s)
        if probe.target:
            reading = await self._prober.measure_target(probe)
        else:
            address = Address(self._zones.attach(probe.host), probe.port)
            reading = await self._prober.measure_member(probe, address)
            if reading and not (probe.follow_up or probe.full_size):
                self._failed_probes = 0 if reading.rtt_ms else self._failed_probes + 1
        if reading:
            self._peer.probed(probe, reading.rtt_ms, clock.now(), reading.proven, reading.retried)
            self._prompt()
        else:
            self._peer.discarded(probe)

    def _save_if_due(self) -> None:
        if self._was_alone != self.view.status.alone:
            self._was_alone = self.view.status.alone
            log.info("%s", "no other member is in reach" if self.view.status.alone else "joined the cluster")
            self._save_gap = self._until_save = FIRST_SAVE_TICKS
        self._until_save -= 1
        if self._until_save <= 0 and not self._saving.locked():
            self._until_save = self._save_gap = min(2 * self._save_gap, LONGEST_SAVE_TICKS)
            self._supervisor.spawn("state", self._save())

    async def _save(self) -> None:
        saved = Saved(time.time(), self._keyring.fingerprints, self._peer.save(clock.now()))

        def write() -> int:
            with self._saving:
                data = encode_state(saved)
                self._state.write(data)
                return len(data)

        size = await in_thread(write)
        if self._until_save > 0:
            self._until_save = max(self._until_save, size // MAX_SAVED_BYTES_A_TICK)
