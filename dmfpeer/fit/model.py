"""A fitted model: its file and its predictions."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dmfpeer.errors import DmfpeerError
from dmfpeer.fit import archive
from dmfpeer.fit.scales import Floats, Scale

KIND, VERSION = "dmfpeer model", 1
SIDES = ("sources", "destinations")
# The position of an id that the model has not seen.
UNSEEN = -1

Positions = NDArray[np.intp]


@dataclass(frozen=True)
class About:
    """`labels` are those of the log's source and destination columns, by which a list of pairs is known."""

    scale: Scale
    rank: int
    symmetric: bool
    unit: str | None
    labels: list[str]


def save_model(path: Path, about: About, names: list[list[str]], blocks: list[Iterable[Floats]]) -> None:
    """For each side, the ids and blocks of their rows in the same order. A row is a bias, then factors."""
    with archive.create(path, KIND, VERSION, asdict(about)) as file:
        for side, ids, rows in zip(SIDES, names, blocks, strict=True):
            with file.open(f"{side}.txt", "w", force_zip64=True) as member:
                member.write("\n".join(ids).encode())
            archive.write_array(file, side, (len(ids), about.rank + 1), map(_finite, rows))


def _finite(block: Floats) -> Floats:
    if not np.isfinite(block).all():
        raise DmfpeerError("the fit diverged, so nothing was saved; give a smaller --step, or none")
    return block


class Side:
    """The ids of one side. The last vector is the average id's, which stands in for any that is unseen.

    A source's vector is (bias, 1, factors) and a destination's (1, bias, factors), so that their dot product
    is the whole prediction, less the mean.
    """

    def __init__(self, names: list[str], rows: NDArray[np.float32], is_source: bool) -> None:
        self.names = names
        self.known = {name: at for at, name in enumerate(names)}
        rows = np.vstack([rows, rows.mean(axis=0, dtype=np.float64).astype(np.float32)])
        self.vectors = np.insert(rows, int(is_source), 1, axis=1)

    def positions(self, names: Iterable[str]) -> Positions:
        return np.fromiter((self.known.get(name, UNSEEN) for name in names), np.intp)


@dataclass(frozen=True)
class Model:
    """A symmetric model has the same ids in the same order on both sides, and averages both directions."""

    about: About
    sources: Side
    destinations: Side

    @classmethod
    def load(cls, path: Path) -> "Model":
        with archive.opened(path, KIND, VERSION, "give a file written by `dmfpeer fit`") as (file, stored):
            about = About(
                Scale(**stored["scale"]), *(stored[key] for key in ("rank", "symmetric", "unit", "labels"))
            )
            sides = []
            for side in SIDES:
                names, rows = file.read(f"{side}.txt").decode().split("\n"), archive.read_array(file, side)
                if rows.shape != (len(names), about.rank + 1) or not np.isfinite(rows).all():
                    raise ValueError(side)
                sides.append(Side(names, rows, is_source=side == SIDES[0]))
            return cls(about, *sides)

    def predict(self, sources: Positions, destinations: Positions) -> Floats:
        """The value of each pair, in the log's unit."""
        deviations = self._pairs(sources, destinations)
        if not self.about.symmetric:
            return self.values(deviations)
        values = self.values((deviations + self._pairs(destinations, sources)) / 2)
        return np.where((sources == destinations) & (sources != UNSEEN), 0, values)

    def deviations_from(self, sources: Positions) -> Floats:
        """A row for each source, with every destination's target less the mean."""
        deviations = _to_all(self.sources, sources, self.destinations)
        if self.about.symmetric:
            deviations = (deviations + _to_all(self.destinations, sources, self.sources)) / 2
        return deviations

    def values(self, deviations: Floats) -> Floats:
        return self.about.scale.values(deviations.astype(np.float64) + self.about.scale.mean)

    def _pairs(self, sources: Positions, destinations: Positions) -> Floats:
        near, far = (
            self.sources.vectors.take(sources, axis=0),
            self.destinations.vectors.take(destinations, axis=0),
        )
        deviations: Floats = np.einsum("ik,ik->i", near, far)
        return deviations


def _to_all(near: Side, positions: Positions, far: Side) -> Floats:
    return near.vectors[positions] @ far.vectors[:-1].T
