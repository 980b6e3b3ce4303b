"""Probing each of the sites beside this peer's own.

Nothing outside a rack tells who is in it. But one probe settles a whole sibling site: either it is this
peer's own under another label, or its RTT is now known. So the search costs a probe a rack, not one a host.
"""

import numpy as np

from dmfpeer.core.columns import NEVER, SELF, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.layout import TYPICAL
from dmfpeer.core.records.table import Records
from dmfpeer.model.vectors import Floats, unbounded_rtt

_DRAWN_AT_ONCE = 6


class SiblingSearch:
    def __init__(self, context: Context, members: Members, records: Records, paths: Paths) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records, self._paths = members, records, paths
        self._drawn: list[int] = []
        self._due = 0  # the tick of the next draw
        self._paid_at = 0  # and that by which the tries so far have been earned back

    def choose(self) -> int | None:
        tick, tuning = self._context.tick, self._tuning
        if not self._drawn and tick >= self._due:
            self._drawn = self._draw()
            credit = tuning.sibling_tries * self._context.config.neighbors * tuning.sibling_retry_ticks
            self._paid_at = max(self._paid_at, tick) + len(self._drawn) * tuning.sibling_retry_ticks
            rest = min(tick // 8, tuning.housekeeping_ticks * 2) + 1
            self._due = max(self._paid_at - credit, tick + rest * (not self._drawn))
        while self._drawn:
            row = self._drawn.pop()
            if self._members.callable[row] and self._paths.probed_at[row] == NEVER:
                return row
        return None

    def _draw(self) -> list[int]:
        records, paths = self._records, self._paths
        rows = np.flatnonzero(self._members.callable & ~paths.cut & (records.version > 0))
        if not len(rows) or not records.version[SELF]:
            return []
        level, theirs = records.levels(rows)
        # A host that is in no inner site counts as one by itself.
        labels = np.where(theirs > 0, records.sites[rows, theirs - 1], -1 - rows)
        labels, first, sibling, sizes = np.unique(labels, True, True, True)
        probed = paths.probed_at[rows] > NEVER
        probes = np.bincount(sibling[probed], minlength=len(labels))
        chances = self._needs(rows[first], level[first], probes, sizes)
        chances = (chances / sizes)[sibling] * ~probed
        if not chances.any():
            return []
        drawn = self._context.rng.choices(range(len(rows)), chances.tolist(), k=_DRAWN_AT_ONCE)
        return list({sibling.item(place): rows.item(place) for place in drawn}.values())

    def _needs(self, rows: Rows, level: Rows, probes: Rows, sizes: Rows) -> Floats:
        """How much each sibling needs a probe, given one host of each. Every level gets an equal share."""
        records, tuning = self._records, self._tuning
        across = level == np.count_nonzero(records.sites[SELF])
        typical_ms = records.traits.item(SELF, TYPICAL)
        # What lies across the world is left to the vectors, unless the world is itself as small as a site.
        wanted = ~across | (typical_ms < tuning.largest_site_ms(typical_ms))
        if self._context.tick > tuning.guided_ticks:
            # But they fit near, tight sites worst. The first neighbors may have missed some of those.
            sites = np.flatnonzero(across & (sizes >= tuning.fewest_site_hosts))
            rtt_ms = unbounded_rtt(records.own_roots(rows[sites]))
            tight = records.reach_ms[rows[sites], 0] < tuning.site_share * rtt_ms
            nearest = rtt_ms.argsort()[: tuning.nearest_sites]
            wanted[sites[nearest]] |= tight[nearest]
        # Where hardly any host has found an inner site, there is none to look for.
        grouped = np.bincount(level, sizes * (sizes > 1)) >= tuning.grouped_share * np.bincount(level, sizes)
        few = np.bincount(level, probes) < max(tuning.level_pairs, self._context.config.neighbors / 4)
        wanted &= (grouped | few)[level] | (sizes > 1)
        enough = np.maximum(tuning.level_pairs / np.bincount(level)[level], 2)
        needs = (wanted & (probes < np.minimum(enough, sizes))) / (1 + probes) ** 3
        shared: Floats = needs / (np.bincount(level, needs)[level] + 1)
        return shared
