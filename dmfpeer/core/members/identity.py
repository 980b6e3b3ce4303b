"""The peer's own card: learning its address, answering charges against it, and sharing a name by mistake."""

import ipaddress
from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF
from dmfpeer.core.context import Context
from dmfpeer.core.events import Relocated
from dmfpeer.core.members.cards import ALIVE, LEFT, SUSPECT, Card, Offer, check_tags
from dmfpeer.core.members.table import Members
from dmfpeer.core.orders import Contact
from dmfpeer.core.wire import Sender
from dmfpeer.errors import InputError


class Identity:
    def __init__(self, context: Context, members: Members) -> None:
        self.boot = context.rng.getrandbits(31)
        self.yielding = False  # an older live host has this name
        self._context, self._tuning, self._members = context, context.config.tuning, members
        self._learns_address = not self.card.host
        self._former_hosts: deque[str] = deque(maxlen=limits.MAX_FORMER_HOSTS)
        self._measured_from = self.card.host
        self._refused_host = ""  # a loopback address that it was told to advertise
        self._votes = ("", 0)  # another address, and the replies in a row that showed it
        self._uncalled = 0  # exchanges that it has begun since it was last called
        self._ever_called = False
        self._twin: Card | None = None  # a card with this name and another address
        self._twin_check_at = self._twin_misses = self._takeovers = 0
        self._conflict = ("", 0)  # the twin's address, and the tick until which it is reported

    @property
    def card(self) -> Card:
        return self._members.cards[SELF]

    @property
    def takes_part(self) -> bool:
        return not self.yielding and self.card.state != LEFT

    @property
    def wants_call(self) -> bool:
        return self._uncalled > 0 and self._uncalled % self._tuning.uncalled_exchanges == 0

    @property
    def uncalled(self) -> bool:
        return self._uncalled >= self._tuning.uncalled_exchanges

    def sender(self) -> Sender:
        card, seniority = self.card, -1 if self.yielding else self._context.tick
        return Sender(card.name, card.host, card.port, card.incarnation, self.boot, seniority)

    def revise(self, above: int = 0, **changes: Any) -> None:
        """Issue a card that supersedes the present one, and any of incarnation `above`."""
        incarnation = min(max(self.card.incarnation, above) + 1, 2**32 - 1)
        card = msgspec.structs.replace(self.card, incarnation=incarnation, **changes)
        self._members.put(SELF, card, news=True)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        try:
            check_tags(tags)
        except ValueError as error:
            raise InputError(str(error)) from None
        if tags != self.card.tags:
            self.revise(tags=dict(tags))

    def set_services(self, offers: dict[str, Offer]) -> None:
        if offers != self.card.services:
            self.revise(services=offers)

    def leave(self) -> bool:
        """False if there is nobody to tell, because the name is another host's."""
        if not self.yielding:
            self.revise(state=LEFT)
        return not self.yielding

    def hear(self, card: Card) -> None:
        """Answer what others say about this name."""
        own = self.card
        card = msgspec.structs.replace(card, services=card.services or own.services)
        if card.incarnation < own.incarnation or card == own or own.state == LEFT or not own.host:
            return
        elsewhere = card.port != own.port or card.host not in (own.host, *self._former_hosts)
        if elsewhere and card.state <= SUSPECT:
            self._twin = card  # this peer's former life, or another host: asking there settles it
        elif not self.yielding:
            # A peer that has been called before is more likely behind a partition than behind a firewall.
            uncalled = self.uncalled and not self._ever_called
            outward_only = own.outward_only or (card.state == SUSPECT and uncalled)
            self.revise(card.incarnation, state=ALIVE, outward_only=outward_only)

    # Its address, and whether anyone can connect to it.

    def was_called(self, dialed: str) -> None:
        self._seen_as(dialed)
        self._uncalled, self._ever_called = 0, True
        if self.card.outward_only:
            self.revise(outward_only=False)

    def called_out(self, source: str) -> None:
        """Another peer saw this one's request come from `source`."""
        self._seen_as(source)
        self._uncalled += 1
        self._votes = (source, self._votes[1] + 1 if self._votes[0] == source else 1)
        # Behind a gateway, the address that others call need not be the one they see.
        outvoted = min(self._votes[1], self._uncalled) > self._tuning.uncalled_exchanges
        if self._learns_address and outvoted and source and not _is_loopback(source):
            self._move_to(source)
        if self._uncalled >= 5 * self._tuning.uncalled_exchanges and not self.card.outward_only:
            self.revise(outward_only=True)

    def advertise(self, host: str) -> None:
        self._learns_address, self._refused_host = False, ""
        self._move_to(host)

    def resume_from(self, host: str) -> None:
        """The saved measurements were taken at this address."""
        self._measured_from = host or self._measured_from
        if self.card.host:
            self._move_to(self.card.host)

    def _seen_as(self, host: str) -> None:
        """Any address is better than none, and one that another host uses is better than loopback."""
        own = self.card.host
        if host and host != own and (not own or (_is_loopback(own) and not _is_loopback(host))):
            if not self._learns_address:
                self._learns_address, self._refused_host = True, own
            self._move_to(host)

    def _move_to(self, host: str) -> None:
        own = self.card.host
        if not own:
            self._members.put(SELF, msgspec.structs.replace(self.card, host=host), news=False)
        elif own != host:
            self._former_hosts.append(own)
            self.revise(host=host)
        if self._measured_from not in ("", host):
            self._context.emit(Relocated())
        self._measured_from = host

    # A twin: another host, or a former life, with the same name.

    def tick(self) -> list[Contact]:
        """The address to ask about this name now, if any."""
        if self._twin is None or self._context.tick < self._twin_check_at:
            return []
        self._twin_check_at = self._context.tick + self._tuning.roam_ticks
        return [Contact.at(self._twin, light=True)]

    def meet_twin(self, twin: Sender, host: str, *, deciding: bool) -> None:
        """Another live host has this name. The one that was called decides: the older keeps it."""
        mine = self.sender()
        keeps = (mine.seniority, mine.boot) > (twin.seniority, twin.boot) if deciding else twin.seniority < 0
        other = Card(twin.name, twin.host or host, twin.port, twin.incarnation)
        self._conflict = (other.address, self._context.tick + 3 * self._tuning.roam_ticks)
        self._twin, self._twin_misses, self.yielding = None if keeps else other, 0, not keeps
        if keeps and twin.incarnation >= self.card.incarnation:
            self.revise(twin.incarnation)

    def twin_is_gone(self) -> None:
        self._twin_misses += 1
        if self._twin is None or (self.yielding and self._twin_misses < 3):
            return
        # Twins that cannot reach each other would take the name in turns: slow that down, and say so.
        self._takeovers += 1
        if self._takeovers > 1:
            self._twin_check_at = self._context.tick + self._tuning.roam_ticks * 4 ** min(self._takeovers, 5)
            self._conflict = (self._twin.address, self._twin_check_at)
        self.yielding = False
        self.revise(self._twin.incarnation)
        self._twin = None

    def problems(self) -> list[str]:
        found = []
        card = self.card
        other, until = self._conflict
        if self.yielding or self._context.tick < until:
            outcome = "this one stays out of the cluster" if self.yielding else "this one keeps it"
            found.append(
                f"name conflict: the host at {other} is also called {card.name!r}, and {outcome}; "
                "give one of them another --name"
            )
        if self._refused_host:
            found.append(
                f"--advertise gives the loopback address {self._refused_host}, which other hosts cannot "
                f"reach, so this peer goes by {card.host}; correct it, or leave it out"
            )
        if card.outward_only:
            found.append(
                f"no peer can connect to {card.address}, so this one only connects outward; open TCP and "
                f"UDP port {card.port} to it, or set --advertise to an address that peers can reach"
            )
        return found


@lru_cache(maxsize=64)
def _is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback
