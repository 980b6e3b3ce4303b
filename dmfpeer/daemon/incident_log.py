"""A log line for each incident that opens, gets another extent, or closes."""

import logging

from dmfpeer.core.events import Event, IncidentChanged
from dmfpeer.core.query.view import View

log = logging.getLogger(__name__)

# Each of these lines is about another fault, so more of them pass in a minute than of other kinds.
_BURST = {"burst_lines": 100}


class IncidentLog:
    def __init__(self, view: View) -> None:
        self._open = {incident.id for incident in view.incidents() if incident.state == "open"}

    def take(self, events: list[Event]) -> None:
        for incident in (event.incident for event in events if isinstance(event, IncidentChanged)):
            if incident.state == "closed":
                level, change = logging.INFO, "closed"
                self._open.discard(incident.id)
            else:
                level, change = logging.WARNING, "revised" if incident.id in self._open else "opened"
                self._open.add(incident.id)
            log.log(level, "incident %s %s: %s", incident.id, change, incident.summary, extra=_BURST)
