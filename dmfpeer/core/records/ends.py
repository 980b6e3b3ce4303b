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
from dmfpeer.model.sites import Labels

# A row, or an array of rows. Of a pair's two ends either may be an array.
End = Any
# A number for one pair, or an array with one for each pair.
Each = Any
# Several of those, of which the first says how much the others are to be believed.
Ranked = Any
_NO_LABEL = np.uint32(2**32 - 1)


class One:
    at: Callable[..., Each] = staticmethod(np.ndarray.item)
    larger: Callable[[Each, Each], Each] = staticmethod(max)
    larger_known: Callable[[Each, Each], Each] = staticmethod(lambda a, b: a if a > b or b != b else b)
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
    def match(labels_a: Labels, a: End, labels_b: Labels, b: End) -> tuple[Each, Each]:
        """The first label in a's list that is also in b's: its place in each, or -1 twice."""
        others = labels_b[b].tolist()
        for place, label in enumerate(labels_a[a].tolist()):
            if not label:
                break
            if label in others:
                return place, others.index(label)
        return -1, -1

    @staticmethod
    def prefer(best: Ranked, where: Each, rival: Callable[..., Ranked], *about: Each) -> Ranked:
        """`rival(*about)` in place of `best`, where it applies and has the higher rank."""
        return found if where and (found := rival(*about))[0] > best[0] else best


class Many(One):
    larger = staticmethod(np.maximum)
    larger_known = staticmethod(np.fmax)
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
        match = reports.take(reporter, axis=0) == members.short_ids[other, None]
        return np.where(match.any(axis=1), match.argmax(axis=1), -1)

    @staticmethod
    def match(labels_a: Labels, a: End, labels_b: Labels, b: End) -> tuple[Each, Each]:
        own, others = labels_a[a], labels_b.take(b, axis=0)
        places_a, places_b = np.full((2, len(b)), -1)
        if isinstance(a, int):
            wanted = list(filter(None, own.tolist()))
        else:
            wanted = list(np.where(own, own, _NO_LABEL).T[own.any(axis=0), :, None])
        for place, label in reversed(list(enumerate(wanted))):
            equal = others == label
            pairs, found = np.divmod(equal.ravel().nonzero()[0], equal.shape[-1])
            places_a[pairs], places_b[pairs] = place, found
        return places_a, places_b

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
