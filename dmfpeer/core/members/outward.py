"""Members that only connect outward. Nobody can call one, so each reports to a watcher of its own choice.

Its records are a second sign of life, which serves if the watcher dies with it.
"""

from dmfpeer.core.columns import SELF
from dmfpeer.core.context import Context
from dmfpeer.core.members.cards import ALIVE
from dmfpeer.core.members.suspicion import Suspicion
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.table import Records


class Outward:
    def __init__(
        self, context: Context, members: Members, records: Records, paths: Paths, suspicion: Suspicion
    ) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records, self._paths, self._suspicion = members, records, paths, suspicion
        self.watcher = SELF  # this peer's own, if it needs one
        self._since: dict[int, float] = {}  # by row: when each such member's card came
        self._reported: dict[int, int] = {}  # of those that this peer watches: the tick of the last call

    def card_changed(self, row: int) -> None:
        self._since.pop(row, None)
        if row != SELF and self._members.state[row] == ALIVE and self._members.cards[row].outward_only:
            self._since[row] = self._context.now
        else:
            self._reported.pop(row, None)

    def reported(self, row: int) -> None:
        if row in self._since:
            self._reported[row] = self._context.tick

    def tick(self) -> None:
        tick, tuning = self._context.tick, self._tuning
        silent = [row for row, at in self._reported.items() if tick > at + 4 * tuning.report_ticks]
        if tick % tuning.housekeeping_ticks == 0:
            oldest = self._context.ago(tuning.silence_ticks(self._members.live))
            signs = self._records.published_at, self._paths.probed_at
            silent += [row for row, at in self._since.items() if max(at, *(s[row] for s in signs)) < oldest]
        for row in silent:
            self._suspicion.suspect(row)
