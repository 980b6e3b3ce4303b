"""Whether a ping was answered by the member itself, and not by another machine at its address.

The UDP echo is signed by the member, so it settles the matter. Where the echo gets no answer, a ping counts
only once an exchange with the member has worked at that address, and took no longer than the ping allows.
"""

import math

from dmfpeer.core.membership import Membership
from dmfpeer.core.watch import Watch

# A call takes two round trips and some work at both ends.
CALL_ROUND_TRIPS, CALL_WORK_MS = 2.5, 10.0
# Pings in a row that are too quick to be the member's, after which the operator is told.
PINGS_TO_REPORT = 8


class Proof:
    def __init__(self, membership: Membership, watch: Watch) -> None:
        self._directory = membership.directory
        self._watch = watch
        self._quickest_call_ms: dict[int, float] = {}
        self._too_quick: dict[int, int] = {}
        membership.on_depart.append(self._forget)
        membership.on_move.append(self._forget)

    def timed(self, row: int, call_ms: float) -> None:
        self._quickest_call_ms[row] = min(call_ms, self._quickest_call_ms.get(row, math.inf))

    def awaits_exchange(self, row: int) -> bool:
        return row not in self._quickest_call_ms and row not in self._watch.failing

    def admits(self, row: int, rtt_ms: float, proven: bool) -> bool:
        if proven or self._quickest_call_ms.get(row, math.inf) <= CALL_ROUND_TRIPS * rtt_ms + CALL_WORK_MS:
            self._too_quick.pop(row, None)
            return True
        self._too_quick[row] = self._too_quick.get(row, 0) + 1
        return False

    def problems(self) -> list[str]:
        rows = [row for row, pings in self._too_quick.items() if pings >= PINGS_TO_REPORT]
        if not rows:
            return []
        card = self._directory.cards[min(rows)]
        return [
            f"pings to {card.name!r} at {card.host} are answered by something nearer than it, and its UDP "
            f"echo gets no answer; open or forward UDP port {card.port}, or correct its --advertise"
        ]

    def _forget(self, row: int) -> None:
        self._quickest_call_ms.pop(row, None)
        self._too_quick.pop(row, None)
