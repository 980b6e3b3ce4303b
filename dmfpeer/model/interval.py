"""The width of a host's 90% interval, from the residuals of the pairs that it has measured."""

import numpy as np

from dmfpeer.model.vectors import Floats

MIN_WIDTH, MAX_WIDTH = 0.02, 4.0
MAX_WIDTH_RATIO = 10.0
# An unmeasured pair misses by a little more than a left-out one: its other end's vectors may be stale.
WIDTH_MARGIN = 1.03
# The 90th percentile of a few heavy-tailed residuals is jumpy and mostly too low. The mean of these is not.
_SHARES = np.array([0.8, 0.95])
# A member is measured more often by about this power of its deviation.
SELECTION_POWER = 2.5
# The roots of RTTs that divide pairs into bands, each four times as slow as the last.
_BAND_EDGES = 2.0 ** np.arange(-3, 6)


def represented(roots: Floats, deviations: Floats, unmeasured_roots: Floats) -> Floats:
    """How many unmeasured pairs each measured one stands for, up to a common factor.

    Measured pairs are no fair sample: unsure ones are chosen more often, and those within a site less.
    Both kinds of root are predicted ones. Deviations are multiples of the usual one.
    """
    weights = deviations.clip(0.5, 5) ** -SELECTION_POWER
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
    own_part = (left_out * np.sqrt(ratio.clip(1 / MAX_WIDTH_RATIO, MAX_WIDTH_RATIO))).ravel()
    order = own_part.argsort()
    within = stands_for.ravel()[order].cumsum()
    width = WIDTH_MARGIN * float(own_part[order[within.searchsorted(_SHARES * within[-1])]].sum()) / 2
    return min(max(width, MIN_WIDTH), MAX_WIDTH)
