"""Incidents as lines for people, in local time."""

from datetime import date, datetime

from dmfpeer.client import Incident
from dmfpeer.terminal import printable


def incident_line(incident: Incident) -> str:
    started, ended = _moment(incident["started"]), incident["ended"]
    when = f"since {started}" if ended is None else f"from {started} to {_moment(ended)}"
    return printable(f"{incident['id']}  {incident['state']:<6}  {incident['summary']}, {when}")


def _moment(unix_s: int) -> str:
    moment = datetime.fromtimestamp(unix_s)
    return moment.strftime("%H:%M" if moment.date() == date.today() else "%Y-%m-%d %H:%M")
