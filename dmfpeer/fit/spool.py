"""The first pass over a log: its edges go to disk as they come, and are tallied on the way."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmfpeer.fit.compiled import compiled
from dmfpeer.fit.edge_file import EdgeFile
from dmfpeer.fit.kernel import Edges
from dmfpeer.fit.scales import Floats

# A sample is this many short runs, evenly spaced, so that a sorted log is seen from end to end.
SAMPLE_RUNS, SAMPLE_RUN_LENGTH = 2048, 64


@compiled
def scramble(number: np.uint64) -> np.uint64:
    """The finalizer of SplitMix64: every bit of the result depends on every bit given."""
    number = (number ^ (number >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    number = (number ^ (number >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return number ^ (number >> np.uint64(31))


@compiled
def pair_hash(a: int, b: int, seed: int) -> np.uint64:
    """The same for both directions of a pair."""
    pair = np.uint64(min(a, b)) << np.uint64(32) | np.uint64(max(a, b))
    return scramble(pair + np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15))


@compiled
def _pack(
    sources: NDArray[np.int32],
    destinations: NDArray[np.int32],
    values: Floats,
    weights: Floats,
    degrees: NDArray[np.int64],
    digest: NDArray[np.uint64],
) -> Edges:
    edges = np.empty((len(values), 4), np.int32)
    numbers, words, state = edges.view(np.float32), edges.view(np.uint64), digest[0]
    for e in range(len(values)):
        edges[e, 0], edges[e, 1], numbers[e, 2], numbers[e, 3] = (
            sources[e],
            destinations[e],
            values[e],
            weights[e],
        )
        degrees[0, sources[e]] += 1
        degrees[1, destinations[e]] += 1
        state = state * np.uint64(0x100000001B3) + scramble(words[e, 0] + scramble(words[e, 1]))
    digest[0] = state
    return edges


class Spool:
    """Sources and destinations share one numbering. `degrees[side, id]` counts an id's edges on each side."""

    def __init__(self, folder: Path, scale_name: str) -> None:
        self.file = EdgeFile(folder)
        self.scale_name = scale_name
        self.edges = self.skipped = 0
        self.low, self.high, self.total_weight = np.inf, -np.inf, 0.0
        self.degrees = np.zeros((2, 0), np.int64)
        self._digest = np.zeros(1, np.uint64)

    @property
    def digest(self) -> int:
        """Tells one log from another, so that a checkpoint is never resumed on other data."""
        return int(self._digest[0])

    def add(
        self, sources: NDArray[Any], destinations: NDArray[Any], values: Floats, weights: Floats | None
    ) -> None:
        values = np.ascontiguousarray(values, np.float32)
        weights = np.ones_like(values) if weights is None else np.ascontiguousarray(weights, np.float32)
        # Ratings and the like may be 0 or negative. An RTT like that is a failed measurement.
        usable = np.isfinite(values) & (weights > 0)
        if self.scale_name != "linear":
            usable &= values > 0
        if not usable.all():
            self.skipped += len(values) - int(usable.sum())
            sources, destinations, values, weights = (
                a[usable] for a in (sources, destinations, values, weights)
            )
        if not len(values):
            return
        sources, destinations = (np.ascontiguousarray(ids, np.int32) for ids in (sources, destinations))
        ids = int(max(sources.max(), destinations.max())) + 1
        if ids > self.degrees.shape[1]:
            self.degrees = np.pad(self.degrees, ((0, 0), (0, ids + ids // 4 - self.degrees.shape[1])))
        self.file.write(self.edges, _pack(sources, destinations, values, weights, self.degrees, self._digest))
        self.edges += len(values)
        self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
        self.total_weight += float(weights.sum(dtype=np.float64))

    def sample(self) -> Edges:
        if self.edges <= SAMPLE_RUNS * SAMPLE_RUN_LENGTH:
            return self.file.read(0, self.edges)
        starts = np.linspace(0, self.edges - SAMPLE_RUN_LENGTH, SAMPLE_RUNS).astype(int).tolist()
        return np.concatenate([self.file.read(start, start + SAMPLE_RUN_LENGTH) for start in starts])


def values_of(edges: Edges) -> NDArray[np.float32]:
    return edges.view(np.float32)[:, 2]
