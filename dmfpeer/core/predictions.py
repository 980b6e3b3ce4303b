"""The model's RTT between hosts of the directory, with its interval."""

import numpy as np

from dmfpeer.core.directory import Directory, Rows
from dmfpeer.core.records import NEAREST, TYPICAL, WIDTH
from dmfpeer.core.sites import ANCHOR, anchored_ms
from dmfpeer.model.vectors import MIRROR, Floats, predicted_rtt, rtt_interval

# The interval of a pair with a shared anchor reaches down to this share of the RTT through it. Its upper end
# stays the vectors' own, since a direct path can be slower than a detour.
ANCHORED_LOW = 0.25


def predict(directory: Directory, a: int, b: int) -> tuple[float, float, float] | None:
    """The RTT, and its interval's ends. None unless the vectors of both hosts are trained."""
    typical_a, _, _, width_a, nearest_a = directory.traits[a].tolist()
    typical_b, _, _, width_b, nearest_b = directory.traits[b].tolist()
    if not (width_a and width_b):
        return None
    root = float(directory.vectors[b].dot(directory.mirror(a)))
    found = rtt_interval(root, max(nearest_a, nearest_b), typical_a * typical_b, width_a * width_b)
    shared = directory.links.item(a, ANCHOR) == directory.links.item(b, ANCHOR)
    if shared and (bound_ms := float(anchored_ms(directory, a, b))) < found[0]:
        return bound_ms, min(found[1], ANCHORED_LOW * bound_ms), found[2]
    return found


def predict_all(directory: Directory, a: int) -> Floats:
    """The RTT alone from one host to every row, NaN where there is none: intervals cost far more."""
    traits = directory.traits
    if not traits.item(a, WIDTH):
        return np.full(len(traits), np.nan)
    root = (directory.vectors @ directory.mirror(a)).astype(np.float64)
    root[traits[:, WIDTH] == 0] = np.nan
    rtt_ms = predicted_rtt(root, np.maximum(traits[:, NEAREST], traits[a, NEAREST]).astype(np.float64))
    anchors = directory.links[:, ANCHOR]
    mates = (anchors == anchors[a]).nonzero()[0]
    if len(mates) > 1:
        rtt_ms[mates] = np.minimum(rtt_ms[mates], anchored_ms(directory, a, mates))
    return rtt_ms


def predict_many(directory: Directory, a: int | Rows, b: Rows) -> tuple[Floats, Floats, Floats]:
    """As `predict`, from one host to many or pair by pair, with NaN for None."""
    vectors = directory.vectors
    if not isinstance(a, int):
        mirrors = (vectors.take(a, axis=0) * directory.directions).take(MIRROR, axis=1)
        root = np.einsum("ij,ij->i", mirrors, vectors.take(b, axis=0))
    elif 4 * len(b) > len(vectors):
        root = (vectors @ directory.mirror(a))[b]
    else:
        root = vectors.take(b, axis=0) @ directory.mirror(a)
    from_, to = directory.traits.take(a, axis=0).T, directory.traits.take(b, axis=0).T.astype(np.float64)
    widths = from_[WIDTH] * to[WIDTH]
    rtt_ms, low_ms, high_ms = rtt_interval(
        np.where(widths > 0, root.astype(np.float64), np.nan),
        np.maximum(from_[NEAREST], to[NEAREST]),
        from_[TYPICAL] * to[TYPICAL],
        widths,
    )
    anchors = directory.links[:, ANCHOR]
    mates = (anchors[a] == anchors[b]).nonzero()[0]
    if len(mates):
        bound_ms = anchored_ms(directory, a if isinstance(a, int) else a[mates], b[mates])
        bound = bound_ms < rtt_ms[mates]
        mates, bound_ms = mates[bound], bound_ms[bound]
        rtt_ms[mates], low_ms[mates] = bound_ms, np.minimum(low_ms[mates], ANCHORED_LOW * bound_ms)
    return rtt_ms, low_ms, high_ms
