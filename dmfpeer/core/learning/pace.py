"""After a start or a change in the network a peer is eager: it asks for more records, for a few rounds."""

from dmfpeer.core.context import Context
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import Paths


class Pace:
    def __init__(self, context: Context, members: Members, paths: Paths) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._paths = members, paths
        self._since = 0

    @property
    def eager(self) -> bool:
        ticks = self._tuning.eager_ticks(self._members.live, self._context.config.neighbors)
        return self._context.tick - self._since < ticks

    def tick(self) -> None:
        if self._paths.volatility > self._tuning.stale_drift:
            self.hurry()

    def hurry(self) -> None:
        self._since = self._context.tick
