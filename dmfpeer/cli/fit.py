"""`dmfpeer fit` and `dmfpeer predict`."""

import importlib.util
import json
import math
import os
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from dmfpeer.cli.matrix_options import Command, columns_option
from dmfpeer.datasets.origin import Origin
from dmfpeer.errors import DmfpeerError, InputError
from dmfpeer.terminal import printable

EXTRAS = {"fit": ("numba", "polars", "tqdm"), "cluster": ("distributed", "redis")}
MAX_RANK = 512
# Each setting of a grid is a whole model in memory.
MAX_GRID = 64
MAX_SETTING = 1e6
MAX_THREADS = 1024
SHOWN_FILES = 20


def _require(extra: str) -> None:
    if not all(map(importlib.util.find_spec, EXTRAS[extra])):
        raise DmfpeerError(f"this needs the extra '{extra}'; run: pip install 'dmfpeer[{extra}]'")


def _load_polars() -> None:
    """Before numpy. On an old CPU both die of an illegal instruction, and only Polars warns of it first."""
    _require("fit")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Missing required CPU features", RuntimeWarning)
        try:
            importlib.import_module("polars")
        except RuntimeWarning as warning:
            if "sse4.2" in str(warning):
                raise DmfpeerError(
                    "this CPU lacks AVX2 and SSE4.2, so no build of Polars runs on it; give a virtual "
                    "machine the CPU type 'host', or x86-64-v2 and run: pip install 'polars[rtcompat]'"
                ) from None
            raise DmfpeerError(
                "this CPU lacks AVX2 or the like, which Polars needs; run: pip install 'polars[rtcompat]'"
            ) from None


def _say(message: str) -> None:
    click.echo(f"dmfpeer: {message}", err=True)


