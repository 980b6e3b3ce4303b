"""Saves a run between rounds, so that the same command takes it up again."""

import time
from dataclasses import asdict
from itertools import product
from pathlib import Path

from dmfpeer.fit import archive
from dmfpeer.fit.candidate import Candidate
from dmfpeer.fit.learner import COLUMNS, ROWS, Learners
from dmfpeer.fit.training import Progress

KIND, VERSION = "dmfpeer checkpoint", 1
# Saving takes at most about one part in this many of a run, whatever the model's size.
TIME_RATIO = 20
MIN_INTERVAL_S = 0.5

_FIX = "delete it to start afresh"


class Checkpoint:
    """`run` identifies the edges and the settings. Another run's checkpoint is never used."""

    def __init__(self, model_path: Path, run: str) -> None:
        self.path = model_path.with_name(model_path.name + ".checkpoint")
        self._run = run
        self._due = 0.0

    def progress(self) -> tuple[Progress, int] | None:
        """How far the run had come, and its number of blocks a side."""
        if not self.path.exists():
            return None
        with archive.opened(self.path, KIND, VERSION, _FIX) as (_, about):
            if about["run"] != self._run:
                return None
            candidates = [Candidate(**fields) for fields in about["progress"].pop("candidates")]
            return Progress(candidates, **about["progress"]), about["blocks"]

    def restore(self, progress: Progress, blocks: int, learners: Learners) -> None:
        with archive.opened(self.path, KIND, VERSION, _FIX) as (file, _):
            for model, side, block in product(progress.models, (ROWS, COLUMNS), range(blocks)):
                learners.put(model, side, block, archive.read_array(file, f"{model}-{side}-{block}"))

    def save_if_due(self, progress: Progress, blocks: int, learners: Learners) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        about = {"run": self._run, "blocks": blocks, "progress": asdict(progress)}
        with archive.create(self.path, KIND, VERSION, about) as file:
            for model, side, block in product(progress.models, (ROWS, COLUMNS), range(blocks)):
                state = learners.get(model, side, block)
                archive.write_array(file, f"{model}-{side}-{block}", state.shape, [state])
        self._due = started + max(MIN_INTERVAL_S, TIME_RATIO * (time.monotonic() - started))
