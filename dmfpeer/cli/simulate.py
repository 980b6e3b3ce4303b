"""`dmfpeer simulate` and `dmfpeer figures`."""

import dataclasses
import importlib.util
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from dmfpeer.cli.matrix_options import (
    Command,
    fleet_with_scenario,
    matrix_options,
    refuse_beside_matrix,
    scenario_option,
    shape_option,
)
from dmfpeer.cli.ranges import NumberRange
from dmfpeer.errors import DmfpeerError, InputError

# Listed here as well as in `sim.simulation`, which `--help` must not import.
ALGORITHM_NAMES = ("dmfpeer", "dmf", "vivaldi", "ides", "phoenix", "svd", "nmf")
PLOT_FORMATS = ("png", "svg", "pdf")
PLOT_POINTS = 30  # of the error over time; each costs a scoring of all pairs
PROGRESS_INTERVAL_S = 5.0  # also how long a run stays silent, so that a short one prints only its result


def share_option(name: str, largest: float, text: str) -> Callable[[Command], Command]:
    return click.option(name, type=NumberRange(0, largest), default=0.0, metavar="SHARE", help=text)


seed_option = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="The same seed repeats a run exactly.",
)
output_file = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("path", metavar="[MATRIX]", required=False, type=click.Path(path_type=Path))
@click.option(
    "--hosts", type=click.IntRange(2), help="Run on a synthetic fleet of this size, with no MATRIX."
)
@shape_option
@scenario_option
@click.option(
    "--observer", metavar="HOST", help="The peer that is asked about every pair.  [default: the first]"
)
@click.option(
    "--algorithm",
    type=click.Choice(ALGORITHM_NAMES),
    default="dmfpeer",
    show_default=True,
    help="What the daemon runs, or a baseline: dmf is the paper's, vivaldi is Serf's.",
)
@click.option(
    "--ticks",
    type=click.IntRange(1),
    default=600,
    show_default=True,
    help="The length of the run. A host sends about one probe a tick.",
)
@click.option(
    "--neighbors",
    type=click.IntRange(1),
    help="The most peers that a host probes at a time; vivaldi walks them all regardless.  "
    "[default: 128; 32 for dmf, ides and phoenix; all for svd and nmf]",
)
@seed_option
@click.option(
    "--directed", is_flag=True, help="Keep a pair's two directions apart instead of averaging them."
)
@share_option("--jitter", 10, "Add a random delay to each probe, on average this share of its RTT.")
@share_option("--spikes", 1, "The share of probes that take 2 to 10 times as long.")
@share_option("--loss", 1, "The share of probes that are lost.")
@share_option("--churn", 0.9, "The share of hosts that are down at a time, for about 60 ticks each.")
@click.option(
    "--frame-ticks",
    type=click.IntRange(1),
    help="How long each frame of a time-varying matrix lasts.  [default: the frames span the run]",
)
@matrix_options
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--save", type=output_file, metavar="FILE.npz", help="Write the truth and every host's view.")
@click.option("--plot", type=output_file, help="Draw the errors to a .png, .svg or .pdf file.")
def simulate(
    path: Path | None,
    hosts: int | None,
    shape: str | None,
    scenario_path: Path | None,
    observer: str | None,
    unit: str | None,
    columns: tuple[str, ...] | None,
    jitter: float,
    spikes: float,
    loss: float,
    churn: float,
    frame_ticks: int | None,
    as_json: bool,
    save: Path | None,
    plot: Path | None,
    **settings: Any,
) -> None:
    """Run the peers' logic, or a baseline, on a latency matrix or a synthetic fleet.

    The clock and the network are virtual: nothing is sent. MATRIX is a matrix or an edge list, as CSV, TSV,
    JSON, npy or npz.
    """
    from dmfpeer.datasets.read import read_matrix
    from dmfpeer.sim.links import Conditions
    from dmfpeer.sim.report import as_text, report_on
    from dmfpeer.sim.scenario import no_such_host, read_scenario
    from dmfpeer.sim.scores import errors, scorable
    from dmfpeer.sim.simulation import Simulation

    if path:
        refuse_beside_matrix(hosts=hosts, shape=shape)
        matrix = read_matrix(path, unit=unit, columns=columns)
        scenario = read_scenario(scenario_path, matrix.names)
    elif hosts:
        matrix, scenario = fleet_with_scenario(hosts, settings["seed"], shape, scenario_path)
    else:
        raise InputError("name a MATRIX file, or pass --hosts N for a synthetic fleet")
    if observer is not None and observer not in matrix.names:
        raise InputError(f"--observer: {no_such_host(observer, matrix.names)}")
    asked = 0 if observer is None else matrix.names.index(observer)
    _check_outputs({"matrix": path, "scenario": scenario_path}, save, plot)
    conditions = Conditions(jitter, spikes, loss, churn, frame_ticks)
    simulation = Simulation(matrix, conditions=conditions, scenario=scenario, **settings)
    links, history = simulation.links, {}
    plotted = {math.ceil(links.ticks * point / PLOT_POINTS) for point in range(1, PLOT_POINTS + 1)}
    for tick in _with_progress(links.ticks):
        simulation.run_until(tick)
        if plot and tick in plotted:
            found = errors(links.truth_ms, simulation.outcome().predicted_ms, scorable(links))
            history.update({tick: found} if found else {})

    outcome, observed = simulation.outcome(), simulation.observed(asked)
    report = report_on(simulation, outcome, asked, observed)
    click.echo(json.dumps(dataclasses.asdict(report), indent=2) if as_json else as_text(report))
    if save:
        simulation.save(outcome, observed, save)
    if plot:
        from dmfpeer.sim.plots import plot_run

        plot_run(report, links, outcome, history, plot)


