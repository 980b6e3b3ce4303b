"""One peer as a state machine.

Whoever drives it (the daemon, or the simulator) calls `tick` once an interval and carries out the orders:

    a Probe     measure the RTT, then call `probed`
    a Call      send its frame to that peer, whose driver calls `serve`; then call `replied` with the
                reply or the failure, which may give a further Call

An ordinary tick probes one neighbor, and exchanges with the one probed before, which so learns the result.
The driver vouches that each frame comes from a holder of the cluster key.
"""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from dmfpeer.core import wire
from dmfpeer.core.accuracy import Accuracy
from dmfpeer.core.calls import Calls
from dmfpeer.core.cards import ALIVE, LEFT, check_tags, member_id, target_id
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import NEVER, SELF, Directory
from dmfpeer.core.exchange import Exchanges
from dmfpeer.core.gossip import Answer, Gossip
from dmfpeer.core.identity import Identity
from dmfpeer.core.learner import Learner, heartbeat_ticks
from dmfpeer.core.membership import OUT_OF_TOUCH_TICKS, Membership
from dmfpeer.core.neighbors import Neighbors
from dmfpeer.core.orders import CALL_DEADLINE_S, TIMEOUT, Call, Contact, Failure, Frame, Orders, Probe
from dmfpeer.core.predictions import predict
from dmfpeer.core.proof import Proof
from dmfpeer.core.samples import INCOMING, MEMORY_TICKS, OUTGOING, Samples, Taken, is_rtt
from dmfpeer.core.seeds import Seeds
from dmfpeer.core.targets import Targets
from dmfpeer.core.watch import Watch
from dmfpeer.core.wire import Held, Message, PeerError, Told
from dmfpeer.errors import InputError
from dmfpeer.model.vectors import MODEL_ID

# After a start or a change in the network, a peer learns and gossips faster for this many ticks: a few
# rounds of its neighbors.
EAGER_ROUNDS, MIN_EAGER_TICKS, MAX_EAGER_TICKS = 4, 45, 300
# Mean square of relative changes past which the network counts as changing.
RESTLESS_VOLATILITY = 0.004
HOUSEKEEPING_TICKS = 20


