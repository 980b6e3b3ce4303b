"""Pairs within a site, which the vectors predict badly where there are many sites.

A site's hosts are alike to everyone else, and yet next to no distance from each other. Each such exception
would take a dimension of its own. So the members of a site agree on one of them as their anchor, and
publish their RTT to it. No pair is then predicted to be slower than its path through a shared anchor.
"""

import numpy as np

from dmfpeer.core.columns import Rows
from dmfpeer.core.members.table import Members
from dmfpeer.core.records.layout import NEAREST
from dmfpeer.core.records.table import Records
from dmfpeer.model.vectors import Floats
from dmfpeer.tuning import Tuning

ANCHOR = 1  # its place among a record's reports


def choose_anchor(
    members: Members, records: Records, rows: Rows, rtt_ms: Floats, typical_ms: float, tuning: Tuning
) -> int | None:
    """The anchor's place among these measured members. Those with quick access come first, then low ids."""
    places = np.flatnonzero(rtt_ms < tuning.site_share * typical_ms)
    if not len(places):
        return None
    places = places[rtt_ms[places] < rtt_ms[places].min() + tuning.anchor_share * typical_ms]
    nearest_ms = records.traits[rows[places], NEAREST]
    _, octaves = np.frexp(nearest_ms)
    return int(places[np.lexsort((members.ids[rows[places]], octaves, nearest_ms == 0))[0]])
