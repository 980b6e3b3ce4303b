"""One fit, from the log to the saved model and the report."""

import os
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from tqdm import tqdm

from dmfpeer.datasets.origin import Origin
from dmfpeer.errors import DmfpeerError, InputError
from dmfpeer.fit.blocks import TEST, TRAINING, UNSCORED, VALIDATION, Grid, build_grid, count_blocks
from dmfpeer.fit.checkpoint import Checkpoint
from dmfpeer.fit.folders import log_files
from dmfpeer.fit.kernel import Block, learned
from dmfpeer.fit.learner import COLUMNS, ROWS, Learner, Learners, MemoryStore, WorkerLost
from dmfpeer.fit.logs import LogReader
from dmfpeer.fit.model import About, save_model
from dmfpeer.fit.site_model import SiteModel, fit_sites
from dmfpeer.fit.spool import Spool
from dmfpeer.fit.symmetry import looks_symmetric, shares_ids
from dmfpeer.fit.training import BIASES, Progress, Training

# Workers that die again and again at the same point are out of memory, and would go on dying.
MAX_LOSSES_IN_A_ROW = 4

Report = dict[str, Any]
Say = Callable[[str], None]


@dataclass(frozen=True)
class Settings:
    """What decides the result. Empty `steps` and `ridges`, and None, leave the choice to the fit."""

    scale: str = "sqrt"
    ranks: tuple[int, ...] = (16,)
    steps: tuple[float, ...] = ()
    ridges: tuple[float, ...] = ()
    epochs: int | None = None
    seed: int = 0
    symmetric: bool | None = None


class Machines(Protocol):
    """Where the learning happens. `threads` is this process's own share, and `workers` may be 0."""

    threads: int
    workers: int

    def learners(self, grid: Grid) -> AbstractContextManager[Learners]: ...


class ThisMachine:
    workers = 0

    def __init__(self, threads: int | None) -> None:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.threads = threads or usable or 1

    @contextmanager
    def learners(self, grid: Grid) -> Iterator[Learners]:
        bounds = dict(enumerate(grid.bounds))
        yield Learner(grid.file, bounds, grid.scale, MemoryStore(), self.threads, grid.blocks)


@dataclass(frozen=True)
class Log:
    """A spooled log, with the name of each of its ids."""

    spool: Spool
    names: list[str]
    unit: str | None = None
    labels: tuple[str, ...] = ()
    origins: Sequence[Origin] = ()
    skipped_files: Sequence[Path] = ()


def check_destination(out: Path) -> None:
    """Before any work. A slip such as `--out *.csv` must not cost a log."""
    if out.is_dir() or not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise InputError(f"cannot write {out}; give --out a file name in a folder that you can write to")
    if out.exists() and (not out.is_file() or (out.stat().st_size and not _is_model(out))):
        raise InputError(f"{out} exists and is not a model; delete it or give another --out")


def _is_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as file:
            return "sources.txt" in file.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read_log(paths: Sequence[Path], columns: Sequence[str] | None, scale: str, work_dir: Path) -> Log:
    files, skipped = log_files(paths)
    reader, spool = LogReader(columns), Spool(work_dir, scale)
    with tqdm(desc="reading", unit=" edges", unit_scale=True, disable=None, leave=False) as bar:
        for path in files:
            for chunk in reader.read(path):
                spool.add(*chunk)
                bar.update(len(chunk.values))
    if not spool.edges:
        hint = "check --columns" if scale == "linear" else "for values of 0 or less, give --scale linear"
        raise InputError(f"{paths[0]} has no measured edge; {hint}")
    return Log(spool, reader.names.names, reader.unit, tuple(reader.labels), reader.origins, skipped)


