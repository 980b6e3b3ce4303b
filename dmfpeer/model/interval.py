"""The width of a host's 90% interval, from the residuals of the pairs that it has measured."""

import numpy as np

from dmfpeer.model.vectors import Floats
from dmfpeer.tuning import Tuning

MIN_WIDTH, MAX_WIDTH = 0.01, 4.0
# The 90th percentile of a few heavy-tailed residuals is jumpy and mostly too low. The mean of these is not.
_SHARES = np.array([0.8, 0.95])
# The roots of RTTs that divide pairs into bands, each four times as slow as the last.
_BAND_EDGES = 2.0 ** np.arange(-3, 6)


def represented(roots: Floats, deviations: Floats, unmeasured_roots: Floats, tuning: Tuning) -> Floats:
    """How many unmeasured pairs each measured one stands for, up to a common factor.

    Measured pairs are no fair sample: unsure ones are chosen more often, and those within a site less.
    Both kinds of root are predicted ones. Deviations are multiples of the usual one.
    """
    weights = deviations.clip(0.5, 5) ** -tuning.selection_power
    weights *= len(weights) / weights.sum()
    bands, count = _BAND_EDGES.searchsorted(roots), len(_BAND_EDGES) + 1
    measured = np.bincount(bands, weights, count)
    unmeasured = np.bincount(_BAND_EDGES.searchsorted(unmeasured_roots), minlength=count)
    # The added counts keep a lone measurement from speaking for a crowd, and serve where all is measured.
    shares: Floats = weights * (unmeasured / (measured + 2) + 0.05)[bands]
    return shares


def interval_width(left_out: Floats, stands_for: Floats, width: float, widths: Floats) -> float:
    """This host's part of the residual that nine in ten of its unmeasured pairs stay within."""
    # A pair's width is the geometric mean of its ends', so each residual is shared out between them.
    ratio = np.divide(width, widths, out=np.ones_like(widths), where=widths > 0)
    own_part = (left_out * np.sqrt(ratio.clip(0.1, 10))).ravel()
    order = own_part.argsort()
    within = stands_for.ravel()[order].cumsum()
    width = float(own_part[order[within.searchsorted(_SHARES * within[-1])]].sum()) / 2
    return min(max(width, MIN_WIDTH), MAX_WIDTH)
