"""Prometheus metrics, read from the peer at each scrape, so that a departed peer leaves no series behind."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest, metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dmfpeer import __version__
from dmfpeer.core import wire
from dmfpeer.core.columns import SELF
from dmfpeer.core.events import Event, Scored
from dmfpeer.core.query.estimator import MEASURED, SAME_HOST
from dmfpeer.core.query.gauges import Gauged, gauged_sites, gauged_tags
from dmfpeer.core.query.groups import Groups, of_host
from dmfpeer.core.query.view import View
from dmfpeer.daemon import clock
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.incident_metrics import incident_gauges
from dmfpeer.daemon.missing import Missing
from dmfpeer.model.vectors import MODEL_ID, Floats

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
ERROR_BUCKETS = (0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5)
# For each peer that may have series. By default that is 256: 60 regions with three zones each.
TAGS_A_PEER = 4


class Metrics(Collector):
    def __init__(
        self, view: View, counters: Counters, most_peers: int, health: Callable[[], tuple[bool, int]]
    ) -> None:
        metrics.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._view = view
        self._counters = counters
        self._health = health
        self._missing = Missing()
        self._most_peers = most_peers
        self._gauged = Gauged(view, most_peers)
        self._registry = CollectorRegistry()
        self._errors = Histogram(
            "dmfpeer_prediction_relative_error",
            "Error of predictions against measurements that they were not trained on.",
            buckets=ERROR_BUCKETS,
            registry=self._registry,
        )
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def take(self, events: list[Event]) -> None:
        for event in events:
            self._missing.take(event, clock.now())
            if isinstance(event, Scored):
                self._errors.observe(event.relative_error)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from incident_gauges(self._view)
        yield from self._peer_gauges()
        yield from self._group_gauges()
        yield from self._totals()

        offers = self._view.cards[SELF].services
        healthy = np.array([offer.healthy for offer in offers.values()], np.float64)
        meaning = "1 if this host's service passes its checks."
        yield _gauges("service_healthy", meaning, ["service"], [(name,) for name in offers], healthy)

        members = GaugeMetricFamily("dmfpeer_members", "Hosts known, this one included.", labels=["state"])
        for state, count in self._view.status.member_counts().items():
            members.add_metric([state], count)
        yield members
        (ready, problems), missing = self._health(), self._missing.count(clock.now())
        for name, meaning, value in (
            ("missing_members", "Dead members forgotten within the last day, and not back since.", missing),
            ("ready", "1 if /readyz answers 200.", ready),
            ("problems", "Problems that `dmfpeer status` lists.", problems),
            ("unreachable_peers", "Live members that this peer cannot reach.", self._view.status.cuts),
        ):
            yield GaugeMetricFamily(f"dmfpeer_{name}", meaning, value)
        labels = {"version": __version__, "model": MODEL_ID, "wire_version": str(wire.WIRE_VERSION)}
        build = GaugeMetricFamily("dmfpeer_build_info", "Versions of this daemon.", labels=list(labels))
        build.add_metric(list(labels.values()), 1)
        yield build

    def _peer_gauges(self) -> Iterator[Metric]:
        now = clock.now()
        rows = self._gauged.rows(now)
        found = self._view.distances(SELF, rows, now)
        names = [(self._view.cards[row].name,) for row in rows.tolist()]
        predicted_s = found.predicted_ms / 1000
        measured_s = np.where(found.source == MEASURED, found.rtt_ms / 1000, np.nan)
        for name, meaning, values in (
            ("predicted_rtt_seconds", "The model's RTT to a peer.", predicted_s),
            ("measured_rtt_seconds", "The measured RTT to a peer.", measured_s),
            ("peer_relative_error", "|predicted - measured| / measured.", abs(predicted_s / measured_s - 1)),
            ("peer_loss_ratio", "The share of round trips to a peer that are lost.", found.loss),
            ("peer_jitter_seconds", "The usual spread of RTTs to a peer.", found.jitter_ms / 1000),
        ):
            yield _gauges(name, meaning, ["peer"], names, values)

    def _group_gauges(self) -> Iterator[Metric]:
        view, most = self._view, self._most_peers
        for name, whom, labels, groups in (
            ("group", "the members with a tag", ["key", "value"], gauged_tags(view, TAGS_A_PEER * most)),
            ("site", "the members of a site", ["site"], gauged_sites(view, most)),
        ):
            table = Groups(view, [of_host(view, SELF), *groups])
            found = table.distances(0, np.arange(len(groups)) + 1, clock.now())
            names = [tuple(group.name.split("=", len(labels) - 1)) for group in groups]
            blank = np.where(found.source == SAME_HOST, np.nan, 0)  # a group of this host alone
            for figure, meaning, values in (
                ("rtt_seconds", "The median RTT", found.rtt_ms / 1000),
                ("loss_ratio", "The share of round trips lost on the way", found.loss),
                ("jitter_seconds", "The usual spread of RTTs", found.jitter_ms / 1000),
            ):
                yield _gauges(f"{name}_{figure}", f"{meaning} to {whom}.", labels, names, values + blank)

    def _totals(self) -> Iterator[Metric]:
        probes = CounterMetricFamily("dmfpeer_probes", "Probe packets sent.", labels=["method", "result"])
        for labels, count in self._counters.probes.items():
            probes.add_metric(labels, count)
        yield probes
        rejected = self._counters.rejected.copy()
        rejected.update(self._view.status.rejected)
        for name, meaning, label, counts in (
            ("dmfpeer_exchanges", "Exchanges that this peer began.", "result", self._counters.exchanges),
            ("dmfpeer_dns_queries", "DNS queries, by their answer.", "result", self._counters.dns),
            ("dmfpeer_rejected", "Messages, records and connections refused.", "reason", rejected),
        ):
            family = CounterMetricFamily(name, meaning, labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family


def _gauges(
    name: str, meaning: str, labels: list[str], series: Sequence[tuple[str, ...]], values: Floats
) -> Metric:
    """`series` holds the labels' values for each number. NaN gets no series."""
    family = GaugeMetricFamily(f"dmfpeer_{name}", meaning, labels=labels)
    # A target may share its name with a member, and a repeated series would fail the scrape.
    for texts, value in dict(zip(series, values.tolist(), strict=True)).items():
        if math.isfinite(value):
            family.add_metric(texts, value)
    return family