@click.command()
@click.argument("path", metavar="MATRIX", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="figures",
    show_default=True,
    help="The folder for the pictures.",
)
@click.option("--format", "suffix", type=click.Choice(PLOT_FORMATS), default="png", show_default=True)
@seed_option
@matrix_options
def figures(
    path: Path, out: Path, suffix: str, seed: int, unit: str | None, columns: tuple[str, ...] | None
) -> None:
    """Redraw the DMF paper's seven figures on a latency matrix.

    They show the published algorithm (`simulate --algorithm dmf`), not the daemon's. The numbers behind each
    figure are printed as it is drawn.
    """
    _require_matplotlib()
    from dmfpeer.datasets.read import read_matrix
    from dmfpeer.sim.figures import draw_figures
    from dmfpeer.sim.paper import Paper

    matrix = read_matrix(path, unit=unit, columns=columns)
    paper = Paper(matrix, seed)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DmfpeerError(f"cannot write {out}: {error.strerror}; choose another place") from None
    click.echo(f"{matrix.origin}\n{len(matrix.names)} hosts, values read as {matrix.unit}")
    for summary in draw_figures(paper, out, suffix):
        click.echo("\n" + summary)


def _check_outputs(sources: dict[str, Path | None], save: Path | None, plot: Path | None) -> None:
    """Fail before a long run instead of after it."""
    if plot:
        _require_matplotlib()
        if plot.suffix[1:].lower() not in PLOT_FORMATS:
            raise InputError(f"cannot draw to {plot}; end its name in .{', .'.join(PLOT_FORMATS)}")
        if save and save.resolve() == plot.resolve():
            raise InputError(f"--save and --plot both name {plot}; give each its own file")
    for path in filter(None, (save, plot)):
        for role, source in sources.items():
            if source and os.path.exists(path) and path.samefile(source):
                raise InputError(f"{path} is the {role} being read; write to another file")
        folder, is_device = (
            os.path.dirname(os.path.realpath(path)),
            os.path.exists(path) and not path.is_file(),
        )
        if not is_device and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise InputError(f"cannot write {path}; its folder must exist and be writable")


def _require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise DmfpeerError("drawing needs matplotlib; install it with: pip install 'dmfpeer[plot]'")


def _with_progress(ticks: int) -> Iterator[int]:
    started = shown = time.monotonic()
    for tick in range(1, ticks + 1):
        yield tick
        if (now := time.monotonic()) - shown >= PROGRESS_INTERVAL_S:
            shown = now
            left_s = (now - started) / tick * (ticks - tick)
            click.echo(f"tick {tick} of {ticks}, about {left_s:.0f} s left", err=True)
