"""One peer, with no socket and no clock: inputs in, orders and events out. This file only wires its parts.

Whoever drives it (the daemon, or the simulator) calls `tick` once an interval and carries out the orders:

    a Probe     measure the RTT, then call `probed` or `discarded`; the other end's driver calls `greeted`
    a Call      send its frame to that peer, whose driver calls `serve`; then call `replied` with the
                reply or the failure, which may give a further Call

After each of those inputs it carries out what `prompt` gives.

The driver vouches that each frame comes from a holder of the cluster key. All reading goes through `view`.
"""

import math
import random
from collections.abc import Iterable, Mapping
from typing import Any

from dmfpeer.core import events, limits, snapshot
from dmfpeer.core.columns import SELF
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.context import Context
from dmfpeer.core.members.cards import Card
from dmfpeer.core.orders import Call, Failure, Frame, Orders, Probe
from dmfpeer.core.parts import Parts
from dmfpeer.core.query.view import View


class Peer:
    def __init__(self, config: PeerConfig, now: float, rng: random.Random) -> None:
        self.config = config
        self._context = Context(config, rng, self._deliver, now)
        self._parts = Parts(self._context)
        self._outbox: list[events.Event] = []
        self.view = View(self._parts)
        for name in config.targets:
            self._parts.members.target(name)

    def tick(self, now: float) -> Orders:
        parts = self._at(now)
        self._context.tick += 1
        self.view.expire()
        contacts = parts.identity.tick() + parts.seeds.due(parts.members.live)
        probes = []
        if parts.identity.takes_part:
            for part in (parts.suspicion, parts.paths, parts.accuracy, parts.probing, parts.targets):
                part.tick()
            for keeper in (parts.outward, parts.quality, parts.ledger, parts.deaths):
                keeper.tick()
            if self._context.tick % self.config.tuning.housekeeping_ticks == 0:
                self._follow_incidents()
            probes = parts.follow_up.choose()
            if fit := parts.learner.tick():
                parts.publisher.consider(fit, parts.learner.position, parts.learner.trained)
            contacts += parts.calls.due()
            probes = (
                parts.probing.choose(parts.learner.fit, not parts.learner.eager, parts.greetings.write)
                + probes
            )
        happened, self._outbox = self._outbox, []
        return Orders(probes, [parts.exchanges.begin(contact) for contact in contacts], happened)

    def probed(
        self, probe: Probe, rtt_ms: float | None, now: float, proven: bool = True, retried: bool = False
    ) -> None:
        """The outcome of a probe: None if it could not be sent, or no reply came in time.

        It is `proven` unless it is a ping at an address where the member's own echo has not answered.
        It is `retried` if its first packet was lost, and the RTT is that of a second.
        """
        parts = self._at(now)
        if rtt_ms is not None and not limits.MIN_RTT_MS <= rtt_ms <= limits.MAX_RTT_MS:
            self._context.rejected["bad_rtt"] += 1
        elif probe.follow_up:
            parts.follow_up.ended(probe, rtt_ms)
        else:
            parts.follow_up.probed(probe, rtt_ms, retried)
            if not probe.full_size:
                parts.probing.probed(probe, rtt_ms, proven)

    def greeted(self, greeting: bytes, now: float) -> None:
        """Another peer's probe has brought this."""
        self._at(now).greetings.read(greeting)

    def prompt(self) -> list[Call]:
        """The calls that the last input has made urgent."""
        parts = self._parts
        contacts = parts.calls.prompt() if parts.identity.takes_part else ()
        return [parts.exchanges.begin(contact) for contact in contacts]

    def discarded(self, probe: Probe) -> None:
        """A probe that says nothing of its path."""
        self._parts.follow_up.ended(probe, math.nan)

    def serve(self, request: Frame, source_host: str, now: float) -> Frame:
        """Answer another peer's call. Raises PeerError."""
        return self._at(now).exchanges.serve(request, source_host)

    def replied(self, call: Call, reply: Frame | Failure, now: float) -> Call | Failure | None:
        """Take the outcome of a call. Returns the next call, or else what went wrong, if anything did."""
        parts = self._at(now)
        outcome = parts.exchanges.advance(call, reply)
        if isinstance(outcome, Call):
            return outcome
        if not call.contact.name:
            parts.seeds.ended(call.contact, outcome)
        elif not parts.members.is_self(call.contact.name):
            parts.calls.ended(call, outcome)
        elif outcome:
            parts.identity.twin_is_gone()
        return outcome

    def leave(self, now: float) -> list[Call]:
        """Announce a clean stop. Returns the calls that tell other peers."""
        parts = self._at(now)
        contacts = parts.calls.farewells() if parts.identity.leave() else []
        return [parts.exchanges.begin(contact) for contact in contacts]

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._parts.identity.set_tags(tags)

    def set_services(self, ports: Mapping[str, int]) -> None:
        self._parts.services.replace(ports)

    def checked(self, service: str, passed: bool) -> None:
        """The outcome of a check of one of this host's services."""
        self._parts.services.checked(service, passed)

    def set_host(self, host: str) -> None:
        """The address to advertise has changed."""
        self._parts.identity.advertise(host)

    def set_seeds(self, addresses: Iterable[tuple[str, int]]) -> None:
        self._parts.seeds.replace(addresses)

    def introduce(self, cards: list[Card]) -> None:
        """Give a new peer its members, as if it had joined long ago."""
        self._parts.members.merge_all(cards)
        self._outbox.clear()

    def save(self, now: float) -> dict[str, Any]:
        """What the peer keeps over a restart, as plain data."""
        return snapshot.save(self._at(now))

    def restore(self, saved: object, now: float, downtime_s: float) -> None:
        """Load that into a new peer. Raises ValueError, and changes nothing, if it is not sound."""
        snapshot.restore(self._at(now), saved, downtime_s)

    def _at(self, now: float) -> Parts:
        self._context.now = now
        self._parts.suspicion.keep_in_touch()
        return self._parts

    def _follow_incidents(self) -> None:
        parts = self._parts
        if parts.effects.renew():
            parts.learner.relearn()
            parts.publisher.hurry()
        parts.watches.renew()
        self.view.expire()

    def _deliver(self, event: events.Event) -> None:
        parts = self._parts
        match event:
            case events.CardChanged(row, news):
                for part in (
                    parts.suspicion,
                    parts.paths,
                    parts.outward,
                    parts.digests,
                    parts.deaths,
                    self.view,
                ):
                    part.card_changed(row)
                if news:
                    parts.spreading.spread_card(row)
            case events.Arrived(row):
                parts.paths.returned(row)
                parts.neighbors.welcome(row)
                parts.learner.member_arrived()
                self._outbox.append(event)
            case events.LedgerChanged(number, news):
                self._follow_incidents()
                if news:
                    parts.bulletin.spread(number)
            case events.Scored() | events.IncidentChanged():
                self._outbox.append(event)
            case events.Departed(row):
                parts.neighbors.release(row)
            case events.Forgotten(row):
                for holder in (parts.paths, parts.records, parts.spreading, parts.extents, parts.effects):
                    holder.forget(row)
                parts.inquiry.forget(row)
                parts.post.forget(row)
                self._deliver(events.CardChanged(row, news=False))
                self._outbox.append(event)
            case events.Moved(row):
                parts.paths.forget(row)
                parts.records.disown(row)
                parts.neighbors.welcome(row)
            case events.Relocated():
                parts.paths.forget_all()
                parts.records.disown(SELF)
                parts.learner.start_over()
                parts.publisher.hurry()
            case events.Shifted(since):
                parts.records.void_before(SELF, since)
                parts.learner.relearn()
                parts.publisher.hurry()
            case events.CutChanged(cut, cuts):
                if not cut:
                    parts.calls.retry_soon()
                if cuts > self.config.tuning.firewall_cuts:
                    parts.neighbors.sweep(cut)
                    parts.learner.become_eager()
                parts.learner.hurry()
                parts.publisher.hurry()
                self.view.expire()
            case events.Missed():
                parts.learner.hurry()
                parts.publisher.hurry()
            case events.NoteChanged(row):
                parts.targets.note_changed(row)
                self.view.note_changed(row)
            case events.Grew(rows):
                parts.records.grow(rows)
                parts.paths.grow(rows)
                parts.effects.grow(rows)
            case events.OutOfTouch():
                parts.exchanges.void_tickets()  # so that no request that waited out a freeze is read
