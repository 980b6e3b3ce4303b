"""Finding this peer's sites and its position in them, before each update of the vectors."""

import numpy as np

from dmfpeer.core.columns import SELF, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import OUTGOING, Paths
from dmfpeer.core.records import positions
from dmfpeer.core.records.layout import NEAREST
from dmfpeer.core.records.table import Records
from dmfpeer.model.position import Level, Pairs, Position, improve_position, position_change
from dmfpeer.model.sites import Site, Surroundings, find_sites
from dmfpeer.model.vectors import Floats, unbounded_rtt


class Locator:
    def __init__(self, context: Context, members: Members, records: Records, paths: Paths) -> None:
        self.position = Position()
        self._context, self._tuning = context, context.config.tuning
        self._due = 0  # the tick
        self._members, self._records, self._paths = members, records, paths

    def resume(self) -> None:
        records = self._records
        columns = records.sites, records.reach_ms, records.height_ms, records.site_width
        levels = map(Level, *(column[SELF].tolist() for column in columns))
        self.position, self._due = Position(tuple(level for level in levels if level.label)), 0

    def locate(self, rows: Rows, typical_ms: float, eager: bool) -> None:
        """`rows` are the members that this peer has measured."""
        records, tuning = self._records, self._tuning
        rows = rows[self._paths.rtt_ms[rows, OUTGOING] > 0]
        if not len(rows) or self._context.tick < self._due:
            return
        rtt_ms = self._paths.rtt_ms[rows, OUTGOING].astype(np.float64)
        around = Surroundings(
            rtt_ms=rtt_ms,
            nearest_ms=records.traits[rows, NEAREST].astype(np.float64),
            ids=self._members.ids[rows],
            labels=records.sites.take(rows, axis=0),
            reach_ms=records.reach_ms.take(rows, axis=0),
        )
        held = [Site(level.label, level.reach_ms) for level in self.position.levels]
        sites = find_sites(held, around, tuning.largest_site_ms(typical_ms), self._size, tuning)
        if [site.label for site in sites] != [site.label for site in held]:
            self._use(Position(tuple(Level(*site, 0, 0) for site in sites)))
        fitted = ~self._paths.held_out[rows]
        pairs = self._pairs(rows[fitted], rtt_ms[fitted])
        old, self.position = self.position, improve_position(self.position, sites, pairs, tuning)
        moving = eager and position_change(old, self.position) > tuning.position_share
        updates = 1 if moving else tuning.settled_locates
        self._due = self._context.tick + updates * tuning.update_ticks(self._members.live, eager)
        self._use(self.position)

    def _use(self, position: Position) -> None:
        self._records.use_positions(np.array([SELF]), positions.pack(position))

    def _size(self, label: int) -> int:
        return int(np.count_nonzero(self._records.sites == label))

    def _pairs(self, rows: Rows, rtt_ms: Floats) -> Pairs:
        records = self._records
        own, theirs = records.levels(rows)
        return Pairs(
            rtt_ms=rtt_ms,
            world_ms=unbounded_rtt(records.own_roots(rows)),
            level=own,
            their_level=theirs,
            labels=records.sites.take(rows, axis=0),
            heights_ms=records.height_ms[rows].astype(np.float64),
            all_pairs=np.diff([1, *map(self._size, filter(None, records.sites[SELF].tolist()))]).tolist(),
            members=self._members.live,
        )
