"""An incident in one line."""

from msgspec.structs import replace

from dmfpeer.core.incidents.incident import OPEN, REPAIRED, Incident
from dmfpeer.core.incidents.listing import Listed


def listed(incident: Incident, noticed: float, hosts: list[str], others: list[str]) -> Listed:
    fault, is_open = incident.fault, incident.phase == OPEN
    after_ms = None if fault.before_ms is None or fault.family == "cut" else fault.before_ms + fault.delay_ms
    where = incident.hosts.name + (f" to {incident.others.name}" if incident.others else "")
    several = len(hosts) > 1 and incident.hosts.name.startswith(hosts[0])
    match fault.kind:
        case "slow" if incident.others and fault.before_ms and after_ms:
            what = f"is slower: {_figure(fault.before_ms)} to {_figure(after_ms)} ms"
        case "slow":
            what = f"is slower by {_figure(fault.delay_ms)} ms"
        case "loss" if fault.full_size:
            what = "loses full-size packets (an MTU black hole)"
        case "loss":
            what = f"loses {_figure(100 * fault.loss)}% of round trips"
        case "cut":
            what = "is cut" if incident.others else "is cut off from everyone"
        case "down":
            what = "are down" if several else "is down"
    lasted = not is_open and incident.phase != REPAIRED
    return Listed(
        id=f"{incident.id:08x}",
        kind=fault.kind,
        state="open" if is_open else "closed",
        started=incident.started,
        noticed=noticed,
        ended=incident.ended,
        outcome=None if is_open else "normal" if lasted else "repaired",
        where=where,
        hosts=hosts,
        others=others if incident.others else None,
        before_ms=fault.before_ms,
        after_ms=after_ms,
        loss=fault.loss if fault.kind == "loss" else None,
        summary=f"{where} {what}" + ("; this has lasted, and is the new normal" if lasted else ""),
    )


def superseded(incident: Listed, now: float) -> Listed:
    """The last word on one that was listed, and has then given way to another about the same fault."""
    return replace(
        incident, state="closed", ended=now, summary=f"{incident.summary}; another incident covers this"
    )


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"
