"""What a peer asks its driver to do."""

from dataclasses import dataclass

from dmfpeer.core.cards import Card


@dataclass(frozen=True, slots=True)
class Probe:
    name: str
    host: str  # empty for a target: the driver knows its address
    port: int
    target: bool = False


@dataclass(frozen=True, slots=True)
class Contact:
    name: str  # empty for an address given to join through
    host: str
    port: int
    light: bool = False  # it only asks whether the peer is there, and carries no digest

    @classmethod
    def at(cls, card: Card, *, light: bool) -> "Contact":
        return cls(card.name, card.host, card.port, light)


@dataclass(frozen=True, slots=True)
class Orders:
    probes: list[Probe]
    contacts: list[Contact]
