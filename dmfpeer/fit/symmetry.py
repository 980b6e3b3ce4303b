"""Tells whether a log holds RTTs among one set of hosts, where a pair's two directions are the same."""

import numpy as np
from numpy.typing import NDArray

from dmfpeer.fit.compiled import compiled
from dmfpeer.fit.edge_file import spans
from dmfpeer.fit.kernel import Edges
from dmfpeer.fit.spool import Spool, pair_hash, values_of

SAMPLE_EDGES = 200_000
# Fewer pairs or hosts than this prove nothing.
MIN_EVIDENCE = 20
# If the directions typically differ by more, pooling them would blur what a directed model can resolve.
MAX_RELATIVE_DIFFERENCE = 0.03
# A remote host is far away as a source and as a destination; client 7 and site 7 are unrelated.
MIN_CORRELATION = 0.5


@compiled
def _chosen(edges: Edges, one_in: int) -> NDArray[np.bool_]:
    chosen = np.empty(len(edges), np.bool_)
    for e in range(len(edges)):
        chosen[e] = pair_hash(edges[e, 0], edges[e, 1], 0) >> np.uint64(32) <= np.uint64(2**32 // one_in)
    return chosen


def _pair_sample(spool: Spool) -> Edges:
    """Some pairs with all their edges, so that both directions are in or out together."""
    sample = []
    for span in spans(0, spool.edges, SAMPLE_EDGES):
        edges = spool.file.read(*span)
        one_in = -(-spool.edges // SAMPLE_EDGES)
        sample.append(edges[_chosen(edges, one_in)][: 4 * SAMPLE_EDGES // one_in + 1])
    return np.concatenate(sample)


def _reverses_by_chance(sources: NDArray[np.int64], destinations: NDArray[np.int64]) -> float:
    """How many pairs would be listed both ways if each source chose its destinations at random."""
    sources, destinations = np.divmod(np.unique(sources << 32 | destinations), 1 << 32)
    ids = max(sources.max(initial=0), destinations.max(initial=0)) + 1
    sent, received = np.bincount(sources, minlength=ids), np.bincount(destinations, minlength=ids)
    return float(sent[destinations] @ received[sources]) / max(1, 2 * len(sources))


def shares_ids(spool: Spool) -> bool:
    """Whether most ids are both sources and destinations."""
    return bool(2 * (spool.degrees > 0).all(axis=0).sum() >= spool.degrees.any(axis=0).sum())


def looks_symmetric(spool: Spool) -> bool:
    if not shares_ids(spool):
        return False
    edges = _pair_sample(spool)
    edges = edges[edges[:, 0] != edges[:, 1]]
    sources, destinations, values = (
        edges[:, 0].astype(np.int64),
        edges[:, 1].astype(np.int64),
        values_of(edges),
    )
    _, there, back = np.intersect1d(
        sources << 32 | destinations, destinations << 32 | sources, return_indices=True
    )
    if len(there) >= 2 * MIN_EVIDENCE:
        differences = np.abs(values[there] - values[back])
        return bool(np.median(differences - MAX_RELATIVE_DIFFERENCE * np.abs(values[there])) < 0)
    # A log that never lists a pair's reverse, where chance would often, takes the pair to have no direction.
    if not len(there) and _reverses_by_chance(sources, destinations) >= MIN_EVIDENCE:
        return True
    # The log is too sparse for that to show. Ranks keep outliers out of the hosts' means.
    ranks = np.searchsorted(np.sort(values), values)
    counts = np.array([np.bincount(ids, minlength=spool.degrees.shape[1]) for ids in (sources, destinations)])
    sums = np.array([np.bincount(ids, ranks, spool.degrees.shape[1]) for ids in (sources, destinations)])
    known = (counts >= 3).all(axis=0)
    if known.sum() < MIN_EVIDENCE:
        return False
    means = sums[:, known] / counts[:, known]
    with np.errstate(invalid="ignore", divide="ignore"):
        return bool(np.corrcoef(means)[0, 1] > max(MIN_CORRELATION, 4 / np.sqrt(known.sum())))
