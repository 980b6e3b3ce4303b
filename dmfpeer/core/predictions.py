"""The model's RTT between hosts of the directory, with its interval."""

import numpy as np

from dmfpeer.core.directory import Directory, Rows
from dmfpeer.core.records import NEAREST, TYPICAL, WIDTH
from dmfpeer.model.vectors import MIRROR, Floats, predicted_rtt, rtt_interval


def predict(directory: Directory, a: int, b: int) -> tuple[float, float, float] | None:
    """The RTT, and its interval's ends. None unless the vectors of both hosts are trained."""
    typical_a, _, _, width_a, nearest_a = directory.traits[a].tolist()
    typical_b, _, _, width_b, nearest_b = directory.traits[b].tolist()
    if not (width_a and width_b):
        return None
    root = float(directory.vectors[b].dot(directory.mirror(a)))
    return rtt_interval(root, max(nearest_a, nearest_b), typical_a * typical_b, width_a * width_b)


def predict_all(directory: Directory, a: int) -> Floats:
    """The RTT alone from one host to every row, NaN where there is none: intervals cost far more."""
    traits = directory.traits
    if not traits.item(a, WIDTH):
        return np.full(len(traits), np.nan)
    root = (directory.vectors @ directory.mirror(a)).astype(np.float64)
    root[traits[:, WIDTH] == 0] = np.nan
    return predicted_rtt(root, np.maximum(traits[:, NEAREST], traits[a, NEAREST]).astype(np.float64))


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
    return rtt_interval(
        np.where(widths > 0, root.astype(np.float64), np.nan),
        np.maximum(from_[NEAREST], to[NEAREST]),
        from_[TYPICAL] * to[TYPICAL],
        widths,
    )
