"""Vectors for hosts without a daemon.

The peers that list a target probe it and publish the result with their records. Every peer solves the
target's vectors from those, so no peer owns a target, and it is gone once no member lists it.
"""

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import NEVER, Rows, thinned
from dmfpeer.core.context import Context
from dmfpeer.core.members.cards import SUSPECT, target_id
from dmfpeer.core.members.table import Members
from dmfpeer.core.records import positions
from dmfpeer.core.records.table import Records
from dmfpeer.model.outsider import place_outsider
from dmfpeer.model.position import Level, Position
from dmfpeer.model.quantile import quantile
from dmfpeer.model.vectors import Floats


class Targets:
    def __init__(self, context: Context, members: Members, records: Records) -> None:
        # By the target's row, then the prober's: the RTT, or None where probes fail.
        self.reports: dict[int, dict[int, float | None]] = {}
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records = members, records
        self._solve_due: dict[int, int] = {}

    def note_changed(self, prober: int) -> None:
        members, note = self._members, self._records.notes.get(prober)
        for reports in self.reports.values():
            reports.pop(prober, None)
        for name, (rtt_ms, _) in note.targets.items() if note else ():
            room = len(self.reports) < limits.MAX_CLUSTER_TARGETS and len(members) < limits.MAX_MEMBERS
            if room or target_id(name) in members.row_of:
                self.reports.setdefault(members.target(name), {})[prober] = rtt_ms

    def tick(self) -> None:
        if self.reports:
            row = min(self.reports, key=lambda row: self._solve_due.get(row, 0))
            if self._solve_due.get(row, 0) <= self._context.tick:
                self._solve_due[row] = self._context.tick + self._tuning.target_ticks // 2
                self._tag(row)
                self._solve(row)

    def _tag(self, row: int) -> None:
        """It has the tags of all its probers. Where they differ on a key, the least value wins."""
        members, wanted = self._members, self._members.ids.item(row)
        given = [self._records.notes[prober].target_tags for prober in self.reports[row]]
        tags = {
            tag
            for by_name in given
            for name, each in by_name.items()
            if target_id(name) == wanted
            for tag in each.items()
        }
        members.tag_target(row, dict(sorted(dict(sorted(tags, reverse=True)).items())[: limits.MAX_TAGS]))

    def _solve(self, row: int) -> None:
        members, records = self._members, self._records
        own = members.ids.item(row) in map(target_id, self._context.config.targets)
        if not self.reports[row] and not own:
            del self.reports[row], self._solve_due[row]
            members.forget(row)
            return
        trained = (members.state <= SUSPECT) & records.trained
        live = {p: rtt_ms for p, rtt_ms in self.reports[row].items() if members.state[p] <= SUSPECT}
        members.mark_target(row, down=bool(live) and not any(live.values()))
        probers = [p for p, rtt_ms in live.items() if rtt_ms and trained[p]][: limits.MAX_PROBERS]
        if len(probers) < self._tuning.fewest_probers:
            records.use_solved(row, records.vectors[row], 0, 0, NEVER)
            return
        rtt_ms = np.array([live[prober] for prober in probers])
        nearest = probers[rtt_ms.argmin()]
        position = self._position(np.array(probers), rtt_ms, nearest)
        if position.levels:  # from outside a site, its hosts look alike
            vectors, (typical_ms, _, _, width, _) = records.vectors[nearest], records.traits[nearest].tolist()
        else:
            others = records.vectors[thinned(np.flatnonzero(trained), limits.MAX_COMPARED, self._context.rng)]
            vectors, width = place_outsider(rtt_ms, records.vectors[probers], others, self._tuning)
            typical_ms = quantile(rtt_ms, 0.5)
        records.use_solved(row, vectors, typical_ms, width, quantile(records.published_at[probers], 0.5))
        records.use_positions(np.array([row]), positions.pack(position))

    def _position(self, probers: Rows, rtt_ms: Floats, nearest: int) -> Position:
        """The target is in those sites of its nearest prober that reach it."""
        records, levels = self._records, list[Level]()
        inner = np.zeros(len(probers), np.bool_)  # the probers that share a smaller site with it
        for depth, (reach_ms, height_ms, width) in enumerate(records.in_sites[nearest].tolist()):
            if not width or rtt_ms.min() > self._tuning.kept_gap * reach_ms:
                continue
            carried = records.sites[probers] == records.sites[nearest, depth]
            left_ms = rtt_ms - (records.height_ms[probers] * carried).sum(axis=1)
            if (here := carried.any(axis=1) & ~inner).any():
                height_ms = max(quantile(left_ms[here], 0.5), 0)
            inner |= here
            # It may be in an inner site that has no prober, and so be several times nearer to some hosts.
            width = positions.MAX_WIDTH / 2 if depth and not levels else width + self._tuning.site_spread
            levels.append(Level(records.sites.item(nearest, depth), reach_ms, height_ms, width))
        return Position(tuple(levels))