def fit_log(log: Log, out: Path, settings: Settings, machines: Machines, say: Say) -> Report:
    """Uses up the log's spool. A lost worker sends the run back to its last checkpoint."""
    started, spool = time.monotonic(), log.spool
    checkpoint = Checkpoint(out, f"{spool.digest:016x} {spool.edges} {settings}")
    saved = checkpoint.progress()
    if saved:
        say(f"resuming from {checkpoint.path}")
    elif checkpoint.path.exists():
        say(f"{checkpoint.path} is of other edges or settings; starting afresh")
    blocks = (
        saved[1] if saved else count_blocks(spool, max(settings.ranks), machines.threads, machines.workers)
    )
    with closing(spool.file):
        symmetric = looks_symmetric(spool) if settings.symmetric is None else settings.symmetric
        grid = build_grid(spool, blocks, settings.seed, symmetric, machines.threads)
    if not symmetric and shares_ids(spool) and settings.symmetric is None:
        say(
            "taken as directed: the test error holds only for pairs like those listed, and not for their "
            "reverses; if an edge stands for its reverse too, give --symmetric"
        )
    losses: list[int] = []
    with closing(grid.file):
        if not grid.edges(TRAINING, VALIDATION):
            raise InputError("the log has no edge between two different hosts to learn from; check --columns")
        while True:
            try:
                with machines.learners(grid) as learners:
                    progress = _train(spool.edges, grid, learners, settings, checkpoint)
                    best = min(each.loss for each in progress.candidates if each.loss is not None)
                    sites = fit_sites(grid, best) if symmetric and progress.ladder else None
                    _save(out, log, grid, symmetric, learners, progress, sites)
                break
            except WorkerLost as error:
                reached = checkpoint.progress()
                losses.append(reached[0].rounds if reached else 0)
                if losses.count(losses[-1]) >= MAX_LOSSES_IN_A_ROW:
                    raise DmfpeerError(
                        "workers keep dying; check their logs and memory, then run again"
                    ) from None
                say(f"{error}; going on from the last checkpoint")
    checkpoint.path.unlink(missing_ok=True)
    return {
        "model": str(out),
        "files": [asdict(origin) for origin in log.origins],
        "skipped_files": list(map(str, log.skipped_files)),
        "edges": spool.edges,
        "skipped": spool.skipped,
        "sources": int(np.count_nonzero(grid.degrees[ROWS])),
        "destinations": int(np.count_nonzero(grid.degrees[COLUMNS])),
        "symmetric": symmetric,
        "scale": settings.scale,
        "unit": log.unit,
        **_outcome(grid, progress, sites),
        "resumed": saved is not None,
        "workers": machines.workers,
        "workers_lost": len(losses),
        "fit_s": time.monotonic() - started,
    }


def _train(
    edges: int, grid: Grid, learners: Learners, settings: Settings, checkpoint: Checkpoint
) -> Progress:
    saved = checkpoint.progress()
    progress = saved[0] if saved else Progress.start(edges, settings.ranks, settings.steps, settings.ridges)
    training = Training(grid, learners, progress, settings.epochs, settings.seed)
    if saved:
        checkpoint.restore(progress, grid.blocks, learners)
    else:
        for model in progress.models:
            training.initialize(model)
    with tqdm(desc="fitting", unit=" epochs", total=training.most_epochs, disable=None, leave=False) as bar:
        for _ in training.rounds():
            checkpoint.save_if_due(progress, grid.blocks, learners)
            losses = [each.loss for each in progress.candidates if each.loss is not None]
            bar.set_postfix(validation_loss=min(losses, default=None), refresh=False)
            bar.update(max(each.epochs for each in progress.candidates) + progress.final_epochs - bar.n)
    return progress


def _save(
    out: Path,
    log: Log,
    grid: Grid,
    symmetric: bool,
    learners: Learners,
    progress: Progress,
    sites: SiteModel | None,
) -> None:
    (model,) = progress.models
    rank = sites.sites if sites else progress.candidates[model].rank

    def rows(side: int) -> Iterator[Block]:
        return (learned(learners.get(model, side, block), rank) for block in range(grid.blocks))

    names = [[log.names[number] for number in np.concatenate(ids).tolist()] for ids in grid.ids]
    about = About(grid.scale, rank, symmetric, log.unit, list(log.labels))
    save_model(out, about, names, [[sites.rows[side]] if sites else rows(side) for side in (ROWS, COLUMNS)])


def _outcome(grid: Grid, progress: Progress, sites: SiteModel | None) -> Report:
    described = [
        {
            "rank": each.rank,
            "step": each.first_step,
            "lambda": each.ridge,
            "epochs": each.epochs,
            "restarts": each.restarts,
            "validation_loss": each.loss,
        }
        for each in progress.candidates
    ]
    (model,) = progress.models
    outcome = {
        **described[model],
        "final_epochs": progress.final_epochs,
        "test_edges": grid.edges(TEST, UNSCORED),
        "test": progress.ladder.get("biases" if model == BIASES else "factors"),
        "ladder": progress.ladder,
        "bands": progress.bands,
        "grid": described[BIASES + 1 :],
        "updates_per_s": progress.updates / progress.learning_s,
        "sites": None,
    }
    if sites:
        outcome |= {
            "sites": sites.sites,
            "validation_loss": sites.loss,
            "test": sites.test,
            "bands": sites.bands,
            "ladder": progress.ladder | {"sites": sites.test},
        }
    return outcome
