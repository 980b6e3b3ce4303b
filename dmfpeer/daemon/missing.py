"""Dead members that the peer no longer lists, remembered so that an alert about them lasts."""

import logging
import time
from collections.abc import Callable

from dmfpeer.core import limits
from dmfpeer.core.cards import DEAD
from dmfpeer.core.peer import Peer

log = logging.getLogger(__name__)

REMEMBER_S = 24 * 3600


class Missing:
    def __init__(self, peer: Peer, clock: Callable[[], float] = time.monotonic) -> None:
        self._directory = peer.directory
        self._clock = clock
        self._dropped_at: dict[int, float] = {}  # by member id, oldest first
        peer.directory.on_drop.append(self._dropped)
        peer.membership.on_arrive.append(self._returned)

    def count(self) -> int:
        oldest = self._clock() - REMEMBER_S
        return sum(at > oldest for at in self._dropped_at.values())

    def _dropped(self, row: int) -> None:
        if self._directory.state[row] != DEAD:
            return
        log.info("%s is still dead, and is no longer listed", self._directory.cards[row].name)
        self._dropped_at[self._directory.ids.item(row)] = self._clock()
        if len(self._dropped_at) > limits.MAX_MEMBERS:
            del self._dropped_at[next(iter(self._dropped_at))]

    def _returned(self, row: int) -> None:
        self._dropped_at.pop(self._directory.ids.item(row), None)
