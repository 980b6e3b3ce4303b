"""Dead members that the peer no longer lists, remembered so that an alert about them lasts."""

import logging

from dmfpeer.core import limits
from dmfpeer.core.events import Arrived, Event, Forgotten
from dmfpeer.recent import Recent

log = logging.getLogger(__name__)

REMEMBER_S = 24 * 3600


class Missing:
    def __init__(self) -> None:
        self._forgotten_at: Recent[int, float] = Recent(limits.MAX_MEMBERS)  # by member id

    def count(self, now: float) -> int:
        return sum(at > now - REMEMBER_S for at in self._forgotten_at.values())

    def take(self, event: Event, now: float) -> None:
        if isinstance(event, Forgotten) and event.dead:
            log.info("%s is still dead, and is no longer listed", event.name)
            self._forgotten_at[event.id] = now
        elif isinstance(event, Arrived):
            self._forgotten_at.pop(event.id, None)
