"""Tables with one row a host, held as columns, so that a query over all hosts is a few array operations.

The members, their records and the paths to them are three such tables, whose rows line up.
"""

import random
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
SELF = 0  # the row of the peer itself
NEVER = -1e18  # a time before all others


def thinned(rows: Rows, count: int, rng: random.Random) -> Rows:
    """At most `count` of the rows, each as likely as any other."""
    stride = len(rows) // count + 1
    return rows[rng.randrange(stride) :: stride]


class Table:
    # Each column's attribute, with the value of an empty cell. That also gives its type and shape.
    EMPTY: ClassVar[dict[str, Any]]

    def __init__(self) -> None:
        for name, empty in self.EMPTY.items():
            setattr(self, name, np.array([empty]))

    def grow(self, rows: int) -> None:
        for name, empty in self.EMPTY.items():
            column = getattr(self, name)
            setattr(self, name, np.concatenate([column, np.repeat([empty], rows - len(column), axis=0)]))

    def _clear(self, row: int) -> None:
        for name, empty in self.EMPTY.items():
            getattr(self, name)[row] = empty
