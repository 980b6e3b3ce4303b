"""The open incidents as metrics. Figures are values and never labels, so a revision makes no new series."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from dmfpeer.core.incidents.listing import Kind, Listed
from dmfpeer.core.query.view import View

# Every peer reports every incident, in up to four series. Past this many, the widest are reported.
MAX_GAUGED = 32


def incident_gauges(view: View) -> Iterator[Metric]:
    def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"dmfpeer_{name}", meaning, labels=labels)

    def widest_first(incident: Listed) -> tuple[int, str]:
        return -len(incident.hosts) * len(incident.others or view.cards), incident.id

    counts = family("open_incidents", "Incidents that are open.", "kind")
    culprits = family("incident", "1 for each open incident.", "id", "kind", "where")
    rtts = family("incident_rtt_seconds", "The RTT before and after an open incident began.", "id", "when")
    losses = family("incident_loss_ratio", "The share of round trips that an open incident loses.", "id")
    opened = [incident for incident in view.incidents() if incident.state == "open"]
    for kind in get_args(Kind):
        counts.add_metric([kind], sum(incident.kind == kind for incident in opened))
    for incident in sorted(opened, key=widest_first)[:MAX_GAUGED]:
        culprits.add_metric([incident.id, incident.kind, incident.where], 1)
        for when, rtt_ms in ("before", incident.before_ms), ("after", incident.after_ms):
            if rtt_ms is not None:
                rtts.add_metric([incident.id, when], rtt_ms / 1000)
        if incident.loss is not None:
            losses.add_metric([incident.id], incident.loss)
    yield from (counts, culprits, rtts, losses)
