"""The exchange between two peers, as one state machine that the daemon and the simulator both drive.

    begin --no ticket held--> ask for a ticket --+--> request --reply with a body--> done
          --ticket held--------------------------+       '--ticket alone--> request again, once

Each round trip is a `Call`. Any call may fail, which ends the exchange.
"""

from dmfpeer.core import limits
from dmfpeer.core.context import Context
from dmfpeer.core.gossip.messages import Messages
from dmfpeer.core.gossip.tickets import NO_TICKET, TICKET_LIFE_S, TicketOffice
from dmfpeer.core.orders import CALL_DEADLINE_S, TIMEOUT, Call, Contact, Failure, Frame
from dmfpeer.core.wire import PeerError
from dmfpeer.recent import Recent

_NO_TICKET_HONORED = Failure("refused", "it honors no ticket; do several daemons share this address?")


class Exchanges:
    def __init__(self, context: Context, messages: Messages) -> None:
        self._context, self._messages = context, messages
        # By address: a ticket, and its expiry.
        self._held: Recent[tuple[str, int], tuple[bytes, float]] = Recent(limits.MAX_HELD_TICKETS)
        self.void_tickets()

    def void_tickets(self) -> None:
        self._office = TicketOffice(self._context.rng.randbytes(8), self._context.now)

    def begin(self, contact: Contact) -> Call:
        now = self._context.now
        ticket, good_until = self._held.pop((contact.host, contact.port), (NO_TICKET, now))
        if now >= good_until:
            return Call(contact, Frame(NO_TICKET, b""), now)
        return Call(contact, Frame(ticket, self._messages.request(contact)), now)

    def advance(self, call: Call, reply: Frame | Failure) -> Call | Failure | None:
        """The next call, or else how the exchange ended: None if it went well."""
        contact, now = call.contact, self._context.now
        if isinstance(reply, Failure):
            return reply
        if now > call.sent_at + 2 * CALL_DEADLINE_S:
            return TIMEOUT  # this peer was frozen meanwhile, and the reply may be far out of date
        if not call.frame.body:
            return Call(contact, Frame(reply.ticket, self._messages.request(contact)), now)
        if not reply.body:  # the other end has restarted since it issued the ticket
            again = Call(contact, Frame(reply.ticket, call.frame.body), now, retried=True)
            return _NO_TICKET_HONORED if call.retried else again
        # An address to join through may be a load balancer's, and lead to another peer next time.
        if contact.name:
            self._held[contact.host, contact.port] = reply.ticket, now + TICKET_LIFE_S - 3 * CALL_DEADLINE_S
        try:
            return self._messages.accept(contact, reply.body)
        except PeerError as error:
            return Failure("invalid", f"bad reply: {error}", error.reason)

    def serve(self, request: Frame, source_host: str) -> Frame:
        """The reply to another peer's call. Raises PeerError."""
        body = b""
        if self._office.redeem(request.ticket, self._context.now):
            body = self._messages.respond(request.body, source_host)
        elif request.body:
            self._context.rejected["replay"] += 1
        return Frame(self._office.issue(self._context.now), body)
