"""Trains every candidate on 80% of the edges, picks the best, then lets it learn from the rest too."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dmfpeer.errors import DmfpeerError
from dmfpeer.fit.blocks import PARTS, TEST, TRAINING, VALIDATION, Grid
from dmfpeer.fit.candidate import MAX_RESTARTS, Candidate, diverged
from dmfpeer.fit.kernel import new_block
from dmfpeer.fit.learner import COLUMNS, ROWS, Learners
from dmfpeer.fit.scores import Fit, measure_fit, score, score_bands

DEFAULT_STEP = 1.2
DEFAULT_RIDGE = 2.0
# Up to this size, trying several lambdas costs seconds, and the choice matters most.
SMALL_LOG_EDGES = 1_000_000
SMALL_LOG_RIDGES = (0.5, 2.0, 5.0, 12.0)

# The validation loss is checked once a round: one epoch, or as many as make this many updates.
ROUND_UPDATES = 2_000_000
MAX_ROUND_EPOCHS = 50
MAX_ROUNDS = 200
# The ladder's model of biases alone settles after about this many updates, in all and for each id.
BIAS_UPDATES, BIAS_UPDATES_PER_ID = 8_000_000, 50
BIAS_MODEL_STEP = 0.5
BIASES = 0
# The last phase takes this share of the chosen model's epochs, and winds the step down to nothing.
FINAL_EPOCHS_SHARE = 0.25


@dataclass
class Progress:
    """With the models' blocks, this is all that a checkpoint holds."""

    candidates: list[Candidate]
    rounds: int = 0
    updates: int = 0
    learning_s: float = 0.0
    chosen: int | None = None
    final_epochs: int = 0
    ladder: dict[str, Any] = field(default_factory=dict)
    bands: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def start(
        cls, edges: int, ranks: Sequence[int], steps: Sequence[float], ridges: Sequence[float]
    ) -> "Progress":
        ridges = ridges or (SMALL_LOG_RIDGES if edges <= SMALL_LOG_EDGES else [DEFAULT_RIDGE])
        settings = [(0, BIAS_MODEL_STEP, 0.0), *itertools.product(ranks, steps or [DEFAULT_STEP], ridges)]
        return cls([Candidate(rank, step, ridge, step, variance=1.0) for rank, step, ridge in settings])

    @property
    def models(self) -> list[int]:
        """Those still needed."""
        return list(range(len(self.candidates))) if self.chosen is None else [self.chosen]


class Training:
    def __init__(
        self, grid: Grid, learners: Learners, progress: Progress, epochs: int | None, seed: int
    ) -> None:
        self._grid, self._learners, self._progress, self._seed = grid, learners, progress, seed
        self._held_out = bool(grid.edges(VALIDATION, TEST) and grid.edges(TEST, TEST + 1))
        self._validation = VALIDATION if self._held_out else TRAINING
        edges = max(1, grid.edges(TRAINING, VALIDATION))
        self._round_epochs = min(math.ceil(ROUND_UPDATES / edges), MAX_ROUND_EPOCHS)
        self._max_epochs = epochs or MAX_ROUNDS * self._round_epochs
        self.most_epochs = epochs + math.ceil(FINAL_EPOCHS_SHARE * epochs) if epochs else None
        if epochs:
            # A short run still needs several rounds to adapt in.
            self._round_epochs = min(self._round_epochs, math.ceil(epochs / 20))
        bias_updates = max(BIAS_UPDATES, BIAS_UPDATES_PER_ID * int(np.count_nonzero(grid.degrees)))
        self._max_bias_epochs = min(self._max_epochs, max(1, round(bias_updates / edges)))

    def initialize(self, model: int) -> None:
        for side in (ROWS, COLUMNS):
            for block, ids in enumerate(self._grid.ids[side]):
                rng = np.random.default_rng([self._seed, side, block])
                state = new_block(self._grid.degrees[side, ids], self._progress.candidates[model].rank, rng)
                self._learners.put(model, side, block, state)

    def rounds(self) -> Iterator[None]:
        """Yields between rounds, when the progress and the learners' blocks can be saved together."""
        progress = self._progress
        while progress.chosen is None:
            active = [model for model, candidate in enumerate(progress.candidates) if not candidate.done]
            if active:
                self._round(active)
                yield
            else:
                self._choose()
        candidate = progress.candidates[progress.chosen]
        total = math.ceil(FINAL_EPOCHS_SHARE * candidate.epochs)
        while progress.final_epochs < total:
            passes = min(math.ceil(self._round_epochs / 4), total - progress.final_epochs)
            share = candidate.reheat * (1 - (progress.final_epochs + passes / 2) / total)
            self._train({progress.chosen: share}, PARTS, passes)
            progress.final_epochs += passes
            yield
        baseline, fit = self._validate([progress.chosen])
        if diverged(fit, baseline):
            raise DmfpeerError(
                "the fit diverged in its last epochs, so nothing was saved; give a smaller --step"
            )

    def _train(self, shares: dict[int, float], parts: int, passes: int) -> None:
        progress, robust = self._progress, self._grid.scale.robust
        steps = {model: progress.candidates[model].settings(robust, share) for model, share in shares.items()}
        started = time.perf_counter()
        self._learners.train(steps, parts, passes, self._seed + progress.rounds * MAX_ROUND_EPOCHS)
        progress.rounds += 1
        # The rate counts updates of factors alone, although the time includes the biases' model.
        if factored := sum(model != BIASES for model in steps):
            progress.learning_s += time.perf_counter() - started
            progress.updates += factored * passes * self._grid.edges(TRAINING, parts)

    def _limit(self, model: int) -> int:
        return self._max_bias_epochs if model == BIASES else self._max_epochs

    def _round(self, active: list[int]) -> None:
        candidates = self._progress.candidates
        left = max(self._limit(model) - candidates[model].epochs for model in active)
        passes = min(self._round_epochs, left)
        self._train(dict.fromkeys(active, 1.0), VALIDATION, passes)
        baseline, *fits = self._validate(active)
        for model, fit in zip(active, fits, strict=True):
            candidate = candidates[model]
            if not diverged(fit, baseline):
                candidate.observe(fit, passes)
                candidate.done |= candidate.epochs >= self._limit(model)
            elif candidate.restarts < MAX_RESTARTS:
                candidate.restart(baseline)
                self.initialize(model)
            else:
                candidate.loss, candidate.done = None, True

    def _validate(self, models: list[int]) -> list[Fit]:
        """The fit of the global mean, then of each model."""
        scale = self._grid.scale
        targets, weights, *predicted = self._learners.predict(models, self._validation)
        return [measure_fit(scale, targets, weights, each) for each in (np.array(scale.mean), *predicted)]

    def _choose(self) -> None:
        """The biases alone win if no factors help. The test edges are scored once, after the choice."""
        progress, scale = self._progress, self._grid.scale
        losses = {model: each.loss for model, each in enumerate(progress.candidates) if each.loss is not None}
        factored = [model for model in losses if model != BIASES]
        if not factored:
            raise DmfpeerError("the fit diverged, so nothing was saved; give a smaller --step, or none")
        progress.chosen = min(losses, key=losses.__getitem__)
        if self._held_out:
            targets, _, *predicted = self._learners.predict(
                [BIASES, min(factored, key=losses.__getitem__)], TEST
            )
            rungs = zip(
                ("mean", "biases", "factors"), [np.full_like(targets, scale.mean), *predicted], strict=True
            )
            progress.ladder = {name: score(scale, targets, each) for name, each in rungs}
            progress.bands = score_bands(scale, targets, predicted[progress.chosen != BIASES])
