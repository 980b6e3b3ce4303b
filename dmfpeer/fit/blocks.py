"""Sorts a spooled log into a square grid of cells on disk, and splits it for training and scoring.

Row ids and column ids are each dealt into blocks. A cell holds the edges between one row block and one
column block, so that a pass over it touches two blocks, which stay in the processor's cache.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dmfpeer.fit.compiled import compiled
from dmfpeer.fit.edge_file import EdgeFile, spans
from dmfpeer.fit.kernel import Edges
from dmfpeer.fit.scales import Scale
from dmfpeer.fit.spool import Spool, pair_hash, scramble, values_of

# The parts of a cell, in their order on disk. UNSCORED is held out too, but is not in the scored samples.
TRAINING, VALIDATION, TEST, UNSCORED, PARTS = range(5)
HELD_OUT_SHARE = 0.1
# This many edges pin a median error to about 0.2%, and scoring them costs little beside a pass.
MAX_SCORED_EDGES = 300_000
# With fewer pairs, holding out whole pairs would leave too few to score.
MIN_PAIRS_TO_HOLD_OUT = 200
# Fewer edges are all needed for training.
MIN_EDGES_TO_HOLD_OUT = 100

# A row block and a column block of this many ids together fit a 512 kB cache at rank 16.
IDS_IN_CACHE = 6_000
# A smaller cell takes less time to learn from than to fetch.
MIN_CELL_EDGES = 20_000
MAX_BLOCKS = 256
# In a cluster blocks are copied on their way, so a row block and a column block stay near 16 MB together.
MAX_SHIPPED_FACTORS = 1 << 22
# A smaller log is one cell, which one thread learns from, so that a seed repeats it exactly.
MAX_SINGLE_CELL_EDGES = 500_000
# Sorting holds this many edges a thread, three times over: 50 MB.
SEGMENT_EDGES = 1 << 20
MAX_SORTING_THREADS = 4

Result = TypeVar("Result")


class Split(NamedTuple):
    blocks: int
    seed: int
    mirror: bool
    by_pair: bool
    held_out: float
    scored: float


@dataclass(frozen=True)
class Grid:
    """`ids[side][block]` lists the spool's ids in a block, and `degrees[side, id]` counts their edges.

    Part p of a cell is the file's edges from `bounds[row, column, p]` to `bounds[row, column, p + 1]`.
    """

    file: EdgeFile
    bounds: NDArray[np.int64]
    ids: list[list[NDArray[np.intp]]]
    degrees: NDArray[np.int64]
    scale: Scale

    @property
    def blocks(self) -> int:
        return len(self.bounds)

    def edges(self, first: int, stop: int) -> int:
        return int((self.bounds[..., stop] - self.bounds[..., first]).sum())


def count_blocks(spool: Spool, rank: int, threads: int, workers: int) -> int:
    """Enough blocks to fit the cache and to keep threads apart, but no more than the edges can fill."""
    ids = int(np.count_nonzero(spool.degrees))
    least = max(2 * workers, min(ids * rank // MAX_SHIPPED_FACTORS, MAX_BLOCKS)) if workers else 1
    if spool.edges <= MAX_SINGLE_CELL_EDGES:
        return least
    wanted = max(ids // IDS_IN_CACHE, 4 * threads, 8)
    return max(int(min(wanted, (spool.edges / MIN_CELL_EDGES) ** 0.5, MAX_BLOCKS)), least)


@compiled
def _keys(edges: Edges, start: int, places: NDArray[np.int32], split: Split) -> NDArray[np.int32]:
    """The cell and part of each edge, and of its mirror image if there is to be one; -1 to drop it."""
    keys = np.empty((len(edges), 1 + split.mirror), np.int32)
    for e in range(len(edges)):
        a, b = edges[e, 0], edges[e, 1]
        own = scramble(np.uint64(start + e) + (np.uint64(split.seed) << np.uint64(40)))
        draw = np.int64((pair_hash(a, b, split.seed) if split.by_pair else own) >> np.uint64(32)) / 2**32
        part = (draw < 2 * split.held_out) * VALIDATION + (draw < split.held_out) * (TEST - VALIDATION)
        unscored = (part != TRAINING) & (np.int64(own & np.uint64(2**32 - 1)) / 2**32 >= split.scored)
        keys[e, 0] = (places[0, a, 0] * split.blocks + places[1, b, 0]) * PARTS + max(
            part, unscored * UNSCORED
        )
        if split.mirror:
            keys[e, 1] = (places[0, b, 0] * split.blocks + places[1, a, 0]) * PARTS + (
                part != TRAINING
            ) * UNSCORED
            if a == b:
                keys[e, 0] = keys[e, 1] = -1
    return keys


@compiled
def _count(keys: NDArray[np.int32], size: int) -> NDArray[np.int64]:
    counts = np.zeros(size, np.int64)
    for key in keys.ravel():
        if key >= 0:
            counts[key] += 1
    return counts


@compiled
def _sort(
    edges: Edges, keys: NDArray[np.int32], starts: NDArray[np.int64], places: NDArray[np.int32], seed: int
) -> Edges:
    """The edges by key, shuffled within each key, with their ids as positions in their blocks."""
    ends = starts.copy()
    out = np.empty((starts[-1], 4), np.int32)
    for e in range(len(edges)):
        for side in range(keys.shape[1]):
            key = keys[e, side]
            if key >= 0:
                at = ends[key]
                ends[key] += 1
                out[at, 0], out[at, 1] = places[0, edges[e, side], 1], places[1, edges[e, 1 - side], 1]
                out[at, 2], out[at, 3] = edges[e, 2], edges[e, 3]
    words = out.view(np.uint64)
    for key in range(len(starts) - 1):
        for at in range(starts[key] + 1, starts[key + 1]):
            draw = np.int64(scramble(np.uint64(seed + at)) >> np.uint64(33))
            other = starts[key] + (draw * (at - starts[key] + 1) >> 31)
            words[at, 0], words[other, 0] = words[other, 0], words[at, 0]
            words[at, 1], words[other, 1] = words[other, 1], words[at, 1]
    return out


def build_grid(spool: Spool, blocks: int, seed: int, symmetric: bool, threads: int) -> Grid:
    """A symmetric log gives each edge in both directions. A pair is held out whole, or not at all."""
    sample = spool.sample()
    scale = Scale.of(spool.scale_name, values_of(sample), spool.low, spool.high)
    split = Split(
        blocks,
        seed,
        symmetric,
        len(np.unique(sample.view(np.int64)[:, 0])) >= MIN_PAIRS_TO_HOLD_OUT,
        HELD_OUT_SHARE if spool.edges >= MIN_EDGES_TO_HOLD_OUT else 0.0,
        MAX_SCORED_EDGES / (HELD_OUT_SHARE * spool.edges),
    )
    degrees = spool.degrees + spool.degrees[::-1] if symmetric else spool.degrees
    ids = [[present[block::blocks] for block in range(blocks)] for present in map(np.flatnonzero, degrees)]
    places = np.zeros((*degrees.shape, 2), np.int32)
    for side in (0, 1):
        for block, members in enumerate(ids[side]):
            places[side, members, 0], places[side, members, 1] = block, np.arange(len(members))
    size = blocks * blocks * PARTS

    def count(span: tuple[int, int]) -> NDArray[np.int64]:
        return _count(_keys(spool.file.read(*span), span[0], places, split), size)

    def sort(span: tuple[int, int]) -> tuple[Edges, list[int]]:
        edges = spool.file.read(*span)
        numbers = edges.view(np.float32)
        numbers[:, 2] = scale.targets(numbers[:, 2])
        numbers[:, 3] /= spool.total_weight / spool.edges
        keys = _keys(edges, span[0], places, split)
        starts = np.cumulative_sum(_count(keys, size), include_initial=True)
        return _sort(edges, keys, starts, places, seed + span[0]), starts.tolist()

    counts = sum(_segments(count, spool.edges, threads), np.zeros(size, np.int64))
    firsts = np.cumulative_sum(counts, include_initial=True)
    file, cursors = EdgeFile(spool.file.folder), firsts.tolist()
    for edges, starts in _segments(sort, spool.edges, threads):
        for key in np.flatnonzero(np.diff(starts)).tolist():
            file.write(cursors[key], edges[starts[key] : starts[key + 1]])
            cursors[key] += starts[key + 1] - starts[key]
    bounds = np.column_stack([firsts[:-1].reshape(-1, PARTS), firsts[PARTS::PARTS]])
    return Grid(file, bounds.reshape(blocks, blocks, PARTS + 1), ids, degrees, scale)


def _segments(work: Callable[[tuple[int, int]], Result], edges: int, threads: int) -> Iterator[Result]:
    """The results in order, with only a few segments in memory at a time."""
    threads = min(threads, MAX_SORTING_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        running = []
        for span in spans(0, edges, SEGMENT_EDGES):
            running.append(pool.submit(work, span))
            if len(running) > threads:
                yield running.pop(0).result()
        while running:
            yield running.pop(0).result()
