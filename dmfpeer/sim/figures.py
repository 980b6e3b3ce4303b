"""The DMF paper's seven figures: each is drawn to a file and summed up in a few lines."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dmfpeer.sim.paper import LAST, SETTLED, Paper, Trace
from dmfpeer.sim.plots import plot_change, plot_drift, plot_traces
from dmfpeer.sim.report import table_row


def draw_figures(paper: Paper, folder: Path, suffix: str) -> Iterator[str]:
    """Yields each figure's summary as soon as it is drawn."""

    def file(name: str) -> Path:
        return folder / f"{name}.{suffix}"

    yield _compare("1. The dimension, l", paper.ranks(), file("1-dimension"))
    yield _compare("2. The number of neighbors, k", paper.neighbor_counts(), file("2-neighbors"))
    yield _compare("3. The regularization, lambda", paper.ridges(), file("3-regularization"))
    yield _compare("4. Different seeds", paper.seeds(), file("4-seeds"))

    title, path, vectors = "5. The drift of coordinates, with l = 2", file("5-drift"), paper.drift()
    plot_drift(title, vectors, path)
    moved = np.linalg.norm(vectors[-1] - vectors[SETTLED - 1]) / np.linalg.norm(vectors[-1])
    yield f"{title}: {path}\nFrom iteration {SETTLED} to {LAST}, vectors moved {moved:.1%} of their length."

    title, path = f"6. Iteration {SETTLED} against {LAST}", file("6-late-change")
    change_ms = paper.late_change_ms()
    plot_change(title, change_ms, path)
    p50_ms, p90_ms = np.quantile(np.abs(change_ms), (0.5, 0.9))
    yield f"{title}: {path}\nPredictions moved {p50_ms:.2f} ms at the median and {p90_ms:.2f} ms at p90."

    yield _compare("7. Against Vivaldi and IDES", paper.rivals(), file("7-comparison"))


def _compare(title: str, traces: dict[str, Trace], path: Path) -> str:
    plot_traces(title, traces, path)
    lines = [f"{title}: {path}", table_row("", "p50", "p90", "stress", "median ms", f"p50 at {SETTLED}")]
    for label, trace in traces.items():
        end, settled = trace.history[LAST], trace.history[SETTLED]
        cells = f"{end.p50:.1%}", f"{end.p90:.1%}", f"{end.stress:.3f}", f"{end.median_absolute_ms:.3f}"
        lines.append(table_row(label, *cells, f"{settled.p50:.1%}"))
    return "\n".join(lines)
