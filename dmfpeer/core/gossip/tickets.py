"""Freshness of requests, with no shared clock.

A request is fresh if it carries a ticket that the receiver issued lately and has not seen since. Every
reply carries the next ticket. A request without a good ticket is not read: its reply is a ticket alone.
"""

import itertools
import struct

_TICKET = struct.Struct("!8sII")  # this run of the peer, its age in seconds, a serial number
NO_TICKET = bytes(_TICKET.size)

# The longest that someone on the path can hold a request back and still have it read.
TICKET_LIFE_S = 180
# Spent tickets remembered: enough for 100 exchanges a second. Past it, the oldest expire early.
MAX_SPENT_TICKETS = 20_000


class TicketOffice:
    """Issues and redeems tickets.

    Issuing stores nothing, so replaying a request any number of times costs no memory and voids nobody's
    ticket. Tickets need no signature, since they only travel inside sealed envelopes.
    """

    def __init__(self, run: bytes, now: float) -> None:
        """`run` is eight random bytes, which void the tickets of this peer's former lives."""
        self._run = run
        self._started = now
        self._serials = itertools.count()
        self._spent: dict[bytes, int] = {}
        self._oldest_good = 0

    def issue(self, now: float) -> bytes:
        return _TICKET.pack(self._run, int(now - self._started), next(self._serials) & 0xFFFFFFFF)

    def redeem(self, ticket: bytes, now: float) -> bool:
        run, issued, _ = _TICKET.unpack(ticket)
        self._oldest_good = max(self._oldest_good, int(now - self._started) - TICKET_LIFE_S)
        if run != self._run or issued < self._oldest_good or ticket in self._spent:
            return False
        self._spent[ticket] = issued
        while self._spent:
            first, first_issued = next(iter(self._spent.items()))
            if first_issued >= self._oldest_good and len(self._spent) <= MAX_SPENT_TICKETS:
                break
            self._oldest_good = max(self._oldest_good, first_issued + 1)
            del self._spent[first]
        return True
