"""Pairs within a site, which the vectors predict badly where there are many sites.

A site's hosts are alike to everyone else, and yet next to no distance from each other. Each such exception
would take a dimension of its own. So the members of a site agree on one of them as their anchor, and
publish their RTT to it. No pair is then predicted to be slower than its path through a shared anchor.
"""

import numpy as np

from dmfpeer.core import records
from dmfpeer.core.directory import Directory, Rows
from dmfpeer.model.update import MATE_SHARE
from dmfpeer.model.vectors import Floats

# The place of the anchor among a record's links.
ANCHOR = 1
# An anchor is at most this share of the typical RTT farther than the nearest peer.
SITE_SHARE = 0.02


def choose_anchor(directory: Directory, rows: Rows, rtt_ms: Floats, typical_ms: float) -> int | None:
    """The anchor's place among these measured members. Those with quick access come first, then low ids."""
    places = (rtt_ms < MATE_SHARE * typical_ms).nonzero()[0]
    if not len(places):
        return None
    places = places[rtt_ms[places] < rtt_ms[places].min() + SITE_SHARE * typical_ms]
    nearest_ms = directory.traits[rows[places], records.NEAREST]
    _, octaves = np.frexp(nearest_ms)
    return int(places[np.lexsort((directory.ids[rows[places]], octaves, nearest_ms == 0))[0]])


def anchored_ms(directory: Directory, a: int | Rows, b: int | Rows) -> Floats:
    """The RTT through the anchor of hosts that share one; infinity if it is not within their site."""
    to_anchor_ms = directory.records["numbers"][:, records.LINK_RTT + ANCHOR]
    typical_ms = directory.traits[:, records.TYPICAL]
    rtt_ms = np.add(to_anchor_ms[a], to_anchor_ms[b], dtype=np.float64)
    return np.where((rtt_ms > 0) & (rtt_ms < MATE_SHARE * (typical_ms[a] + typical_ms[b])), rtt_ms, np.inf)
