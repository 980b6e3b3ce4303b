"""The few operations that differ between one pair of hosts and arrays of pairs.

With these, prediction and the estimator are written once. A single pair runs on Python's own numbers, since
each call of numpy would cost as much as several of its steps.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.columns import Rows
from dmfpeer.core.members.table import Members
from dmfpeer.core.records.layout import REPORTS
from dmfpeer.model.sites import NO_SITE, WORLD, Labels

# A row, or an array of rows. Of a pair's two ends either may be an array.
End = Any
# A number for one pair, or an array with one for each pair.
Each = Any
# Several of those, of which the first says how much the others are to be believed.
Ranked = Any


class One:
    at: Callable[..., Each] = staticmethod(np.ndarray.item)
    larger: Callable[[Each, Each], Each] = staticmethod(max)
    where: Callable[..., Each] = staticmethod(lambda holds, then, otherwise: then if holds else otherwise)

    @staticmethod
    def cells(column: NDArray[Any], row: End) -> Each:
        return column[row].tolist()

    @staticmethod
    def dot(vectors: NDArray[Any], row: End, mirror: NDArray[Any]) -> Each:
        return float(vectors[row].dot(mirror))

    @staticmethod
    def report(reports: NDArray[np.uint32], members: Members, reporter: End, other: End) -> Each:
        """The place of `other` among the reports of `reporter`, or -1."""
        listed, short_id = reports[reporter].tolist(), members.short_ids.item(other)
        return listed.index(short_id) if short_id in listed else -1

    @staticmethod
    def find(lists: Labels, row: End, label: Each) -> Each:
        """The place of the label in the row's list, or -1."""
        listed = lists[row].tolist()
        return listed.index(label) if label in listed else -1

    @staticmethod
    def shared_site(sites: Labels, depth: Rows, a: End, b: End) -> tuple[Each, Each]:
        """The place, in each host's list, of the innermost site that both are in. That may be the world."""
        own, others = sites[a].tolist(), sites[b].tolist()
        return next((place, others.index(label)) for place, label in enumerate(own) if label in others)

    @staticmethod
    def prefer(best: Ranked, where: Each, rival: Callable[..., Ranked], *about: Each) -> Ranked:
        """`rival(*about)` in place of `best`, where it applies and has the higher rank."""
        return found if where and (found := rival(*about))[0] > best[0] else best


class Many(One):
    larger = staticmethod(np.maximum)
    where = staticmethod(np.where)

    @staticmethod
    def at(column: NDArray[Any], *place: End) -> Each:
        if not (found := column[place]).ndim:
            return found.item()
        return found.astype(np.float64) if found.dtype == np.float16 else found

    @staticmethod
    def cells(column: NDArray[Any], row: End) -> Each:
        if isinstance(row, int):
            return One.cells(column, row)
        return column.take(row, axis=0).T.astype(np.float64, order="C")

    @staticmethod
    def dot(vectors: NDArray[Any], row: End, mirror: NDArray[Any]) -> Each:
        if mirror.ndim > 1:
            return np.einsum("ij,ij->i", vectors.take(row, axis=0), mirror).astype(np.float64)
        most = 4 * len(row) > len(vectors)
        return ((vectors @ mirror)[row] if most else vectors.take(row, axis=0) @ mirror).astype(np.float64)

    @staticmethod
    def report(reports: NDArray[np.uint32], members: Members, reporter: End, other: End) -> Each:
        places: Rows = np.full(len(reports) + 1, -1)
        if isinstance(reporter, int):
            places[members.rows_of_short(reports[reporter])] = np.arange(REPORTS)
            return places[other]
        if isinstance(other, int):
            rows, found = np.divmod(np.flatnonzero(reports == members.short_ids.item(other)), REPORTS)
            places[rows] = found
            return places[reporter]
        return Many.find(reports, reporter, members.short_ids[other])

    @staticmethod
    def find(lists: Labels, row: End, label: Each) -> Each:
        pairs, found = _matches(lists.take(row, axis=0), label)
        places = np.full(len(label), -1)
        places[pairs] = found
        return places

    @staticmethod
    def shared_site(sites: Labels, depth: Rows, a: End, b: End) -> tuple[Each, Each]:
        own, others, level_b = sites[a], sites.take(b, axis=0), depth[b]
        level_a, own = np.full(len(b), depth[a]), np.where(own == WORLD, NO_SITE, own)
        for place in reversed(range(level_a.max(initial=0))):
            pairs, found = _matches(others, own[..., place])
            level_a[pairs], level_b[pairs] = place, found
        return level_a, level_b

    @staticmethod
    def prefer(best: Ranked, where: Each, rival: Callable[..., Ranked], *about: Each) -> Ranked:
        if not np.count_nonzero(where):
            return best
        best = best if isinstance(best, np.ndarray) else np.array(best, np.float64)
        pairs = where.nonzero()[0] if isinstance(where, np.ndarray) else np.arange(best.shape[1])
        found = np.empty((len(best), len(pairs)))
        ranked = rival(*(x[pairs] if isinstance(x, np.ndarray) else x for x in about))
        for line, values in zip(found, ranked, strict=True):
            line[:] = values
        better = found[0] > best[0, pairs]
        best[:, pairs[better]] = found[:, better]
        return best


def _matches(lists: Each, labels: Each) -> tuple[Rows, Rows]:
    """The pairs whose label is in their list, and its place there. One of either may serve all pairs."""
    return np.divmod((lists == labels[..., None]).ravel().nonzero()[0], lists.shape[-1])
