"""A run's settings, cost and scores, for programs and for people."""

from dataclasses import asdict, dataclass
from typing import Any

import msgspec
import numpy as np

from dmfpeer.core.incidents.listing import Listed
from dmfpeer.datasets.origin import Origin
from dmfpeer.sim.algorithm import Observed, Outcome
from dmfpeer.sim.bands import band_label, bands_table, percent
from dmfpeer.sim.links import Conditions
from dmfpeer.sim.scores import (
    AnswerBand,
    Errors,
    Scores,
    answer_bands,
    errors,
    interval_coverage,
    scorable,
    score,
)
from dmfpeer.sim.simulation import Simulation
from dmfpeer.terminal import printable


@dataclass(frozen=True)
class Observer:
    """The scores of one peer's answers for every pair."""

    host: str
    running: bool
    all: Errors | None
    interval_coverage: float | None
    bands: tuple[AnswerBand, ...]


@dataclass(frozen=True)
class Report:
    """It holds no wall-clock time, so that a seeded run repeats to the byte."""

    algorithm: str
    input: Origin | None
    hosts: int
    frames: int
    unit: str  # that the input was read in; all results are in ms
    median_rtt_ms: float | None  # shows a wrong unit at a glance
    directed: bool
    ticks: int
    neighbors: int
    seed: int
    conditions: Conditions
    faults: int  # of the scenario
    faults_begun: int
    probes_per_host: float
    bytes_per_host_tick: float
    scores: Scores
    observer: Observer
    incidents: list[dict[str, Any]]  # as the observer lists them, with times in ticks


def report_on(simulation: Simulation, outcome: Outcome, observer: int, observed: Observed) -> Report:
    links, faults = simulation.links, simulation.scenario.faults
    pairs = scorable(links)
    true_ms = links.truth_ms[links.truth_ms > 0]
    return Report(
        algorithm=simulation.algorithm,
        input=simulation.origin,
        hosts=links.hosts,
        frames=simulation.frames,
        unit=simulation.unit,
        median_rtt_ms=float(np.median(true_ms)) if len(true_ms) else None,
        directed=simulation.directed,
        ticks=simulation.tick,
        neighbors=simulation.neighbors,
        seed=simulation.seed,
        conditions=links.conditions,
        faults=len(faults),
        faults_begun=sum(fault.tick < simulation.tick for fault in faults),
        probes_per_host=float(links.probes.mean()),
        bytes_per_host_tick=float(outcome.bytes_sent.mean()) / simulation.tick,
        scores=score(links, outcome),
        observer=Observer(
            host=links.names[observer],
            running=bool(links.running[observer]),
            all=errors(links.truth_ms, observed.rtt_ms, pairs),
            interval_coverage=interval_coverage(links.truth_ms, observed, pairs),
            bands=answer_bands(links.truth_ms, observed, pairs),
        ),
        incidents=[_in_ticks(incident) for incident in simulation.incidents(observer)],
    )


def _in_ticks(incident: Listed) -> dict[str, Any]:
    fields = msgspec.structs.asdict(incident)
    return fields | {key: fields[key] and int(fields[key]) for key in ("started", "noticed", "ended")}


def as_text(report: Report) -> str:
    scores = report.scores
    frames = f", {report.frames} frames" if report.frames > 1 else ""
    directions = "directed" if report.directed else "symmetric"
    median = f", median RTT {report.median_rtt_ms:.4g} ms" if report.median_rtt_ms else ""
    lines = [
        f"matrix      {report.hosts} hosts{frames}, {directions}, values read as {report.unit}{median}",
        f"algorithm   {report.algorithm}, {report.neighbors} neighbors",
        f"run         {report.ticks} ticks, seed {report.seed}",
        f"per host    {report.probes_per_host:,.0f} probes, "
        f"{report.bytes_per_host_tick:,.0f} bytes sent a tick",
    ]
    if conditions := [f"{name} {value:g}" for name, value in asdict(report.conditions).items() if value]:
        lines.insert(1, "network     " + ", ".join(conditions))
    if report.faults:
        late = report.faults - report.faults_begun
        lines.insert(
            1,
            f"faults      {report.faults}"
            + (f", {late} too late for this run: raise --ticks" if late else ""),
        )
    if report.input:
        lines.insert(0, f"input       {report.input}")
    if scores.all is None:
        return "\n".join(
            [*lines, "", "No pair can be scored: at the last tick, none has an RTT and both ends up."]
        )

    lines += ["", table_row("relative error", "pairs", "p50", "p75", "p90", "p99", "stress", "median ms")]
    groups = {"unmeasured": scores.unmeasured, "measured": scores.measured, "all": scores.all}
    if scores.answered != scores.all:
        groups["all, as answered"] = scores.answered
    for label, found in groups.items():
        more = (f"{found.stress:.3f}", f"{found.median_absolute_ms:.3f}") if found else ()
        lines.append(table_row(label, *_cells(found, "p50", "p75", "p90", "p99"), *more))

    lines += ["", table_row("true RTT, ms", "unmeasured", "p50", "p90", "measured", "p50", "p90", "inside")]
    for band in scores.bands:
        cells = _cells(band.unmeasured, "p50", "p90") + _cells(band.measured, "p50", "p90")
        lines.append(table_row(band_label(band.from_ms, band.to_ms), *cells, percent(band.interval_coverage)))

    observer = report.observer
    down = "" if observer.running else ", though it is down (--observer picks another)"
    lines += ["", f"Every pair as {printable(observer.host)} answers it{down}:"]
    lines.append(bands_table(map(asdict, observer.bands)))
    if report.incidents:
        lines += ["", f"Incidents, as {printable(observer.host)} lists them:"]
    for incident in reversed(report.incidents):
        ended = "" if incident["ended"] is None else f", closed at {incident['ended']}"
        times = f"since tick {incident['started']}, named at {incident['noticed']}{ended}"
        lines.append(f"  {printable(incident['summary'])}; {times}")

    lines += [
        "",
        f"The peer named nearest is {scores.nearest_regret_ms:.3f} ms farther than the nearest, on average.",
    ]
    if scores.interval_coverage is not None:
        lines.append(f"The 90% interval holds {scores.interval_coverage:.1%} of unmeasured pairs.")
    if scores.all.unknown:
        lines.append(
            f"{scores.all.unknown:.2%} of pairs have no prediction; each counts as an error of 100%."
        )
    return "\n".join(lines)


def _cells(errors: Errors | None, *quantiles: str) -> list[str]:
    if errors is None:
        return ["0"] + ["-"] * len(quantiles)
    return [f"{errors.pairs:,}"] + [f"{getattr(errors, name):.1%}" for name in quantiles]


def table_row(label: str, *cells: str) -> str:
    return f"{label:<16}" + "".join(f" {cell:>10}" for cell in cells)
