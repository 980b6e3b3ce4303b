"""A peer that restarts at a new address may have moved, or may be a new pod on the same machine.

It starts afresh, as if it had moved, and probes the members that were nearest to it first. If they are as
near as they were, it is in the same place, and takes back what it had learned there.
"""

from collections.abc import Callable

from dmfpeer.core.context import Context
from dmfpeer.core.members.cards import member_id
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.neighbors import Neighbors
from dmfpeer.core.paths.table import OUTGOING, Paths

# So many of the nearest must agree. One alone would be as near from many places.
WITNESSES = 3
# After the restart. By then the peer has learned about as much anew.
PATIENCE_TICKS = 20


class Homecoming:
    def __init__(
        self,
        context: Context,
        members: Members,
        paths: Paths,
        neighbors: Neighbors,
        saved_ms: dict[str, float],
        take_back: Callable[[float], None],
    ) -> None:
        """`saved_ms` holds the RTTs by name. `take_back` is told how far the peer could still have moved."""
        self._context, self._members, self._paths, self._neighbors = context, members, paths, neighbors
        self._saved_ms, self._take_back = saved_ms, take_back
        self._in_doubt = False

    def doubt(self) -> None:
        self._in_doubt = True

    def tick(self) -> bool:
        """Whether there may be more to do."""
        if self._context.tick > PATIENCE_TICKS:
            return False
        if not self._in_doubt:
            return True
        members, rtt_ms = self._members, self._paths.rtt_ms[:, OUTGOING]
        rows = ((members.row_of.get(member_id(name)), ms) for name, ms in self._saved_ms.items())
        saved_ms = {row: ms for row, ms in rows if row and members.callable[row]}
        witnesses = sorted(saved_ms, key=saved_ms.__getitem__)[:WITNESSES]
        surprise_ms = self._context.config.tuning.surprise_ms
        unheard = [row for row in witnesses if not rtt_ms[row] > 0]
        differing = [
            row for row, ms in saved_ms.items() if rtt_ms[row] > 0 and abs(rtt_ms[row] - ms) > surprise_ms(ms)
        ]
        if witnesses and not unheard and not differing:
            self._take_back(rtt_ms.item(witnesses[0]) + saved_ms[witnesses[0]])
            return False
        # A first sample is often slow. Second ones get half of the probes, since the peer may have moved.
        again = unheard or (differing if self._context.tick % 2 else [])
        if again:
            self._neighbors.probe_again(min(again, key=self._paths.probed_at.item))
        return True
