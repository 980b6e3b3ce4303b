"""What a peer asks its driver to do, and what the driver reports back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from dmfpeer.core.events import Event
from dmfpeer.core.members.cards import Card
from dmfpeer.core.wire import Told

# The driver gives up on a call after this long: a long path and one retransmission.
CALL_DEADLINE_S = 3.0
# And on a probe after this: three geostationary hops. A later reply says more about a queue than a path.
PROBE_TIMEOUT_S = 2.0


def overdue_s(rtt_ms: float) -> float:
    """After which a probe's packet is probably lost."""
    return 0.4 + 2 * rtt_ms / 1000


@dataclass(frozen=True, slots=True)
class Probe:
    name: str
    host: str  # empty for a target: the driver knows its address
    port: int
    target: bool = False
    follow_up: bool = False  # one of many that look into a surprise: a single packet, never sent again
    full_size: bool = False  # as large as the route allows, and likewise a single packet
    serial: int = 0  # of a follow-up
    greeting: bytes = b""  # for the member's `Peer.greeted`, if the probe can carry it


class Contact(NamedTuple):
    """Whom an exchange is with, and what for."""

    name: str  # empty for an address given to join through
    host: str
    port: int
    light: bool = False  # it only asks whether the peer is there, and carries no digest
    told: Told | None = None
    compares: bool = False  # the two may hold other cards, and either may be the one that lacks some

    @classmethod
    def at(cls, card: Card, *, light: bool, told: Told | None = None) -> "Contact":
        return cls(card.name, card.host, card.port, light, told)


class Frame(NamedTuple):
    """What one request or reply holds. Without a body, it only asks for a ticket or gives one."""

    ticket: bytes
    body: bytes


class Call(NamedTuple):
    """One round trip of an exchange: send the frame, and report the reply or the failure."""

    contact: Contact
    frame: Frame
    sent_at: float
    retried: bool = False


class Failure(NamedTuple):
    """Why an exchange did not complete. `reason` is the PeerError's if there was one, or CLOSED."""

    result: Literal["timeout", "error", "refused", "invalid", "self"]
    text: str
    reason: str = ""


CLOSED = "closed"  # the host is there, and says that nothing listens on the port
TIMEOUT = Failure("timeout", f"no answer within {CALL_DEADLINE_S:g} s")


class Orders(NamedTuple):
    probes: list[Probe]
    calls: list[Call]
    events: list[Event]  # since the last tick: arrivals, forgotten hosts, scores and incidents
