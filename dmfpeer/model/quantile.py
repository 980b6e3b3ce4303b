"""An order statistic: many times cheaper than numpy's own on arrays of a peer's size."""

import numpy as np
from numpy.typing import NDArray


def quantile(values: NDArray[np.floating], share: float) -> float:
    flat = values.flatten()
    rank = int(share * len(flat))
    flat.partition(rank)
    return flat.item(rank)
