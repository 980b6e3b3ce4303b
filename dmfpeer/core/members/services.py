"""The health of this host's own services. It is part of the card, so a change is pushed like a death."""

from collections import deque
from collections.abc import Mapping

from dmfpeer.core.context import Context
from dmfpeer.core.members.cards import Offer
from dmfpeer.core.members.identity import Identity


class _Health:
    """Two failures in three checks end it. The more often that has happened, the longer it must pass."""

    def __init__(self, port: int) -> None:
        self.offer = Offer(port, healthy=False)
        self.recent: deque[bool] = deque(maxlen=3)
        self.passes = 0  # in a row
        self.falls = 0.0  # old ones count for less


class Services:
    def __init__(self, context: Context, identity: Identity) -> None:
        self._tuning, self._identity = context.config.tuning, identity
        self._health = {name: _Health(port) for name, port in context.config.services.items()}

    def replace(self, ports: Mapping[str, int]) -> None:
        """A service that keeps its port keeps its health."""
        kept = {name: each for name, each in self._health.items() if ports.get(name) == each.offer.port}
        self._health = {name: kept.get(name) or _Health(port) for name, port in ports.items()}
        self._announce()

    def checked(self, name: str, passed: bool) -> None:
        health = self._health[name]
        health.recent.append(passed)
        if health.offer.healthy:
            healthy = passed or health.recent.count(False) < 2
            fell = not healthy
        else:
            healthy = passed and health.passes + 1 >= self._tuning.passes_needed(health.falls)
            fell = not passed and health.passes > 0
        health.passes = health.passes + 1 if passed else 0
        health.falls = health.falls * self._tuning.fall_decay + fell
        health.offer = Offer(health.offer.port, healthy)
        self._announce()

    def _announce(self) -> None:
        self._identity.set_services({name: health.offer for name, health in self._health.items()})
