"""What every part of a peer shares."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from dmfpeer.core.config import PeerConfig
from dmfpeer.core.events import Event


@dataclass(slots=True)
class Context:
    config: PeerConfig
    rng: random.Random
    emit: Callable[[Event], None]
    now: float  # in seconds, as the driver last gave it. Only `Peer` moves the two clocks.
    tick: int = 0
    rejected: Counter[str] = field(default_factory=Counter)  # inputs that were refused, by reason

    def ago(self, ticks: float) -> float:
        """The time so many ticks before now."""
        return self.now - ticks * self.config.interval_s
