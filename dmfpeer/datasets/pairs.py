"""Collects named measurements into a matrix, within the limits on size."""

from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets.origin import Origin
from dmfpeer.errors import InputError

# A frame of this many hosts takes 200 MB, and a simulation holds several arrays of that shape.
MAX_HOSTS = 5_000
# Over all frames, or all rows of an edge list: 400 MB.
MAX_VALUES = 50_000_000
SMALLER = "take a sample, or give `dmfpeer fit` an edge list in CSV or Parquet"


class RawMatrix(NamedTuple):
    """`values[frame, source, destination]` as the file gives them."""

    names: list[str]
    values: NDArray[np.float64]
    origin: Origin


def check_size(path: Path, hosts: int, values: int) -> None:
    if hosts > MAX_HOSTS:
        raise InputError(f"{path} has over {MAX_HOSTS:,} hosts; {SMALLER}")
    if values > MAX_VALUES:
        raise InputError(f"{path} has over {MAX_VALUES:,} values; {SMALLER}")


def numbered(hosts: int) -> list[str]:
    """Names for the hosts of a file that has none."""
    return [f"host-{index}" for index in range(hosts)]


class Pairs:
    """Measurements as the file lists them. Hosts keep the order in which they first appear."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.hosts: dict[str, int] = {}
        self.sources, self.destinations = array("i"), array("i")
        self.values = array("d")
        # One for each value, or none.
        self.weights = array("d")

    def host(self, name: str) -> int:
        if name not in self.hosts:
            self.hosts[name] = len(self.hosts)
            check_size(self._path, len(self.hosts), 0)
        return self.hosts[name]

    def add(self, source: str, destination: str, value: float) -> None:
        self.sources.append(self.host(source))
        self.destinations.append(self.host(destination))
        self.values.append(value)

    def matrix(self, origin: Origin) -> RawMatrix:
        """A repeated pair takes the median of its RTTs."""
        cells = np.asarray(self.sources) * MAX_HOSTS + np.asarray(self.destinations)
        values = np.asarray(self.values)
        measured = (values > 0) & (values < np.inf)
        cells, values = cells[measured], values[measured]
        values = values[np.lexsort((values, cells))]
        cells, counts = np.unique(cells, return_counts=True)
        starts = np.cumsum(counts) - counts
        matrix = np.full((1, len(self.hosts), len(self.hosts)), np.nan)
        medians = values[starts + (counts - 1) // 2] / 2 + values[starts + counts // 2] / 2
        matrix[0, cells // MAX_HOSTS, cells % MAX_HOSTS] = medians
        return RawMatrix(list(self.hosts), matrix, origin)