def _grid_option(flag: str, name: str, each: Any, **attributes: Any) -> Callable[[Command], Command]:
    """An option with one number, or with several for a grid: commas and repeats both add to it."""

    def numbers(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> tuple[float, ...]:
        found = [each.convert(part, option, context) for text in texts for part in text.split(",")]
        if any(map(math.isnan, found)):
            raise click.BadParameter("nan is not a number.")
        return tuple(dict.fromkeys(found))

    return click.option(flag, name, metavar="N[,N...]", multiple=True, callback=numbers, **attributes)


@click.command()
@click.argument("edges", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out", required=True, metavar="MODEL", type=click.Path(path_type=Path), help="The model to write."
)
@_grid_option(
    "--rank", "ranks", click.IntRange(1, MAX_RANK), default=["16"], help="Factors an id.  [default: 16]"
)
@_grid_option(
    "--step", "steps", click.FloatRange(0, MAX_SETTING, min_open=True), help="The first step; it adapts."
)
@_grid_option("--lambda", "ridges", click.FloatRange(0, MAX_SETTING), help="The strength of regularization.")
@click.option(
    "--epochs",
    type=click.IntRange(1),
    help="The most passes over the training edges.  [default: until no gain]",
)
@click.option(
    "--threads", type=click.IntRange(1, MAX_THREADS), help="Threads for each learner.  [default: all cores]"
)
@click.option(
    "--scale",
    type=click.Choice(["sqrt", "log", "linear"]),
    default="sqrt",
    show_default=True,
    help="sqrt and log suit RTTs and resist outliers; linear is the squared loss on any values.",
)
@click.option(
    "--symmetric/--directed",
    default=None,
    help="Whether an edge stands for its reverse too.  [default: judged from the log]",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    help="For the split and the start.",
)
@columns_option("SOURCE,DESTINATION,VALUE[,WEIGHT]", (3, 4))
@click.option(
    "--work-dir",
    type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
    help="Where the edges are kept during the run, at 32 bytes each.  [default: beside the model]",
)
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, to learn on its workers.")
@click.option(
    "--parameter-server", "servers", metavar="URL", multiple=True, help="Redis or Valkey; repeat to shard."
)
@click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
def fit(
    edges: tuple[Path, ...],
    out: Path,
    threads: int | None,
    columns: tuple[str, ...] | None,
    work_dir: Path | None,
    scheduler: str | None,
    servers: tuple[str, ...],
    as_json: bool,
    **chosen: Any,
) -> None:
    """Factorize a large sparse log of measurements.

    EDGES are CSV, TSV or Parquet files, or folders of them, with a source, a destination, a value and
    optionally a weight. Several values of --rank, --step or --lambda form a grid, and the best is saved.
    If a run is cut short, the same command resumes it.
    """
    if bool(scheduler) != bool(servers):
        raise InputError("a cluster needs both --scheduler and --parameter-server; give both or neither")
    if math.prod(len(chosen[name]) or 1 for name in ("ranks", "steps", "ridges")) > MAX_GRID:
        raise InputError(f"the grid has over {MAX_GRID} settings; give fewer ranks, steps or lambdas")
    if threads:
        os.environ.setdefault("POLARS_MAX_THREADS", str(threads))
    _load_polars()
    from dmfpeer.fit import run

    run.check_destination(out)
    with ExitStack() as stack:
        machines: run.Machines = run.ThisMachine(threads)
        if scheduler:
            _require("cluster")
            from dmfpeer.fit.cluster import Cluster

            machines = stack.enter_context(Cluster(scheduler, servers, threads))
        started = time.monotonic()
        log = run.read_log(edges, columns, chosen["scale"], work_dir or out.parent)
        read_s = time.monotonic() - started
        report = run.fit_log(log, out, run.Settings(**chosen), machines, _say) | {"read_s": read_s}
    click.echo(json.dumps(report) if as_json else "\n".join(_describe(report)))


def _listed(files: list[str]) -> str:
    more = f" and {len(files) - SHOWN_FILES:,} more (--json lists all)" * (len(files) > SHOWN_FILES)
    return printable(", ".join(files[:SHOWN_FILES])) + more


def _describe(report: dict[str, Any]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for origin in report["files"]:
        alike.setdefault(Origin(**origin).how, []).append(origin["file"])
    lines = [f"read {_listed(files)}: {how}" for how, files in alike.items()]
    if report["skipped_files"]:
        lines.append(f"skipped as hidden, empty or no log: {_listed(report['skipped_files'])}")
    kind = "symmetric" if report["symmetric"] else "directed"
    lines.append(
        ", ".join([*(f"{report[key]:,} {key}" for key in ("edges", "sources", "destinations")), kind])
    )
    if report["skipped"]:
        lines.append(f"{report['skipped']:,} values skipped as unmeasured")
    if len(report["grid"]) > 1:
        lines += ["", f"{'rank':>5}{'step':>8}{'lambda':>8}{'epochs':>8}{'validation loss':>17}"]
        for each in report["grid"]:
            loss = "diverged" if each["validation_loss"] is None else f"{each['validation_loss']:.4g}"
            lines.append(
                f"{each['rank']:>5}{each['step']:>8g}{each['lambda']:>8g}{each['epochs']:>8}{loss:>17}"
            )
    if report["ladder"]:
        title, rmse = f"on {report['test_edges']:,} test edges", f"RMSE {report['unit'] or ''}".strip()
        lines += ["", f"{title:<24}{rmse:>10}{'median error':>14}{'p90 error':>11}"]
        rungs = [
            ("global mean" if name == "mean" else f"with {name}", each)
            for name, each in report["ladder"].items()
        ]
        bands = [(f"  {each['from']:g}-{each['to']:g} ({each['edges']:,})", each) for each in report["bands"]]
        for name, scores in (*rungs, *bands):
            median, p90 = (scores[f"{key}_relative_error"] for key in ("median", "p90"))
            relative = "" if median is None else f"{median:>14.1%}{p90:>11.1%}"
            lines.append(f"{name:<24}{scores['rmse']:>10.4g}{relative}")
    else:
        lines.append("too few edges to hold any out, so the accuracy is unknown")
    model = (
        f"rank {report['rank']}, lambda {report['lambda']:g}"
        if report["rank"]
        else "biases alone: no factors helped"
    )
    if report["sites"]:
        model = f"{report['sites']} sites, which beat {model}"
    lines += [
        "",
        f"saved {report['model']} ({model}) after {report['epochs']} + {report['final_epochs']} epochs",
        f"{report['read_s']:.1f} s reading, {report['fit_s']:.1f} s fitting, "
        f"{report['updates_per_s'] / 1e6:.0f} million updates a second",
    ]
    return lines


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("pairs", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--nearest", metavar="K", type=click.IntRange(1), help="List each source's K nearest destinations."
)
@click.option(
    "--source", "sources", metavar="ID", multiple=True, help="With --nearest: only this source; repeatable."
)
@columns_option("SOURCE,DESTINATION", (2,))
def predict(
    model: Path,
    pairs: Path | None,
    nearest: int | None,
    sources: tuple[str, ...],
    columns: tuple[str, ...] | None,
) -> None:
    """Predict pairs, or each source's nearest, from a fitted model.

    Writes CSV: a row for each row of PAIRS, in order, in the unit of the log. With --nearest, the sources
    are those in PAIRS or --source, or else all.
    """
    if not nearest and (sources or not pairs):
        raise InputError("give a file of PAIRS, or --nearest K")
    _load_polars()
    from dmfpeer.datasets.cells import CellError, parse_name
    from dmfpeer.fit.model import Model
    from dmfpeer.fit.predict import Predictions

    loaded = Model.load(model)
    predictions = Predictions(loaded, sys.stdout.buffer)
    if nearest:
        try:
            names = [parse_name(name) for name in sources]
        except CellError as error:
            raise InputError(f"--source: {error}") from None
        names += predictions.sources_in(pairs, columns) if pairs else []
        predictions.nearest(names if pairs or sources else sorted(loaded.sources.names), nearest)
    elif pairs:
        predictions.pairs(pairs, columns)
    sys.stdout.buffer.flush()
    unit = loaded.about.unit or "the log's unit"
    _say(
        "; ".join(
            [
                *(f"read {origin}" for origin in predictions.origins),
                f"{printable(str(model))} predicts in {unit}",
            ]
        )
    )
    if warning := predictions.warning():
        _say(warning)