class Peer:
    def __init__(self, config: PeerConfig, now: float, rng: random.Random) -> None:
        self.config = config
        self.started_at = now
        self.ticks = 0
        self.rejected: Counter[str] = Counter()
        self.directory = Directory(config.card(), config.directed)
        self.membership = Membership(self.directory, self.rejected)
        self.identity = Identity(self.membership, rng.getrandbits(31), self._relocated)
        self.watch = Watch(self.membership)
        self.proof = Proof(self.membership, self.watch)
        self.samples = Samples(config, self.directory)
        self.targets = Targets(config, self.membership, self.samples)
        self.neighbors = Neighbors(config, self.membership, self.samples, self.watch, rng)
        self.learner = Learner(config, self.membership, self.samples, self.watch, self.targets, rng)
        self.gossip = Gossip(config, self.membership, self.targets, self.rejected, rng)
        self.accuracy = Accuracy(config, self.directory, self.samples, now)
        self.scores = self.accuracy.unreported
        self.heard_at = now  # from any member
        self._rng = rng
        self._now = now
        self._eager_since = 0
        self._stirred = (0, 0)
        self._calls = Calls(self.membership, self.watch, rng)
        self.seeds = Seeds(rng)
        self._exchanges = Exchanges(self, rng.randbytes(8), now)
        self._hosts: tuple[int, set[str]] = (-1, set())
        self.membership.on_move.append(self._moved)

    @property
    def alone(self) -> bool:
        return self.membership.live == 1

    @property
    def eager(self) -> bool:
        rounds = EAGER_ROUNDS * min(self.config.neighbors, self.membership.live / 3)
        return self.ticks - self._eager_since < min(max(rounds, MIN_EAGER_TICKS), MAX_EAGER_TICKS)

    def tick(self, now: float) -> Orders:
        self.ticks += 1
        self._advance(now)
        rival = self.identity.tick()
        contacts = [Contact.at(rival, light=True)] if rival else []
        contacts += self.seeds.due(self.ticks, self.alone)
        if self.identity.yielding or self.identity.card.state == LEFT:
            return Orders([], self._begin(contacts, now))
        self.membership.tick(patience=1 + 4 * self.watch.loss)
        if self.ticks % HOUSEKEEPING_TICKS == 0:
            self._keep_house(now)
        self.samples.tick()
        self.gossip.tick()
        self.targets.tick()
        self.learner.tick(now, self.eager)
        contacts += self._calls.due(self.ticks)
        return Orders(self._probes(now), self._begin(contacts, now))

    def probed(self, probe: Probe, rtt_ms: float | None, now: float, proven: bool = True) -> None:
        """The outcome of a probe: None if it could not be sent, or no reply came in time.

        It is `proven` unless it is a ping at an address where the member's own echo has not answered.
        """
        if rtt_ms is not None and not is_rtt(rtt_ms):
            self.rejected["bad_rtt"] += 1
            return
        if probe.target:
            self.targets.probed(self.directory.row_of[target_id(probe.name)], rtt_ms, now)
            return
        row = self._row_at(probe)
        if row is None or not self.directory.callable[row]:
            return
        self.watch.probed(row, rtt_ms is not None)
        if rtt_ms is None:
            self.neighbors.probed(row, answered=False, again=False)
            if row not in self.samples.filters:
                # So that it spends no probes on this pair either.
                self._calls.tell(row, Told(None), routine=False)
            return
        if row in self.watch.failing or not self.proof.admits(row, rtt_ms, proven):
            self.neighbors.probed(row, answered=True, again=self.proof.awaits_exchange(row))
            return
        was_held_out = row in self.samples.held_out
        # A first sample is all that is known of its path, so one that is oddly slow is not left at that.
        prediction = None if row in self.samples.filters else predict(self.directory, SELF, row)
        oddly_slow = prediction is not None and rtt_ms > prediction[2]
        held_out = self.accuracy.probed(row, rtt_ms, now)
        taken = self.samples.add(row, OUTGOING, rtt_ms, now)
        self.neighbors.probed(row, answered=True, again=oddly_slow or taken is Taken.DOUBTED)
        routine = taken is Taken.STEADY and held_out == was_held_out
        self._calls.tell(row, Told(rtt_ms, held_out), routine=routine)

    def serve(self, request: Frame, source_host: str, now: float) -> Frame:
        """Answer another peer's call. Raises PeerError."""
        self._advance(now)
        reply = self._exchanges.serve(request, source_host, now)
        if request.body and not reply.body:
            self.rejected["replay"] += 1
        return reply

    def replied(self, call: Call, reply: Frame | Failure, now: float) -> Call | Failure | None:
        """Take the outcome of a call. Returns the next call, or else what went wrong, if anything did."""
        self._advance(now)
        if now > call.sent_at + 2 * CALL_DEADLINE_S:
            reply = TIMEOUT  # this peer was frozen meanwhile, and the reply may be far out of date
        outcome = reply if isinstance(reply, Failure) else self._exchanges.advance(call, reply, now)
        if isinstance(outcome, Call):
            return outcome
        contact = call.contact
        row = self._row_at(contact)
        if row is not None:
            self._calls.finished(row)
            if outcome is None:
                self.proof.timed(row, 1000 * (now - call.sent_at))
        if not contact.name:
            self.seeds.ended(contact, outcome)
        elif outcome and member_id(contact.name) == self.directory.ids.item(SELF):
            self.identity.rival_is_gone()
        elif outcome:
            self.watch.failed(row, outcome.text, call.sent_at, now)
        return outcome

    def request(self, contact: Contact, now: float) -> bytes:
        row = self._row_at(contact)
        introduce = row is None or not self.directory.introduced[row]
        message = self._message(row, contact.host, introduce, publish=not contact.light, now=now)
        message.call_me = self.identity.wants_call
        if row is not None:
            message.told = contact.told
            message.doubts = self.watch.doubts_for(row)
        if not contact.light:
            message.digest = self.gossip.digest(self.ticks, self.eager)
        return wire.encode(message)

    def respond(self, body: bytes, source_host: str, now: float) -> bytes:
        request = wire.decode(body)
        if self._is_namesake(request):
            if request.sender.boot != self.identity.boot:
                self.identity.meet_twin(request.sender, source_host, deciding=True)
            return wire.encode(
                Message(wire.WIRE_VERSION, MODEL_ID, self.identity.sender(), Held(source_host))
            )
        if self.identity.yielding:
            raise PeerError("conflict", "another host holds this peer's name")
        self.identity.seen_as(request.you.host, dialed=True)
        self.identity.was_called()
        self._calls.was_called()
        row = self._absorb(request, source_host, now)
        meant_for_me = request.you.id == self.directory.ids.item(SELF)
        if row is not None:
            self.watch.heard(row, now)
            self.watch.asked(request.doubts)
            if request.told and meant_for_me:
                self._take_told(row, request.told, now)
            if request.call_me:
                self._calls.to_call_back.append(row)

        held = request.you if meant_for_me else Held("")
        introduce = held.incarnation != self.identity.card.incarnation
        caller = self.directory.row_of.get(member_id(request.sender.name))
        busy, answer = self._calls.much_called, Answer([], [])
        if request.digest:
            answer = self.gossip.answer(request.digest, request.model == MODEL_ID, busy, now)
        publish = request.digest is not None and held.version != self.learner.version
        reply = self._message(caller, source_host, introduce, publish, now, answer.rows)
        reply.cards += answer.cards
        if row is None and caller is not None:
            reply.cards.append(self.directory.cards[caller])  # its name is held from another address
        reply.more, reply.differs, reply.busy = answer.more, answer.differs, busy
        return wire.encode(reply)

    def accept(self, contact: Contact, body: bytes, now: float) -> Failure | None:
        reply = wire.decode(body)
        if self._is_namesake(reply):
            if reply.sender.boot == self.identity.boot:
                return Failure("self", "that address leads back to this peer")
            self.identity.meet_twin(reply.sender, contact.host, deciding=False)
            return None
        if self.identity.yielding:
            return Failure("error", "another host holds this peer's name")
        self.identity.seen_as(reply.you.host, dialed=False)
        self.identity.called_out()
        row = self._absorb(reply, contact.host, now)
        if not contact.light:
            self.gossip.answered(reply)
        if row is not None:
            card = self.directory.cards[row]
            self.directory.introduced[row] = reply.you.incarnation == self.identity.card.incarnation
            if reply.busy:
                self._calls.spare(row)
            if (card.host, card.port) == (contact.host, contact.port):
                self.watch.reached(row, now)
            else:
                self.watch.heard(row, now)
        if contact.name and member_id(contact.name) != member_id(reply.sender.name):
            return Failure("error", f"{reply.sender.name!r} answers there")
        return None

    def leave(self, now: float) -> list[Call]:
        """Announce a clean stop. Returns the calls that tell other peers."""
        if self.identity.yielding:
            return []
        self.identity.revise(state=LEFT)
        return self._begin(self._calls.farewells(), now)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        try:
            check_tags(tags)
        except ValueError as error:
            raise InputError(str(error)) from None
        if tags != self.identity.card.tags:
            self.identity.revise(tags=dict(tags))

    def set_host(self, host: str) -> None:
        """The address to advertise has changed."""
        self.identity.advertise(host)

    def is_member_host(self, host: str) -> bool:
        if self._hosts[0] != self.directory.roster_changes:
            self._hosts = (
                self.directory.roster_changes,
                {card.host for card in self.directory.cards if card.host},
            )
        return host in self._hosts[1]

    def problems(self) -> list[str]:
        """What the operator should fix, each with its cause and cure."""
        found = self.identity.problems()
        if not self.identity.yielding:
            found += self.watch.problems() + self.proof.problems()
        return found + self.seeds.problems() if self.alone else found

    def _advance(self, now: float) -> None:
        self._now = now
        if now > self.heard_at + OUT_OF_TOUCH_TICKS * self.config.interval_s:
            self.heard_at = now
            self.membership.forget_all()
            # New tickets, so that no request that waited out a freeze is read.
            self._exchanges = Exchanges(self, self._rng.randbytes(8), now)

    def _begin(self, contacts: list[Contact], now: float) -> list[Call]:
        return [self._exchanges.begin(contact, now) for contact in contacts]

    def _probes(self, now: float) -> list[Probe]:
        if (row := self.targets.choose()) is not None:
            self._calls.last_probed = None
            return [Probe(self.directory.cards[row].name, "", 0, target=True)]
        row = self._calls.last_probed = self.neighbors.choose(self.learner.fit, now)
        if row is None:
            return []
        card = self.directory.cards[row]
        return [Probe(card.name, card.host, card.port)]

    def _keep_house(self, now: float) -> None:
        directory, interval_s = self.directory, self.config.interval_s
        self.samples.expire(now - MEMORY_TICKS * interval_s)
        self.accuracy.expire(now)
        stirred = (self.samples.shifts, self.watch.cut_changes // 8)
        if stirred != self._stirred or self.samples.volatility > RESTLESS_VOLATILITY:
            self._stirred, self._eager_since = stirred, self.ticks
        # Nobody can call a member that only connects outward, so its records are its sign of life.
        silence_s = 4 * heartbeat_ticks(self.membership.live) * interval_s
        for row in list(self.membership.outward_only):
            if max(directory.published_at[row], directory.tried_at[row], self.started_at) < now - silence_s:
                directory.tried_at[row] = now
                self.membership.suspect(row)

    def _row_at(self, order: Probe | Contact) -> int | None:
        """The member's row, unless it was forgotten or has moved since the order."""
        row = self.directory.row_of.get(member_id(order.name), SELF)
        card = self.directory.cards[row]
        return row if row != SELF and card.host == order.host and card.port == order.port else None

    def _is_namesake(self, message: Message) -> bool:
        return member_id(message.sender.name) == self.directory.ids.item(SELF)

    def _message(
        self, row: int | None, host: str, introduce: bool, publish: bool, now: float, rows: Sequence[int] = ()
    ) -> Message:
        """What requests and replies share. `row` is the other side's, and `rows` are records to add."""
        directory = self.directory
        you = Held(host)
        cards = self.membership.news()
        if row is not None:
            card = directory.cards[row]
            you = Held(host, directory.ids.item(row), card.incarnation, directory.version.item(row))
            if card.state != ALIVE:
                cards.append(card)  # it must hear the charge to answer it
        if introduce and not self.identity.yielding and self.identity.card not in cards:
            cards.append(self.identity.card)
        message = Message(wire.WIRE_VERSION, MODEL_ID, self.identity.sender(), you, cards)
        sent = self.gossip.pushes()
        if publish and directory.version[SELF] and not self.identity.yielding:
            sent.append(SELF)
        sent = list(dict.fromkeys([*sent, *rows]))
        if sent:
            message.records, message.notes = directory.export(sent, now)
        return message

    def _absorb(self, message: Message, host: str, now: float) -> int | None:
        """Merge what a message brings. Returns the sender's row, if it is the member of that name."""
        directory, sender = self.directory, message.sender
        own_id = directory.ids.item(SELF)
        self.heard_at = now
        # A newcomer's first pages are old news to everyone else.
        news = len(message.cards) < 32
        for card in message.cards:
            if member_id(card.name) == own_id:
                self.identity.hear(card)
            elif not card.host and card.name == sender.name:
                self.membership.merge(msgspec.structs.replace(card, host=host))
            else:
                self.membership.merge(card, news=news)
        row = directory.row_of.get(member_id(sender.name))
        if row is None or (directory.cards[row].host, directory.cards[row].port) != (
            sender.host or host,
            sender.port,
        ):
            return None
        if message.you.id == own_id:
            self.learner.outbid(message.you.version)
        if message.you.id != own_id or message.you.incarnation != self.identity.card.incarnation:
            directory.introduced[row] = False
        if message.model != MODEL_ID:
            self.rejected["other_model"] += 1
        elif message.records:
            self.learner.outbid(self.gossip.merge(message.records, message.notes, now))
        return row

    def _take_told(self, row: int, told: Told, now: float) -> None:
        self.directory.tried_at[row] = now
        if told.rtt_ms is not None:
            self.accuracy.told(row, told.rtt_ms, told.held_out, now)
            self.samples.add(row, INCOMING, told.rtt_ms, now)

    def _relocated(self) -> None:
        """This peer has another address, and may be in another place."""
        self.samples.expire(before=math.inf)
        self.directory.steady_since[SELF] = self._now
        self.directory.tried_at[:] = NEVER
        self.learner.start_over()
        self._eager_since = self.ticks

    def _moved(self, row: int) -> None:
        """A name at a new address is another host: nothing learned about the old one holds."""
        self.samples.forget(row)
        self.directory.steady_since[row] = self._now
        self.directory.traits[row] = 0
        self.neighbors.welcome(row)
