"""Collects named measurements into a matrix, within the limits on size."""

from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.errors import InputError

# A frame of this many hosts takes 200 MB, and a simulation holds several arrays of that shape.
MAX_HOSTS = 5_000
# Over all frames, or all rows of an edge list: 400 MB.
MAX_VALUES = 50_000_000


class RawMatrix(NamedTuple):
    """`values[frame, source, destination]` as the file gives them, and the unit that it states."""

    names: list[str]
    values: NDArray[np.float64]
    unit: str | None = None


def check_size(path: Path, hosts: int, values: int) -> None:
    if hosts > MAX_HOSTS:
        raise InputError(f"{path} has over {MAX_HOSTS:,} hosts; take a sample, or use `dmfpeer fit`")
    if values > MAX_VALUES:
        raise InputError(f"{path} has over {MAX_VALUES:,} values; take a sample, or use `dmfpeer fit`")


def numbered(hosts: int) -> list[str]:
    """Names for the hosts of a file that has none."""
    return [f"host-{index}" for index in range(hosts)]


class Pairs:
    """Hosts keep the order in which they first appear. A repeated pair takes its median."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._hosts: dict[str, int] = {}
        self._cells = array("q")
        self._values = array("d")

    def host(self, name: str) -> int:
        if name not in self._hosts:
            self._hosts[name] = len(self._hosts)
            check_size(self._path, len(self._hosts), 0)
        return self._hosts[name]

    def add(self, source: str, destination: str, value: float) -> None:
        cell = self.host(source) * MAX_HOSTS + self.host(destination)
        if 0 < value < np.inf:
            self._cells.append(cell)
            self._values.append(value)
            check_size(self._path, 0, len(self._values))

    def matrix(self, unit: str | None) -> RawMatrix:
        cells, values = np.asarray(self._cells), np.asarray(self._values)
        values = values[np.lexsort((values, cells))]
        cells, counts = np.unique(cells, return_counts=True)
        starts = np.cumsum(counts) - counts
        matrix = np.full((1, len(self._hosts), len(self._hosts)), np.nan)
        medians = values[starts + (counts - 1) // 2] / 2 + values[starts + counts // 2] / 2
        matrix[0, cells // MAX_HOSTS, cells % MAX_HOSTS] = medians
        return RawMatrix(list(self._hosts), matrix, unit)
