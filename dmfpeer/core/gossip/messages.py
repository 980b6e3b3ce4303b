"""What the two sides of an exchange say, and what each makes of the other's message."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from dmfpeer.core import wire
from dmfpeer.core.columns import SELF
from dmfpeer.core.context import Context
from dmfpeer.core.gossip.bulletin import Bulletin
from dmfpeer.core.gossip.calls import Calls
from dmfpeer.core.gossip.greetings import Greetings
from dmfpeer.core.gossip.publishing import Publisher
from dmfpeer.core.gossip.spreading import Spreading
from dmfpeer.core.incidents.follow_up import FollowUp
from dmfpeer.core.incidents.post import Post
from dmfpeer.core.members.cards import ALIVE, member_id
from dmfpeer.core.members.identity import Identity
from dmfpeer.core.members.outward import Outward
from dmfpeer.core.members.suspicion import Suspicion
from dmfpeer.core.members.table import Members
from dmfpeer.core.orders import Contact, Failure
from dmfpeer.core.paths.probing import Probing
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.table import Records
from dmfpeer.core.wire import Held, Message, PeerError
from dmfpeer.model.vectors import MODEL_ID

# A message with this many cards is a page of a newcomer's first sync, which is no news to anyone else.
PAGE_CARDS = 32
_YIELDING = "another host holds this peer's name"


@dataclass(frozen=True)
class Messages:
    context: Context
    members: Members
    identity: Identity
    suspicion: Suspicion
    records: Records
    paths: Paths
    probing: Probing
    outward: Outward
    calls: Calls
    greetings: Greetings
    spreading: Spreading
    publisher: Publisher
    bulletin: Bulletin
    post: Post
    follow_up: FollowUp

    def request(self, contact: Contact) -> bytes:
        row = self.members.find(contact.name, contact.host, contact.port)
        introduce = row is None or self.paths[row].introduced != self.identity.card.incarnation
        message = self._compose(row, contact.host, introduce, [] if contact.light else [SELF])
        message.call_me, message.told = self.identity.wants_call, contact.told
        if row is not None:
            message.doubts = self.suspicion.doubts_for(row)
            message.watch_me = row == self.outward.watcher and self.identity.card.outward_only
            message.letters = self.post.take(row)
        self.bulletin.write(message, row)
        if contact.compares:
            message.checksum = self.greetings.checksum()
        if not contact.light:
            message.digest = self.spreading.digest()
        return wire.encode(message)

    def respond(self, body: bytes, source_host: str) -> bytes:
        """Raises PeerError."""
        request, identity = wire.decode(body), self.identity
        if self.members.is_self(request.sender.name):
            if request.sender.boot != identity.boot:
                identity.meet_twin(request.sender, source_host, deciding=True)
            return wire.encode(Message(wire.WIRE_VERSION, MODEL_ID, identity.sender(), Held(source_host)))
        if identity.yielding:
            raise PeerError("conflict", _YIELDING)
        identity.was_called(request.you.host)
        row, held = self._absorb(request, source_host)
        if row is not None:
            self.paths.heard(row)
            self.suspicion.asked(request.doubts)
            self.follow_up.read(request.letters, row)
            if request.told and held.id:
                self.probing.take_told(row, request.told)
            if request.checksum is not None:
                self.greetings.compare(row, request.checksum, both_ways=False)
            if request.watch_me:
                self.outward.reported(row)
            if request.call_me:
                self.calls.call_back(row)

        owed = self.spreading.owed(request.digest, request.model == MODEL_ID)
        own = [SELF] if request.digest and held.version != self.publisher.version else []
        caller = self.members.row_of.get(member_id(request.sender.name))
        introduce = held.incarnation != identity.card.incarnation
        reply = self._compose(caller, source_host, introduce, own + owed.rows)
        reply.cards += owed.cards
        if row is None and caller is not None:
            reply.cards.append(self.members.cards[caller])  # its name is held from another address
        if row is not None:
            self.bulletin.write(reply, row, request)
        reply.more, reply.differs = owed.more, owed.differs
        return wire.encode(reply)

    def accept(self, contact: Contact, body: bytes) -> Failure | None:
        """Take the reply to a request. Raises PeerError."""
        reply, identity = wire.decode(body), self.identity
        if self.members.is_self(reply.sender.name):
            if reply.sender.boot == identity.boot:
                return Failure("self", "that address leads back to this peer")
            identity.meet_twin(reply.sender, contact.host, deciding=False)
            return None
        if identity.yielding:
            return Failure("error", _YIELDING)
        identity.called_out(reply.you.host)
        row, _ = self._absorb(reply, contact.host)
        if not contact.light:
            self.spreading.digest_answered(reply)
        if row is not None and row == self.members.find(reply.sender.name, contact.host, contact.port):
            outage = self.paths[row].outage
            self.suspicion.reached(row, outage.failures if outage else 0)
            self.paths.reset_outage(row)
        elif row is not None:
            self.paths.heard(row)  # at another address than its own, which proves nothing of that one
        if contact.name and member_id(contact.name) != member_id(reply.sender.name):
            return Failure("error", f"{reply.sender.name!r} answers there")
        return None

    def _compose(self, row: int | None, host: str, introduce: bool, wanted: Sequence[int]) -> Message:
        """What requests and replies share. `row` is the other side's, and `wanted` are rows of records."""
        members, identity = self.members, self.identity
        you = Held(host)
        cards, urgent = self.spreading.news()
        if row is not None:
            card = members.cards[row]
            you = Held(host, members.ids.item(row), card.incarnation, self.records.version.item(row))
            if card.state != ALIVE:
                cards.append(card)  # it must hear the charge to answer it
        if introduce and not identity.yielding and identity.card not in cards:
            cards.append(identity.card)
        message = Message(wire.WIRE_VERSION, MODEL_ID, identity.sender(), you, cards)
        rows = dict.fromkeys([*urgent, *wanted])
        if identity.yielding or not self.records.version[SELF]:
            rows.pop(SELF, None)
        if rows:
            message.records, message.notes, message.positions = self.records.export(list(rows))
            message.quality = self.records.export_quality(list(rows))
        return message

    def _absorb(self, message: Message, host: str) -> tuple[int | None, Held]:
        """Returns the sender's row, if it is the member of that name, and what it holds of this peer."""
        members, sender = self.members, message.sender
        for card in message.cards:
            if members.is_self(card.name):
                self.identity.hear(card)
            elif not card.host and card.name == sender.name:
                members.merge(msgspec.structs.replace(card, host=host))
            else:
                members.merge(card, news=len(message.cards) < PAGE_CARDS)
        row = members.find(sender.name, sender.host or host, sender.port)
        held = message.you if message.you.id == members.ids.item(SELF) else Held("")
        self.suspicion.heard(row)
        if row is not None:
            self.paths.answered(row, held.incarnation)
            self.publisher.continue_from(held.version)
            if message.model != MODEL_ID:
                self.context.rejected["other_model"] += 1
            elif message.records:
                own_version = self.spreading.merge(
                    message.records, message.notes, self.context.now, message.positions, message.quality
                )
                self.publisher.continue_from(own_version)
            self.bulletin.read(message, row)
        return row, held
