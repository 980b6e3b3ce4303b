"""A log line for each incident that opens, gets another extent, or closes."""

import logging

from dmfpeer.core import limits
from dmfpeer.core.events import Event, IncidentChanged
from dmfpeer.core.query.view import View
from dmfpeer.recent import Recent

log = logging.getLogger(__name__)

# Each of these lines is about another fault, so more of them pass in a minute than of other kinds.
_BURST = {"burst_lines": 100}


class IncidentLog:
    def __init__(self, view: View) -> None:
        self._open: Recent[str, None] = Recent(limits.MAX_INCIDENTS)
        self._open.update((incident.id, None) for incident in view.incidents() if incident.state == "open")

    def take(self, events: list[Event]) -> None:
        for incident in (event.incident for event in events if isinstance(event, IncidentChanged)):
            if incident.state == "closed":
                level, change = logging.INFO, "closed"
                self._open.pop(incident.id, None)
            else:
                level, change = logging.WARNING, "revised" if incident.id in self._open else "opened"
                self._open[incident.id] = None
            log.log(level, "incident %s %s: %s", incident.id, change, incident.summary, extra=_BURST)
