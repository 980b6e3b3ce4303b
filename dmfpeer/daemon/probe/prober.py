"""One RTT sample for a host, by whichever of ICMP and the UDP echo can be believed on that path.

ICMP is the default: the other host's kernel answers it. But a firewall may drop it and a gateway may answer
in the host's place, so the echo is sent as well on first contact, now and then afterward, and whenever a
ping is overdue.
"""

import asyncio
import socket
from collections import Counter
from dataclasses import dataclass
from typing import Any

from dmfpeer.daemon.address import Address, family_of
from dmfpeer.daemon.probe.echo import Echo
from dmfpeer.daemon.probe.icmp import Pinger
from dmfpeer.daemon.probe.timing import Outcome
from dmfpeer.daemon.resolver import Resolver
from dmfpeer.recent import Recent

# Paths remembered. A forgotten one only costs a second packet on its next probe.
MAX_PATHS = 1024
# The two methods are compared again after 1, 2, 4, ... probes of a path, up to this many.
MAX_PROBES_BETWEEN_CHECKS = 32
# A ping is overdue after twice the path's last RTT plus this; on a new path, after this alone.
OVERDUE_S = 0.4
# One ping that the echo outlives is chance; this many in a row are a firewall.
LOSSES_TO_SWITCH = 2
# An echo this much slower than the ping, twice running, went further than the ping did.
GATEWAY_RATIO = 1.2
GATEWAY_MARGIN_MS = 0.5
# Timeouts in a row before a target's next address is tried.
LOSSES_TO_NEXT_ADDRESS = 2

DROPPED = "ICMP gets no answer"
INTERCEPTED = "something nearer than the peer answers its pings"
_FAMILY_NAMES = {socket.AF_INET: "ipv4", socket.AF_INET6: "ipv6"}


@dataclass(slots=True)
class _Path:
    udp_because: str | None = None
    icmp_losses: int = 0
    until_check: int = 0
    check_gap: int = 1
    last_rtt_ms: float = 0.0
    proven: bool = False  # the member itself answered the last echo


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
        self._paths: Recent[tuple[str, Address], _Path] = Recent(MAX_PATHS)

    async def measure_member(self, name: str, address: Address) -> tuple[Outcome, bool]:
        """The outcome, and whether the member's echo vouches for it."""
        path = self._paths[name, address] = self._paths.get((name, address)) or _Path()
        path.until_check -= 1
        if not self._pinger.can_ping(address.host):
            path.udp_because = self._pinger.why_not(family_of(address.host))
            return await self._echo.ping(name, address), True
        if path.udp_because and path.until_check > 0:
            outcome = await self._echo.ping(name, address)
            path.proven = outcome.rtt_ms is not None
            if not path.proven:
                path.until_check = 0
        else:
            outcome = await self._ping_first(name, address, path)
        path.last_rtt_ms = outcome.rtt_ms or path.last_rtt_ms
        return outcome, path.proven

    async def measure_target(self, name: str) -> Outcome:
        target = self._targets[name]
        host = self._address_of(target)
        if host is None:
            return Outcome("discarded")
        outcome = await self._pinger.ping(host)
        if host == self._address_of(target):
            target.losses = target.losses + 1 if outcome.result == "timeout" else 0
            if outcome.result == "error" or target.losses >= LOSSES_TO_NEXT_ADDRESS:
                target.choice, target.losses = target.choice + 1, 0
        return outcome

    def problems(self) -> list[str]:
        return [
            f"target {name} is not probed: {self._pinger.why_not(family_of(addresses[0]))}"
            for name, target in self._targets.items()
            if (addresses := self._resolver.addresses[target.host]) and self._address_of(target) is None
        ]

    def status(self, neighbors: list[str], own_host: str) -> dict[str, Any]:
        """How this peer probes now, and why where that is not ICMP."""
        wanted = set(neighbors)
        latest = {name: (address, path) for (name, address), path in self._paths.items() if name in wanted}
        udp = {name: path.udp_because for name, (_, path) in latest.items() if path.udp_because}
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

    async def _ping_first(self, name: str, address: Address, path: _Path) -> Outcome:
        checking = path.until_check <= 0
        if checking:
            path.until_check = path.check_gap
            path.check_gap = min(2 * path.check_gap, MAX_PROBES_BETWEEN_CHECKS)
        pinging = self._pinger.ping(address.host)
        await asyncio.wait([pinging], timeout=OVERDUE_S + 2 * path.last_rtt_ms / 1000)
        if not checking and pinging.done() and pinging.result().result != "error":
            path.icmp_losses = 0
            return pinging.result()

        # Sent second, the echo also finds every ARP cache on the way warm.
        echo = await self._echo.ping(name, address)
        path.proven = echo.rtt_ms is not None
        if echo.rtt_ms is None:
            if path.udp_because == INTERCEPTED:
                return echo
            ping = await pinging
            if ping.rtt_ms is not None:
                path.udp_because = None
            return echo if ping.result == "error" or echo.result == "discarded" else ping

        ping_ms = pinging.result().rtt_ms if pinging.done() else None
        if ping_ms is None:
            path.icmp_losses += 1
            if path.icmp_losses == LOSSES_TO_SWITCH:
                path.udp_because, path.until_check, path.check_gap = path.udp_because or DROPPED, 2, 4
            return echo
        path.icmp_losses = 0
        plausible_ms = ping_ms * GATEWAY_RATIO + GATEWAY_MARGIN_MS
        echo_ms = echo.rtt_ms
        if echo_ms > plausible_ms:
            echo_ms = min(echo_ms, (await self._echo.ping(name, address)).rtt_ms or echo_ms)
        path.udp_because = INTERCEPTED if echo_ms > plausible_ms else None
        return Outcome("ok", echo_ms if path.udp_because else min(ping_ms, echo_ms))
