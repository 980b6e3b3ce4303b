"""What an operator decides about one peer."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dmfpeer.core import limits
from dmfpeer.core.members.cards import Card, Offer, check_target_tags, check_targets
from dmfpeer.errors import InputError
from dmfpeer.tuning import DEFAULT, Tuning


@dataclass(frozen=True)
class PeerConfig:
    name: str
    host: str = ""  # an IP address; empty to take the one that other peers see
    port: int = 7470
    tags: Mapping[str, str] = field(default_factory=dict)
    interval_s: float = 1.0
    neighbors: int = 128
    targets: tuple[str, ...] = ()
    target_tags: Mapping[str, dict[str, str]] = field(default_factory=dict)  # by target
    services: Mapping[str, int] = field(default_factory=dict)  # their ports
    metrics: str = ""
    directed: bool = False  # learn the two directions of a pair apart; a real round trip has only one
    epoch_s: float = 0.0  # the date at which the driver's clock read 0
    tuning: Tuning = DEFAULT

    def __post_init__(self) -> None:
        try:
            self.card().check()
            check_targets(self.targets)
            check_target_tags(self.target_tags)
        except ValueError as error:
            raise InputError(str(error)) from None
        if not 1 <= self.neighbors <= limits.MAX_NEIGHBORS:
            raise InputError(f"neighbors must be between 1 and {limits.MAX_NEIGHBORS}")
        if not limits.MIN_INTERVAL_S <= self.interval_s <= limits.MAX_INTERVAL_S:
            raise InputError(
                f"interval must be between {limits.MIN_INTERVAL_S:g} and {limits.MAX_INTERVAL_S:g} seconds"
            )

    def card(self) -> Card:
        offers = {name: Offer(port, healthy=False) for name, port in self.services.items()}
        return Card(
            self.name, self.host, self.port, tags=dict(self.tags), metrics=self.metrics, services=offers
        )
