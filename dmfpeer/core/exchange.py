"""The exchange between two peers, as one state machine that the daemon and the simulator both drive.

    begin --no ticket held--> ask for a ticket --+--> request --reply with a body--> done
          --ticket held--------------------------+       '--ticket alone--> request again, once

Each arrow out of a request is a `Call`. Any call may fail, which ends the exchange.
"""

from typing import Protocol

from dmfpeer.core.orders import CALL_DEADLINE_S, Call, Contact, Failure, Frame
from dmfpeer.core.tickets import NO_TICKET, TICKET_LIFE_S, TicketOffice
from dmfpeer.core.wire import PeerError

MAX_HELD_TICKETS = 1024
_NO_TICKET_HONORED = Failure("refused", "it honors no ticket; do several daemons share this address?")


class Speaker(Protocol):
    """Writes and reads the bodies. `respond` and `accept` raise PeerError."""

    def request(self, contact: Contact, now: float) -> bytes: ...
    def respond(self, body: bytes, source_host: str, now: float) -> bytes: ...
    def accept(self, contact: Contact, body: bytes, now: float) -> Failure | None: ...


class Exchanges:
    def __init__(self, speaker: Speaker, run: bytes, now: float) -> None:
        self._speaker = speaker
        self._office = TicketOffice(run, now)
        self._held: dict[tuple[str, int], tuple[bytes, float]] = {}  # by address: a ticket, and its expiry

    def begin(self, contact: Contact, now: float) -> Call:
        ticket, good_until = self._held.pop((contact.host, contact.port), (NO_TICKET, now))
        if now >= good_until:
            return Call(contact, Frame(NO_TICKET, b""), now)
        return Call(contact, Frame(ticket, self._speaker.request(contact, now)), now)

    def advance(self, call: Call, reply: Frame, now: float) -> Call | Failure | None:
        """The next call, or else how the exchange ended: None if it went well."""
        contact = call.contact
        if not call.frame.body:
            return Call(contact, Frame(reply.ticket, self._speaker.request(contact, now)), now)
        if not reply.body:  # the other end has restarted since it issued the ticket
            again = Call(contact, Frame(reply.ticket, call.frame.body), now, retried=True)
            return _NO_TICKET_HONORED if call.retried else again
        # An address to join through may be a load balancer's, and lead to another peer next time.
        if contact.name:
            self._held[contact.host, contact.port] = reply.ticket, now + TICKET_LIFE_S - 3 * CALL_DEADLINE_S
            if len(self._held) > MAX_HELD_TICKETS:
                del self._held[next(iter(self._held))]
        try:
            return self._speaker.accept(contact, reply.body, now)
        except PeerError as error:
            return Failure("invalid", f"bad reply: {error}", error.reason)

    def serve(self, request: Frame, source_host: str, now: float) -> Frame:
        """The reply to another peer's call. Raises PeerError."""
        fresh = self._office.redeem(request.ticket, now)
        body = self._speaker.respond(request.body, source_host, now) if fresh else b""
        return Frame(self._office.issue(now), body)
