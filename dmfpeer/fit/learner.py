"""A learner owns some row blocks with their edges, and borrows column blocks from a store.

On one machine a single learner owns every row block and the store is a dictionary. In a cluster each worker
runs one, and the store is the parameter server. Several models can share each read of the edges.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from dmfpeer.fit import kernel
from dmfpeer.fit.blocks import TRAINING
from dmfpeer.fit.edge_file import EdgeFile, spans
from dmfpeer.fit.kernel import Block, Edges, Step
from dmfpeer.fit.scales import Scale

ROWS, COLUMNS = 0, 1
# Read at a time: 512 kB, which is still in the cache when the kernel gets to it.
PIECE_EDGES = 1 << 15

Item = TypeVar("Item")
Columns = dict[tuple[int, int], Block]


class WorkerLost(Exception):
    """A learner is gone, and its row blocks with it."""


class Learners(Protocol):
    """What training needs from one learner or from a cluster of them. Models are numbered."""

    def put(self, model: int, side: int, block: int, state: Block) -> None: ...

    def get(self, model: int, side: int, block: int) -> Block: ...

    def train(self, steps: dict[int, Step], parts: int, passes: int, seed: int) -> None:
        """Update each model in `steps` from the first `parts` parts of every cell, `passes` times."""

    def predict(self, models: Sequence[int], part: int) -> Block:
        """A column for each edge of the part: its target, its weight, then each model's prediction."""


class ColumnStore(Protocol):
    def put(self, model: int, block: int, state: Block) -> None: ...

    def get(self, model: int, block: int) -> Block: ...


class MemoryStore:
    def __init__(self) -> None:
        self._blocks: Columns = {}

    def put(self, model: int, block: int, state: Block) -> None:
        self._blocks[model, block] = state

    def get(self, model: int, block: int) -> Block:
        return self._blocks[model, block]


class Learner:
    """`bounds[row block]` locates a block's cells in `file`. It borrows `batch` column blocks at once."""

    def __init__(
        self,
        file: EdgeFile,
        bounds: dict[int, NDArray[np.int64]],
        scale: Scale,
        store: ColumnStore,
        threads: int,
        batch: int,
    ) -> None:
        self._file, self._bounds, self._store, self._batch = file, bounds, store, batch
        self._mean, self._tolerances = scale.mean, kernel.squared_tolerances(scale)
        self._blocks = len(next(iter(bounds.values())))
        self._rows = MemoryStore()
        self._threads = threads

    def put(self, model: int, side: int, block: int, state: Block) -> None:
        state = np.array(state)  # What Dask delivers may be read-only.
        kernel.prepare(state)
        (self._store if side == COLUMNS else self._rows).put(model, block, state)

    def get(self, model: int, side: int, block: int) -> Block:
        return (self._store if side == COLUMNS else self._rows).get(model, block)

    def train(self, steps: dict[int, Step], parts: int, passes: int, seed: int) -> None:
        if self._blocks == 1:
            # Threads in one small cell would only fight over cache lines, so each takes a model.
            def alone(model: int) -> None:
                for turn in range(passes):
                    self.sweep({model: steps[model]}, parts, [0], seed + turn)

            self._each(alone, list(steps))
        else:
            for turn in range(passes):
                self.sweep(steps, parts, range(self._blocks), seed + turn)

    def sweep(self, steps: dict[int, Step], parts: int, column_blocks: Sequence[int], seed: int) -> None:
        """One pass over this learner's edges into the given column blocks."""
        rng = np.random.default_rng(seed)
        rows = rng.permutation(list(self._bounds)).tolist()
        for batch, columns in self._borrow(list(steps), rng.permutation(column_blocks).tolist()):

            def learn(cell: tuple[int, int], columns: Columns = columns) -> None:
                row, column = cell
                for edges in self._pieces(row, column, TRAINING, parts, seed):
                    for model, step in steps.items():
                        us, vs = self._rows.get(model, row), columns[model, column]
                        kernel.update(edges, us, vs, self._mean, self._tolerances, step)

            # Along diagonals, so that threads seldom meet in a block. When they do, neither waits.
            cells = [
                (rows[(shift + at) % len(rows)], column)
                for shift in rng.permutation(len(rows))
                for at, column in enumerate(batch)
            ]
            self._each(learn, cells)
            for (model, column), state in columns.items():
                self._store.put(model, column, state)

    def predict(self, models: Sequence[int], part: int) -> Block:
        found = [np.empty((2 + len(models), 0), np.float32)]
        for batch, columns in self._borrow(models, range(self._blocks)):
            for column in batch:
                for row, bounds in self._bounds.items():
                    edges = self._file.read(*bounds[column, part : part + 2].tolist())
                    predicted = (
                        kernel.predict(edges, self._rows.get(model, row), columns[model, column], self._mean)
                        for model in models
                    )
                    found.append(np.array([*edges.view(np.float32).T[2:], *predicted]))
        return np.concatenate(found, axis=1)

    def _borrow(
        self, models: Sequence[int], blocks: Sequence[int]
    ) -> Iterator[tuple[Sequence[int], Columns]]:
        for start, stop in spans(0, len(blocks), self._batch):
            batch = blocks[start:stop]
            yield (
                batch,
                {(model, block): self._store.get(model, block) for model in models for block in batch},
            )

    def _pieces(self, row: int, column: int, first: int, stop: int, seed: int) -> Iterator[Edges]:
        """A cell's edges, from a new starting point each pass, so that the log's end has no last word."""
        pieces = spans(
            int(self._bounds[row][column, first]), int(self._bounds[row][column, stop]), PIECE_EDGES
        )
        for at in range(len(pieces)):
            yield self._file.read(*pieces[(at + seed) % len(pieces)])

    def _each(self, work: Callable[[Item], None], items: list[Item]) -> None:
        if self._threads == 1 or len(items) == 1:
            for item in items:
                work(item)
            return
        pool = ThreadPoolExecutor(self._threads)
        try:
            list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)
