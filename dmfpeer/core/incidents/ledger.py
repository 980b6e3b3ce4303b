"""The incidents that a peer knows of. Any order, loss or repetition of them ends in the same list.

Many peers may name one fault at about the same time. The incident that was opened first wins, and the others
are dropped. An incident is listed only once there has been time for that, so that it has one id everywhere.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import xor
from typing import Any

import numpy as np
from msgspec.structs import replace

from dmfpeer.core import limits
from dmfpeer.core.columns import Mask
from dmfpeer.core.context import Context
from dmfpeer.core.events import IncidentChanged, LedgerChanged
from dmfpeer.core.incidents.extents import Extents
from dmfpeer.core.incidents.incident import NORMAL, OPEN, PAST, Extent, Fault, Incident
from dmfpeer.core.incidents.listing import Listed
from dmfpeer.core.incidents.wording import listed, superseded
from dmfpeer.core.members.table import Members


@dataclass(eq=False)
class Entry:
    incident: Incident
    noticed: float | None = None  # None until it is listed
    # Who was in its groups while it lasted, since they may be gone by the time that someone asks.
    hosts: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


class Ledger:
    def __init__(self, context: Context, members: Members, extents: Extents) -> None:
        self.entries: dict[int, Entry] = {}  # by id
        self.lasting: list[Incident] = []  # those whose faults are still there, the oldest first
        self._context, self._tuning = context, context.config.tuning
        self._members, self._extents = members, extents
        self._unlisted: dict[Entry, None] = {}  # in the order of their arrival

    @cached_property
    def by_fingerprint(self) -> dict[int, Incident]:
        return {entry.incident.fingerprint: entry.incident for entry in self.entries.values()}

    @cached_property
    def checksum(self) -> int:
        return reduce(xor, self.by_fingerprint, 0)

    def listed(self) -> list[Listed]:
        shown = [entry for entry in self.entries.values() if entry.noticed is not None]
        return [_listed(entry) for entry in sorted(shown, key=lambda entry: -entry.incident.started)]

    def tick(self) -> None:
        context, tuning = self._context, self._tuning
        for entry in list(self._unlisted):
            if entry.incident.opened <= context.ago(tuning.spread_ticks(self._members.live)):
                del self._unlisted[entry]
                self._announce(entry, noticed=True)
        if context.tick % tuning.housekeeping_ticks == 0 and self.entries:
            for incident in self.lasting:
                self._gather_names(self.entries[incident.id])
                self._age(incident)
            if expired := [each.incident for each in self.entries.values() if self._expired(each.incident)]:
                self._drop(expired)

    def report(
        self, fault: Fault, hosts: Extent, others: Extent | None, within: bool, started: float
    ) -> None:
        """This peer's own finding. It opens an incident, or widens one that had found a part of the fault."""
        context = self._context
        if others and others.name < hosts.name:
            hosts, others = others, hosts
        number, stamp = context.rng.getrandbits(32), context.now + context.config.epoch_s
        found = Incident(number, stamp, fault, hosts, others, within, started, context.now)
        same = [each for each in self.lasting if each.ended is None and self._same_fault(found, each)]
        if same and self._pairs(found, found) * self._tuning.same_share > self._pairs(same[0], same[0]):
            self.revise(same[0], fault=fault, hosts=hosts, others=others, within=within)
        elif not same and not self._one_path_too_many(found):
            self.merge(found)

    def revise(self, incident: Incident, **changes: Any) -> None:
        self.merge(replace(incident, revision=min(incident.revision + 1, 2**32 - 1), **changes))

    def close(self, incident: Incident, phase: int) -> None:
        if incident.ended is None:
            self.merge(replace(incident, phase=phase, ended=self._context.now))
        else:
            self.merge(replace(incident, phase=PAST))

    def merge(self, incident: Incident, *, news: bool = True) -> bool:
        """False if it says nothing new."""
        entry = self.entries.get(incident.id)
        if (entry and incident.precedence <= entry.incident.precedence) or self._expired(incident):
            return False
        held = [each.incident for each in self.entries.values() if each is not entry]
        twins = [each for each in held if _overlap(incident, each) and self._same_fault(incident, each)]
        if any(twin.seniority < incident.seniority for twin in twins):
            if entry:
                self._drop([incident])
                self._context.emit(LedgerChanged(incident.id, news=False))
            return False
        old = entry.incident if entry else None
        entry = self.entries[incident.id] = entry or Entry(incident)
        # Each hop blurs the times a little, so those that were heard first are kept.
        entry.incident = replace(incident, started=entry.incident.started, opened=entry.incident.opened)
        moved = old is None or (old.hosts, old.others) != (incident.hosts, incident.others)
        if moved:
            entry.hosts, entry.others = [], []
            self._gather_names(entry)
        if old is None:
            self._unlisted[entry] = None
        elif entry.noticed is not None and (moved or (old.ended is None) != (incident.ended is None)):
            self._announce(entry, noticed=moved)
        if not twins and len(self.entries) > limits.MAX_INCIDENTS:
            twins = [min(incident, *held, key=lambda each: (each.phase <= NORMAL, each.seniority))]
        self._drop(twins)
        self._context.emit(LedgerChanged(incident.id, news))
        return incident.id in self.entries

    def resume(self, incident: Incident, noticed: float | None) -> None:
        """One that was saved. If it was listed then, it is not announced again."""
        if self.merge(incident, news=False) and noticed is not None:
            self._unlisted.pop(self.entries[incident.id], None)
            self.entries[incident.id].noticed = noticed

    def sides(self, incident: Incident) -> tuple[Mask, Mask]:
        """The affected pairs are those with one end on each."""
        hosts = self._extents.rows(incident.hosts)
        if incident.others:
            return hosts, self._extents.rows(incident.others)
        return hosts, ~hosts | incident.within

    def _same_fault(self, one: Incident, other: Incident) -> bool:
        """They lie on the same pairs; or one lies within the other, and is much like it."""
        a, b, tuning = one.fault, other.fault, self._tuning
        if a.family != b.family:
            return False
        if (one.hosts, one.others) == (other.hosts, other.others):
            return True
        shared, sizes = self._pairs(one, other), (self._pairs(one, one), self._pairs(other, other))
        if shared > tuning.same_share * max(sizes):
            return True
        apart_ticks = abs(one.started - other.started) / self._context.config.interval_s
        return (
            shared > tuning.same_share * min(sizes)
            and apart_ticks < tuning.onset_ticks(min(a.loss, b.loss))
            and math.isclose(a.delay_ms, b.delay_ms, rel_tol=2 * tuning.delay_spread)
            and math.isclose(a.loss, b.loss, rel_tol=tuning.same_share)
        )

    def _pairs(self, one: Incident, other: Incident) -> int:
        """How many ordered pairs both affect. Hosts fall into 16 classes by the sides that they are on."""
        classes = np.packbits([*self.sides(one), *self.sides(other)], axis=0, bitorder="little")[0]
        counts = np.bincount(classes[self._members.by_id[0]], minlength=16)
        a, b, c, d = (np.arange(16) >> bit & 1 for bit in range(4))
        both = (np.outer(a, b) | np.outer(b, a)) & (np.outer(c, d) | np.outer(d, c))
        return int(counts @ both @ counts - counts @ both.diagonal())

    def _one_path_too_many(self, found: Incident) -> bool:
        """A fault that fits no group would otherwise get an incident for each of its paths."""
        paths = sum(each.is_path for each in self.lasting)
        return found.is_path and paths >= self._tuning.most_path_incidents

    def _age(self, incident: Incident) -> None:
        ago, tuning, slow = self._context.ago, self._tuning, incident.fault.kind == "slow"
        if incident.phase == OPEN and incident.opened < ago(tuning.normal_ticks(slow)):
            self.close(incident, PAST if incident.fault.kind == "down" else NORMAL)
        elif slow and incident.ended and incident.ended < ago(tuning.catch_up_ticks(self._members.live)):
            self.close(incident, PAST)

    def _expired(self, incident: Incident) -> bool:
        return incident.phase > NORMAL and (incident.ended or 0) < self._context.now - limits.MAX_HISTORY_S

    def _gather_names(self, entry: Entry) -> None:
        def names(known: list[str], extent: Extent) -> list[str]:
            now = (
                self._members.cards[row].name for row in np.flatnonzero(self._extents.rows(extent)).tolist()
            )
            return sorted({*known, *extent.hosts, *now}, key=str.lower)[: limits.MAX_MEMBERS]

        entry.hosts = names(entry.hosts, entry.incident.hosts)
        entry.others = names(entry.others, entry.incident.others) if entry.incident.others else []

    def _announce(self, entry: Entry, *, noticed: bool) -> None:
        """History that a newcomer learns is listed in silence."""
        first, incident = entry.noticed is None, entry.incident
        entry.noticed = self._context.now if noticed else entry.noticed
        if not first or incident.ended is None or incident.ended > self._context.ago(self._tuning.hold_ticks):
            self._context.emit(IncidentChanged(_listed(entry)))

    def _drop(self, incidents: list[Incident]) -> None:
        for incident in incidents:
            self._unlisted.pop(entry := self.entries.pop(incident.id), None)
            if entry.noticed is not None and entry.incident.ended is None:
                self._context.emit(IncidentChanged(superseded(_listed(entry), self._context.now)))
        lasting = (entry.incident for entry in self.entries.values() if entry.incident.phase <= NORMAL)
        self.lasting = sorted(lasting, key=lambda each: each.seniority)[: limits.MAX_LASTING_INCIDENTS]
        for name in ("by_fingerprint", "checksum"):
            self.__dict__.pop(name, None)


def _overlap(one: Incident, other: Incident) -> bool:
    """In time."""
    return (one.ended is None or one.ended > other.opened) and (
        other.ended is None or other.ended > one.opened
    )


def _listed(entry: Entry) -> Listed:
    return listed(entry.incident, entry.noticed or 0.0, entry.hosts, entry.others)
