"""Tables with one row a host, held as columns, so that a query over all hosts is a few array operations.

The members, their records and the paths to them are three such tables, whose rows line up.
"""

import random
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
Cell = TypeVar("Cell", bound=np.generic)
SELF = 0  # the row of the peer itself
NEVER = -1e18  # a time before all others


def thinned(rows: Rows, count: int, rng: random.Random) -> Rows:
    """At most `count` of the rows, each as likely as any other."""
    stride = len(rows) // count + 1
    return rows[rng.randrange(stride) :: stride]


def column(empty: Any, dtype: type[Cell]) -> NDArray[Cell]:
    """Declares a column by the value of an empty cell."""
    return np.array([empty], dtype)


class Table:
    def __init__(self) -> None:
        self._empty = {name: cell for name, cell in vars(type(self)).items() if isinstance(cell, np.ndarray)}
        vars(self).update({name: cell.copy() for name, cell in self._empty.items()})

    def grow(self, rows: int) -> None:
        for name, cell in self._empty.items():
            cells = getattr(self, name)
            setattr(self, name, np.concatenate([cells, cell.repeat(rows - len(cells), axis=0)]))

    def _clear(self, row: int) -> None:
        for name, cell in self._empty.items():
            getattr(self, name)[row] = cell[0]
