"""The peer's own card: learning its address, answering doubts about it, and sharing a name by mistake."""

import ipaddress
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from dmfpeer.core.cards import ALIVE, LEFT, SUSPECT, Card
from dmfpeer.core.directory import SELF
from dmfpeer.core.membership import Membership
from dmfpeer.core.wire import Sender

# Replies in a row that must show a new address before it replaces a learned one.
ADDRESS_VOTES = 8
# Outgoing exchanges with no incoming one, after which the peer asks to be called, and after which it
# concludes that nobody can. It is called about once a tick.
ASK_AFTER, GIVE_UP_AFTER = 6, 30
RIVAL_CHECK_TICKS = 10
CONFLICT_REPORT_TICKS = 3 * RIVAL_CHECK_TICKS


class Identity:
    def __init__(self, membership: Membership, boot: int, on_move: Callable[[], None]) -> None:
        self._on_move = on_move
        self.boot = boot
        self.yielding = False  # an older live host has this name
        self._membership = membership
        self._directory = membership.directory
        self._learns_address = not self.card.host
        self._former_hosts: deque[str] = deque(maxlen=4)
        self._measured_from = self.card.host
        self._refused_host = ""  # a loopback address that it was told to advertise
        self._votes = ("", 0)
        self._ticks = 0
        self._uncalled = 0
        self._ever_called = False
        self._rival: Card | None = None  # a card with this name and another address
        self._rival_check_at = 0
        self._rival_misses = 0
        self._takeovers = 0
        self._conflict = ("", 0)  # the other host's address, and the tick until which it is reported

    @property
    def card(self) -> Card:
        return self._directory.cards[SELF]

    def sender(self) -> Sender:
        card = self.card
        seniority = -1 if self.yielding else self._ticks
        return Sender(card.name, card.host, card.port, card.incarnation, self.boot, seniority)

    def revise(self, above: int = 0, **changes: Any) -> None:
        """Issue a card that supersedes the present one, and any of incarnation `above`."""
        incarnation = min(max(self.card.incarnation, above) + 1, 2**32 - 1)
        card = msgspec.structs.replace(self.card, incarnation=incarnation, **changes)
        self._directory.set_card(SELF, card, card.state)
        self._directory.introduced[:] = False
        self._membership.spread(SELF)

    def hear(self, card: Card) -> None:
        """Answer what others say about this name."""
        own = self.card
        if card.incarnation < own.incarnation or card == own or own.state == LEFT or not own.host:
            return
        elsewhere = card.port != own.port or card.host not in (own.host, *self._former_hosts)
        if elsewhere and card.state <= SUSPECT:
            self._rival = card  # this peer's former life, or another host: asking there settles it
        elif not self.yielding:
            # A peer that has been called before is more likely behind a partition than behind a firewall.
            unreachable = card.state == SUSPECT and self._uncalled >= ASK_AFTER and not self._ever_called
            self.revise(card.incarnation, state=ALIVE, outward_only=own.outward_only or unreachable)

    def seen_as(self, host: str, *, dialed: bool) -> None:
        """Another peer dialed this address, or saw a request come from it."""
        own = self.card.host
        if not self._learns_address and host != own and _is_loopback(own) and not _is_loopback(host or own):
            self._learns_address, self._refused_host = True, own
        if not self._learns_address or not host or host == own:
            self._votes = self._votes if dialed else ("", 0)
            return
        if own and _is_loopback(host):
            return
        if own and not _is_loopback(own):
            if dialed:
                return
            self._votes = (host, self._votes[1] + 1 if self._votes[0] == host else 1)
            # Behind a gateway, the address that others call need not be the one they see.
            if self._votes[1] < ADDRESS_VOTES or self._uncalled < ADDRESS_VOTES:
                return
        self._move_to(host)

    def advertise(self, host: str) -> None:
        self._learns_address, self._refused_host = False, ""
        self._move_to(host)

    def resume_from(self, host: str) -> None:
        """The saved measurements were taken at this address."""
        self._measured_from = host or self._measured_from
        if self.card.host:
            self._move_to(self.card.host)

    def _move_to(self, host: str) -> None:
        own = self.card.host
        if own and own != host:
            self._former_hosts.append(own)
            self.revise(host=host)
        else:
            self._directory.set_card(SELF, msgspec.structs.replace(self.card, host=host), self.card.state)
        if self._measured_from not in ("", host):
            self._on_move()
        self._measured_from = host

    def was_called(self) -> None:
        self._uncalled = 0
        self._ever_called = True
        if self.card.outward_only:
            self.revise(outward_only=False)

    def called_out(self) -> None:
        self._uncalled += 1
        if self._uncalled >= GIVE_UP_AFTER and not self.card.outward_only:
            self.revise(outward_only=True)

    @property
    def wants_call(self) -> bool:
        return self._uncalled > 0 and self._uncalled % ASK_AFTER == 0

    def tick(self) -> Card | None:
        """The address to ask about this name now, if any."""
        self._ticks += 1
        if self._rival is None or self._ticks < self._rival_check_at:
            return None
        self._rival_check_at = self._ticks + RIVAL_CHECK_TICKS
        return self._rival

    def meet_twin(self, twin: Sender, host: str, *, deciding: bool) -> None:
        """Another live host has this name. The one that was called decides: the older keeps it."""
        mine = self.sender()
        keeps = (mine.seniority, mine.boot) > (twin.seniority, twin.boot) if deciding else twin.seniority < 0
        other = Card(twin.name, twin.host or host, twin.port, twin.incarnation)
        self._conflict = (other.address, self._ticks + CONFLICT_REPORT_TICKS)
        self._rival_misses = 0
        self._rival = None if keeps else other
        self.yielding = not keeps
        if keeps and twin.incarnation >= self.card.incarnation:
            self.revise(twin.incarnation)

    def rival_is_gone(self) -> None:
        self._rival_misses += 1
        if self._rival is None or (self.yielding and self._rival_misses < 3):
            return
        # Twins that cannot reach each other would take the name in turns: slow that down, and say so.
        self._takeovers += 1
        if self._takeovers > 1:
            self._rival_check_at = self._ticks + RIVAL_CHECK_TICKS * 4 ** min(self._takeovers, 5)
            self._conflict = (self._rival.address, self._rival_check_at)
        self.yielding = False
        self.revise(self._rival.incarnation)
        self._rival = None

    def problems(self) -> list[str]:
        found = []
        card = self.card
        other, until = self._conflict
        if self.yielding or self._ticks < until:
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
