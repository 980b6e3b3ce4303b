"""Carries out the core's probes, and remembers how each member and target is reached.

A member is probed by the UDP echo from a new source port, which covers parallel routes and proves who
answered. Where that is filtered, the echo from the peer port or a ping stands in. Targets are pinged.
"""

import socket
from collections import Counter
from dataclasses import dataclass
from typing import Any

from dmfpeer.core.orders import Probe
from dmfpeer.daemon.address import Address, family_of
from dmfpeer.daemon.probe.echo import Echo
from dmfpeer.daemon.probe.icmp import Pinger
from dmfpeer.daemon.probe.member import MemberProbe, Reading
from dmfpeer.daemon.probe.methods import Methods
from dmfpeer.daemon.resolver import Resolver
from dmfpeer.recent import Recent

# Paths remembered. A forgotten one is a first contact again.
MAX_PATHS = 1024
# Each routine probe earns this much of a packet for comparing methods. A new peer starts with the most.
SPARE_PACKETS_A_PROBE = 1 / 64
MAX_SPARE_PACKETS = 128.0
# Timeouts in a row before a target's next address is tried.
LOSSES_TO_NEXT_ADDRESS = 2

_FAMILY_NAMES = {socket.AF_INET: "ipv4", socket.AF_INET6: "ipv6"}


@dataclass(slots=True)
class _Target:
    host: str
    choice: int = 0
    losses: int = 0


class Prober:
    def __init__(self, pinger: Pinger, echo: Echo, resolver: Resolver, targets: dict[str, str]) -> None:
        self._pinger = pinger
        self._echo = echo
        self._resolver = resolver
        self._targets = {name: _Target(host) for name, host in targets.items()}
        self._paths: Recent[tuple[str, Address], Methods] = Recent(MAX_PATHS)
        self._spare_packets = MAX_SPARE_PACKETS

    async def measure_member(self, probe: Probe, address: Address) -> Reading | None:
        """None where there is nothing to tell the core."""
        key = probe.name, address
        methods = self._paths[key] = self._paths.get(key) or Methods(self._pinger.can_ping(address.host))
        member = MemberProbe(self._pinger, self._echo, probe, address, methods)
        if probe.full_size:
            return await member.full_size()
        reading = await (member.follow_up() if probe.follow_up else self._routine(member, methods))
        if reading and reading.rtt_ms:
            methods.last_rtt_ms = reading.rtt_ms
        return reading

    async def measure_target(self, probe: Probe) -> Reading | None:
        target = self._targets[probe.name]
        host = self._address_of(target)
        if host is None or probe.full_size:  # a large ping that is dropped may only have met a firewall
            return None
        outcome = await self._pinger.ping(host)
        if host == self._address_of(target):
            target.losses = target.losses + 1 if outcome.result == "timeout" else 0
            if outcome.result == "error" or target.losses >= LOSSES_TO_NEXT_ADDRESS:
                target.choice, target.losses = target.choice + 1, 0
        return None if outcome.result == "discarded" else Reading(outcome.rtt_ms)

    def problems(self) -> list[str]:
        return [
            f"target {name} is not probed: {self._pinger.why_not(family_of(addresses[0]))}"
            for name, target in self._targets.items()
            if (addresses := self._resolver.addresses[target.host]) and self._address_of(target) is None
        ]

    def status(self, neighbors: list[str], own_host: str) -> dict[str, Any]:
        """Whether ICMP can be used with the neighbors, and why where only the echo can."""
        wanted = set(neighbors)
        latest = {name: (address, path) for (name, address), path in self._paths.items() if name in wanted}
        udp = {
            name: why
            for name, (address, path) in latest.items()
            if (why := path.ping_fault or self._pinger.why_not(family_of(address.host)))
        }
        family = family_of(own_host)
        reason = next(iter(udp.values()), None if latest else self._pinger.why_not(family))
        return {
            "probe_method": "icmp" if not reason else "udp" if len(udp) == len(latest) else "mixed",
            "probe_reason": reason,
            "udp_peers": udp,
            "icmp_sockets": {label: self._pinger.socket_kind(f) for f, label in _FAMILY_NAMES.items()},
            "families": Counter(_FAMILY_NAMES[family_of(address.host)] for address, _ in latest.values()),
            "targets": {name: self._address_of(target) for name, target in self._targets.items()},
        }

    def _address_of(self, target: _Target) -> str | None:
        usable = [host for host in self._resolver.addresses[target.host] if self._pinger.can_ping(host)]
        return usable[target.choice % len(usable)] if usable else None

    async def _routine(self, member: MemberProbe, methods: Methods) -> Reading | None:
        self._spare_packets = min(self._spare_packets + SPARE_PACKETS_A_PROBE, MAX_SPARE_PACKETS)
        methods.until_check -= 1
        if methods.until_check > 0 or self._spare_packets < 1:
            return await member.routine()
        self._spare_packets -= 1  # at once, since other probes start before this one ends
        reading = await member.check()
        self._spare_packets -= member.packets - 2
        return reading
