"""The best few columns of a table, where each line uses its cheapest: k-median, or k-center for `max`.

Both are NP-hard. The search swaps one host at a time until no swap helps, and does so from many starts.
"""

from collections.abc import Generator
from typing import TypeVar

import numpy as np

from dmfpeer.core.columns import Rows
from dmfpeer.model.vectors import Floats

T = TypeVar("T")
# Work that pauses every millisecond or so, and then returns its result.
Steps = Generator[None, None, T]

# The search ends after this many starts, or with the start in which it has read this many cells.
MAX_STARTS, MAX_CELLS_READ = 64, 100_000_000
# Most swaps leave the worst cost as it is. A sum of high powers has nearly its optimum, and slopes to it.
POWER = 8


def choose_caches(table_ms: Floats, labels: Rows, count: int, worst: bool) -> Steps[Rows]:
    """`count` columns with different labels that have the least mean cost, or the least worst one."""
    search = _Search(labels)
    sloped = table_ms
    if worst:
        sloped = np.empty_like(table_ms)
        for line, costs_ms in enumerate(table_ms):
            sloped[line] = costs_ms**POWER
            yield
    found: list[tuple[float, float, list[int]]] = []
    rng = np.random.default_rng(0)  # the same question gets the same answer
    while len(found) < MAX_STARTS and search.cells_read < MAX_CELLS_READ:
        order = rng.permutation(len(labels))
        chosen = order[np.sort(np.unique(labels[order], return_index=True)[1])[:count]]
        yield from search.descend(sloped, chosen, worst=False)
        if worst:
            yield from search.descend(table_ms, chosen, worst=True)
        served_ms = table_ms[:, chosen].min(axis=1)
        found.append((served_ms.max() if worst else 0, served_ms.mean(), chosen.tolist()))
    return np.array(min(found)[2], np.intp)


class _Search:
    def __init__(self, labels: Rows) -> None:
        self._labels = labels
        self.cells_read = 0

    def descend(self, table: Floats, chosen: Rows, worst: bool) -> Steps[None]:
        """Improves `chosen` in place. Between sets with the same worst cost, the mean decides."""
        place = settled = 0
        while settled < len(chosen):
            rest = np.delete(chosen, place)
            served = np.minimum(table, table[:, rest].min(axis=1, initial=np.inf, keepdims=True))
            costs = np.where(np.isin(self._labels, self._labels[rest]), np.inf, served.sum(axis=0))
            if worst:
                highest = np.where(costs < np.inf, served.max(axis=0), np.inf)
                costs[highest > highest.min()] = np.inf
            if costs.min() < costs[chosen[place]]:
                chosen[place], settled = costs.argmin(), 0
            place, settled = (place + 1) % len(chosen), settled + 1
            self.cells_read += table.size
            yield
