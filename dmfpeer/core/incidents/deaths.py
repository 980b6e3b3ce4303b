"""Incidents for members that die. Those that die at about the same time share one.

Every peer sees a death, so they take turns: the first in order of id acts soon, and the others later.
"""

import math

import numpy as np

from dmfpeer.core.columns import SELF
from dmfpeer.core.incidents.incident import REPAIRED, Fault, Incident
from dmfpeer.core.incidents.tools import Tools
from dmfpeer.core.members.cards import ALIVE, DEAD, LEFT, SUSPECT, member_id
from dmfpeer.core.records.ends import Many


class Deaths:
    def __init__(self, tools: Tools) -> None:
        self._tools, self._context, self._members = tools, tools.context, tools.members
        self._tuning, self._ledger, self._effects = tools.context.config.tuning, tools.ledger, tools.effects
        self._doubted_at: dict[int, float] = {}  # by row: when a suspect or dead member was last alive
        self._unreported: dict[int, int] = {}  # by row: the tick since which a dead one has had no incident
        self._back: dict[int, int] = {}  # by incident: the tick since which its hosts are back
        self._quiet_until = 0  # the tick

    def card_changed(self, row: int) -> None:
        if row != SELF and self._members.state.item(row) in (SUSPECT, DEAD):
            self._doubted_at.setdefault(row, self._context.now)
        else:
            self._doubted_at.pop(row, None)

    def tick(self) -> None:
        downs = [incident for incident in self._ledger.lasting if incident.fault.kind == "down"]
        tick = self._context.tick
        if self._tools.suspicion.cut_off:  # and for a while afterward, its dead are merely not yet back
            self._quiet_until = tick + self._tuning.hold_ticks
        if not (self._doubted_at or downs) or tick < self._quiet_until:
            self._unreported, self._back = {}, {}
            return
        due = tick - self._turn_ticks()
        self._unreported = {row: self._unreported.get(row, tick) for row in self._unexplained()}
        self._back = {each.id: self._back.get(each.id, tick) for each in downs if self._is_over(each)}
        for incident in downs:
            if self._back.get(incident.id, tick) <= due:
                self._ledger.close(incident, REPAIRED)
        if min(self._unreported.values(), default=tick) <= due:
            self._report(downs)

    def _unexplained(self) -> list[int]:
        """The dead that no incident accounts for. Those across a cut get some time after its repair."""
        rows = np.flatnonzero(self._members.state == DEAD)
        for incident, hit in self._effects.on(SELF, rows, Many) if len(rows) else ():
            rows = np.where(hit & (incident.fault.family == "cut"), SELF, rows)
        recently = self._context.ago(self._tuning.hold_ticks)
        for entry in self._ledger.entries.values() if rows.any() else ():
            if entry.incident.fault.kind == "cut" and (entry.incident.ended or -math.inf) > recently:
                one, other = self._ledger.sides(entry.incident)
                rows = np.where(one[SELF] & other[rows] | other[SELF] & one[rows], SELF, rows)
        dead: list[int] = rows[rows != SELF].tolist()
        return dead

    def _is_over(self, incident: Incident) -> bool:
        """Nearly all are back. Any that are not then get an incident of their own."""
        members, hosts = self._members, incident.hosts.hosts
        rows = filter(lambda row: row is not None, (members.row_of.get(member_id(name)) for name in hosts))
        back = sum(members.state[row] in (ALIVE, LEFT) for row in rows)
        return back > self._tuning.same_share * len(hosts)

    def _turn_ticks(self) -> float:
        members = self._members
        earlier = np.count_nonzero((members.state == ALIVE) & (members.ids < members.ids[SELF]))
        return self._tuning.spread_ticks(members.live) * (1 + math.log2(1 + earlier))

    def _report(self, downs: list[Incident]) -> None:
        """The more have died, the longer the news of them takes, and the wider the window that they share."""
        interval_s, tuning = self._context.config.interval_s, self._tuning
        started = min(self._doubted_at[row] for row in self._unreported)

        def window_s(hosts: int) -> float:
            return interval_s * min(tuning.onset_ticks(0) / 2 + hosts, tuning.guided_ticks)

        last = started + window_s(len(self._unreported))
        names = [self._members.cards[row].name for row in self._unreported if self._doubted_at[row] <= last]
        self._unreported.clear()
        for incident in downs:
            if abs(started - incident.started) <= window_s(len(incident.hosts.hosts)):
                hosts = self._tools.extents.of_hosts([*incident.hosts.hosts, *names])
                if hosts != incident.hosts:
                    self._ledger.revise(incident, hosts=hosts)
                return
        self._ledger.report(Fault("down"), self._tools.extents.of_hosts(names), None, True, started)
