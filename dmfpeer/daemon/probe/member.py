"""One probe of a member, and whether it shows a loss.

A packet without an answer may have been lost, or be late, or have met a filter or a stopped daemon. It counts
as lost only if its method is known to work on the path, or if no method does.
"""

import asyncio
from typing import NamedTuple

from dmfpeer.core.orders import Probe, overdue_s
from dmfpeer.daemon.address import Address
from dmfpeer.daemon.probe.echo import Echo
from dmfpeer.daemon.probe.icmp import Pinger
from dmfpeer.daemon.probe.methods import Method, Methods, went_further
from dmfpeer.daemon.probe.timing import Outcome

Sent = asyncio.Future[Outcome]


class Reading(NamedTuple):
    """What `Peer.probed` is told."""

    rtt_ms: float | None
    proven: bool = True
    retried: bool = False


def _rtt_ms(sent: Sent) -> float | None:
    return sent.result().rtt_ms if sent.done() else None


class MemberProbe:
    """Each way to probe gives None where there is nothing to tell."""

    def __init__(self, pinger: Pinger, echo: Echo, probe: Probe, address: Address, methods: Methods) -> None:
        self.packets = 0
        self._pinger, self._echo = pinger, echo
        self._name, self._greeting, self._address = probe.name, probe.greeting, address
        self._methods = methods

    async def follow_up(self) -> Reading | None:
        """A single packet where the path is known. Elsewhere, only further ones tell a filter from a cut."""
        methods = self._methods
        if not methods.unknown:
            method = methods.next_follow_up()
            result, rtt_ms = await self._send(method)
            if rtt_ms:
                methods.answered(method)
                return Reading(rtt_ms, proven=method is not Method.PING)
            # A refusal comes from a stopped daemon's host, or from a firewall: the method no longer works.
            if result != "refused" or methods.silent:
                return Reading(None) if result != "discarded" and methods.follow_up_lost(method) else None
        methods.forget()
        reading = await self.routine()
        return Reading(None) if reading and reading.retried else reading

    async def full_size(self) -> Reading | None:
        """Only a socket of its own hears "too big", and a large ping may be dropped by a firewall."""
        if self._methods.unknown:
            await self.follow_up()
        if self._methods.working is not Method.FRESH_PORT or not self._echo.takes_padding(self._name):
            return None
        result, rtt_ms = await self._echo.ping_afresh(self._name, self._address, full_size=True)
        return None if result in ("discarded", "refused") else Reading(rtt_ms)

    async def routine(self) -> Reading | None:
        methods = self._methods
        usual = methods.working or Method.FRESH_PORT
        first = await self._try(usual)
        witness_ms, others = None, dict[Method, Sent]()
        if not first.done() or first.result().result in ("timeout", "error", "refused"):
            witness_ms, others = await self._look_into(usual, first)
        result, rtt_ms = await first
        if result == "discarded":
            return None
        if rtt_ms or witness_ms:
            methods.answered(usual)
            return Reading(rtt_ms or witness_ms, proven=usual is not Method.PING, retried=rtt_ms is None)
        if not any(map(_rtt_ms, others.values())):
            await asyncio.wait(others.values())
        for method in sorted(others):
            if rtt_ms := _rtt_ms(others[method]):
                methods.settle(method)
                return Reading(rtt_ms, proven=method is not Method.PING)
        methods.silent = True
        return Reading(None, retried=True)

    async def check(self) -> Reading | None:
        """A routine probe that tries the other methods first. Their losses say nothing of the path."""
        methods = self._methods
        tried = {method: self._send(method) for method in methods.begin_check()}
        await self._until_overdue(*tried.values())
        pinging = tried.pop(Method.PING, None)
        for method, sent in tried.items():
            self._take_if_answered(method, sent)
        if pinging and (ping_ms := _rtt_ms(pinging)) and methods.ping_stands_in(ping_ms):
            return Reading(ping_ms)
        # Sent second, the echo also finds every ARP cache on the way warm.
        reading = await self.routine()
        if not (pinging and reading and reading.rtt_ms and reading.proven):
            return reading
        echo_ms, ping_ms = reading.rtt_ms, _rtt_ms(pinging)
        if ping_ms and went_further(echo_ms, ping_ms):
            echo_ms = min(echo_ms, _rtt_ms(await self._try(methods.working or Method.FRESH_PORT)) or echo_ms)
        methods.compare(echo_ms, ping_ms)
        return reading._replace(
            rtt_ms=min(ping_ms, echo_ms) if ping_ms and not methods.ping_fault else echo_ms
        )

    async def _look_into(self, usual: Method, first: Sent) -> tuple[float | None, dict[Method, Sent]]:
        """After a first packet that is overdue: the RTT of a witness, and what else was sent.

        A witness goes by the same method and is answered promptly, which a stalled daemon does not do.
        """
        refused = first.done() and first.result().result == "refused"
        others = {}
        if not refused:
            others[usual] = await self._try(usual)
            if (witness_ms := _rtt_ms(others[usual])) or _rtt_ms(first):
                return witness_ms, others
        fallbacks = {method: self._send(method) for method in self._methods.usable if method is not usual}
        await self._until_overdue(*fallbacks.values())
        answering = [method for method, sent in fallbacks.items() if _rtt_ms(sent)]
        # Two losses in a row are common on a lossy path: too little reason to take a worse method.
        if answering and min(answering) > usual and not refused:
            return _rtt_ms(await self._try(usual)), others | fallbacks
        return None, others | fallbacks

    def _take_if_answered(self, method: Method, sent: Sent) -> None:
        """Now, or when a late answer comes."""
        if not sent.done():
            sent.add_done_callback(lambda _: self._take_if_answered(method, sent))
        elif _rtt_ms(sent):
            self._methods.answered(method)

    async def _try(self, method: Method) -> Sent:
        sent = self._send(method)
        await self._until_overdue(sent)
        return sent

    async def _until_overdue(self, *sent: Sent) -> None:
        if sent:
            await asyncio.wait(sent, timeout=overdue_s(self._methods.last_rtt_ms))

    def _send(self, method: Method) -> Sent:
        self.packets += 1
        if method is Method.PING:
            return self._pinger.ping(self._address.host)
        send = self._echo.ping_afresh if method is Method.FRESH_PORT else self._echo.ping
        greeting, self._greeting = self._greeting, b""  # its sample must not count twice
        return send(self._name, self._address, greeting)
