"""Pictures of a run and of the paper's experiments. Only this module needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dmfpeer.atomic import replacing
from dmfpeer.sim.algorithm import Outcome
from dmfpeer.sim.bands import band_label
from dmfpeer.sim.links import Links
from dmfpeer.sim.paper import LAST, SETTLED, Trace
from dmfpeer.sim.report import Report
from dmfpeer.sim.scores import CURVE_SHARES, Errors, Floats, error_quantiles, scorable

PANEL_INCHES = (4.6, 3.9)
LINEAR_BELOW = 0.01  # a relative error too small to need a decade of its own
DRIFT_HOSTS = 150  # more trails than this hide each other


def plot_run(report: Report, links: Links, outcome: Outcome, history: dict[int, Errors], path: Path) -> None:
    title = f"{report.algorithm} on {report.hosts} hosts, {report.neighbors} neighbors, seed {report.seed}"
    figure, (spread, course, by_band) = _panels(title, 3)
    pairs, bands = scorable(links), report.scores.bands
    groups = {"unmeasured": pairs & ~links.measured, "measured": pairs & links.measured}
    for index, (label, chosen) in enumerate(groups.items()):
        if not chosen.any():
            continue
        color = f"C{index}"
        _distribution(spread, error_quantiles(links.truth_ms, outcome.predicted_ms, chosen), label, color)
        medians = [found.p50 if (found := getattr(band, label)) else np.nan for band in bands]
        by_band.plot(medians, "o-", label=label, color=color)
    by_band.set_xticks(
        range(len(bands)),
        [band_label(band.from_ms, band.to_ms) for band in bands],
        fontsize="small",
        rotation=30,
    )
    by_band.set(xlabel="true RTT, ms", ylabel="median relative error")
    course.plot(list(history), [errors.p90 for errors in history.values()], "C3", label="p90")
    course.plot(list(history), [errors.p50 for errors in history.values()], "C2", label="p50")
    course.set(xlabel="tick", ylabel="relative error, all pairs", xlim=(0, report.ticks))
    for axes in (course, by_band):
        # Errors span decades, and an exact answer has none, which a plain log scale cannot show.
        axes.set_yscale("symlog", linthresh=LINEAR_BELOW, subs=range(2, 10))
        axes.set_ylim(0, max(1, 2 * axes.get_ylim()[1]))
        axes.yaxis.set_major_formatter(lambda share, _: f"{share:,.0%}")
    _save(figure, path)


def plot_traces(title: str, traces: dict[str, Trace], path: Path) -> None:
    figure, (spread, stress, absolute) = _panels(title, 3)
    for index, (label, trace) in enumerate(traces.items()):
        history = trace.history
        _distribution(spread, trace.quantiles, label, f"C{index}")
        stress.plot(list(history), [errors.stress for errors in history.values()])
        absolute.plot(list(history), [errors.median_absolute_ms for errors in history.values()])
    # The first iterations are far off; scale to where the runs end, so that they can be told apart.
    ends = [trace.history[LAST] for trace in traces.values()]
    stress.set(xlabel="iteration", ylabel="stress", ylim=_limits([end.stress for end in ends]))
    span_ms = _limits([end.median_absolute_ms for end in ends])
    absolute.set(xlabel="iteration", ylabel="median absolute error of the RTT, ms", ylim=span_ms)
    _save(figure, path)


def plot_drift(title: str, vectors: Floats, path: Path) -> None:
    figure, panels = _panels(title, 2)
    for side, (axes, name) in enumerate(zip(panels, ("outgoing, X", "incoming, Y"), strict=True)):
        first, second = np.moveaxis(vectors[SETTLED - 1 :, side, :DRIFT_HOSTS], -1, 0)
        axes.plot(first, second, color="0.7", linewidth=0.6, zorder=1)
        axes.scatter(
            first[0], second[0], s=14, facecolors="none", edgecolors="C0", label=f"iteration {SETTLED}"
        )
        axes.scatter(first[-1], second[-1], s=6, color="C1", label=f"iteration {LAST}")
        axes.set(title=name, xlabel="first dimension", ylabel="second dimension")
    _save(figure, path)


def plot_change(title: str, change_ms: Floats, path: Path) -> None:
    figure, (axes,) = _panels(title, 1)
    figure.set_figwidth(1.5 * PANEL_INCHES[0])
    reach_ms = float(np.quantile(np.abs(change_ms), 0.99))
    axes.hist(change_ms, bins=81, range=(-reach_ms, reach_ms))
    axes.set(xlabel="change in the predicted RTT, ms (the largest 1% left out)", ylabel="pairs")
    _save(figure, path)


def _limits(ends: Sequence[float]) -> tuple[float, float | None]:
    """Room for every run, short of one that diverged."""
    return 0, min(2 * max(ends), 5 * float(np.median(ends))) or None


def _distribution(axes: Axes, quantiles: Floats, label: str, color: str) -> None:
    axes.plot(quantiles, CURVE_SHARES, label=label, color=color)
    axes.set(xlabel="relative error", ylabel="share of pairs", xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _panels(title: str, count: int) -> tuple[Figure, list[Axes]]:
    # A bare Figure needs no display and leaves pyplot's global state alone.
    figure = Figure(figsize=(count * PANEL_INCHES[0], PANEL_INCHES[1]), layout="constrained")
    figure.suptitle(title)
    return figure, [figure.add_subplot(1, count, index + 1) for index in range(count)]


def _save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
        if axes.get_legend_handles_labels()[0]:
            axes.legend()
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
