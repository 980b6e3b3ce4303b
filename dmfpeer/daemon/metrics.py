"""Prometheus metrics, read from the peer at each scrape, so that a departed peer leaves no series behind."""

import math
import time
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest, metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dmfpeer import __version__
from dmfpeer.core import status, wire
from dmfpeer.core.answers import Answers
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.missing import Missing
from dmfpeer.model.vectors import MODEL_ID

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
ERROR_BUCKETS = (0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5)


class Metrics(Collector):
    def __init__(
        self, answers: Answers, counters: Counters, most_peers: int, health: Callable[[], tuple[bool, int]]
    ) -> None:
        metrics.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._peer = answers.peer
        self._counters = counters
        self._health = health
        self._missing = Missing(answers.peer)
        self._gauges = status.Gauges(answers, most_peers) if most_peers else None
        self._registry = CollectorRegistry()
        self._errors = Histogram(
            "dmfpeer_prediction_relative_error",
            "Error of predictions against measurements that they were not trained on.",
            buckets=ERROR_BUCKETS,
            registry=self._registry,
        )
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def drain_scores(self) -> None:
        while self._peer.scores:
            self._errors.observe(self._peer.scores.pop())

    def render(self) -> bytes:
        self.drain_scores()
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._peer_gauges()
        yield from self._totals()

        members = GaugeMetricFamily("dmfpeer_members", "Hosts known, this one included.", labels=["state"])
        for state, count in status.member_counts(self._peer).items():
            members.add_metric([state], count)
        yield members
        yield GaugeMetricFamily(
            "dmfpeer_missing_members",
            "Dead members that were forgotten within the last day, and have not returned.",
            self._missing.count(),
        )
        ready, problems = self._health()
        yield GaugeMetricFamily("dmfpeer_ready", "1 if /readyz answers 200.", ready)
        yield GaugeMetricFamily("dmfpeer_problems", "Problems that `dmfpeer status` lists.", problems)
        yield GaugeMetricFamily(
            "dmfpeer_unreachable_peers",
            "Live members that this peer cannot reach.",
            len(self._peer.watch.cut),
        )
        labels = {"version": __version__, "model": MODEL_ID, "wire_version": str(wire.WIRE_VERSION)}
        build = GaugeMetricFamily("dmfpeer_build_info", "Versions of this daemon.", labels=list(labels))
        build.add_metric(list(labels.values()), 1)
        yield build

    def _peer_gauges(self) -> Iterator[Metric]:
        gauges = self._gauges.read(time.monotonic()) if self._gauges else []
        for name, meaning, values in (
            ("predicted_rtt_seconds", "The model's RTT to a peer.", [g.predicted_ms / 1000 for g in gauges]),
            ("measured_rtt_seconds", "The measured RTT to a peer.", [g.measured_ms / 1000 for g in gauges]),
            ("peer_relative_error", "|predicted - measured| / measured.", [g.relative_error for g in gauges]),
        ):
            family = GaugeMetricFamily(f"dmfpeer_{name}", meaning, labels=["peer"])
            # By name: a target may share one with a member, and a repeated series would fail the scrape.
            for peer, value in {g.name: value for g, value in zip(gauges, values, strict=True)}.items():
                if math.isfinite(value):
                    family.add_metric([peer], value)
            yield family

    def _totals(self) -> Iterator[Metric]:
        probes = CounterMetricFamily("dmfpeer_probes", "Probe packets sent.", labels=["method", "result"])
        for labels, count in self._counters.probes.items():
            probes.add_metric(labels, count)
        yield probes
        rejected = self._counters.rejected.copy()
        rejected.update(self._peer.rejected)
        for name, meaning, label, counts in (
            ("dmfpeer_exchanges", "Exchanges that this peer began.", "result", self._counters.exchanges),
            ("dmfpeer_rejected", "Messages, records and connections refused.", "reason", rejected),
        ):
            family = CounterMetricFamily(name, meaning, labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family
