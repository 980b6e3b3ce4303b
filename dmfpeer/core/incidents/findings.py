"""From one end's finding to an incident, by way of the other end.

One end finds how far a fault reaches around the other, and writes to it. That one confirms the fault for
itself, finds how far it reaches around the first, and opens the incident between the two groups. Across a
cut, third peers carry the letter. If nothing more is heard of the far group, it is cut off from everyone.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from dmfpeer.core.columns import SELF
from dmfpeer.core.incidents.case import Case, Finding
from dmfpeer.core.incidents.extents import Suspect
from dmfpeer.core.incidents.incident import Sighting
from dmfpeer.core.incidents.tools import Tools
from dmfpeer.core.members.cards import ALIVE, LEFT


class _Sent(NamedTuple):
    case: Case
    finding: Finding
    tick: int


class Findings:
    def __init__(self, tools: Tools) -> None:
        self._tools, self._context, self._members = tools, tools.context, tools.members
        self._tuning = tools.context.config.tuning
        self._sent: list[_Sent] = []  # those that may still become incidents

    def tick(self) -> None:
        for sent in list(self._sent):
            waited = self._context.tick - sent.tick
            if sent.case.moot or waited >= self._tuning.onset_ticks(sent.finding.fault.loss) / 2:
                self._sent.remove(sent)
            elif waited > self._tuning.spread_ticks(self._members.live) + self._tuning.checks:
                self._report_if_vanished(sent.case, sent.finding)

    def forget(self, row: int) -> None:
        self._sent = [sent for sent in self._sent if sent.case.anchor != row]

    def about(self, row: int, *families: str) -> list[Finding]:
        """Those that hold this peer's path to a host for bad."""
        findings = (sent.finding for sent in self._sent if sent.finding.fault.family in families)
        return [finding for finding in findings if finding.group.members[row : row + 1].any()]

    def forewarn(self, case: Case) -> None:
        cards, age_s = self._members.cards, self._context.now - case.since
        letter = Sighting(cards[SELF].name, cards[case.anchor].name, case.fault, age_s, None, final=False)
        self._tools.post.send(case.anchor, letter)

    def send(self, case: Case, finding: Finding) -> None:
        (fault, group, witness), cards = finding, self._members.cards
        to, age_s = case.anchor if fault.kind == "cut" else witness, self._context.now - case.since
        letter = Sighting(cards[SELF].name, cards[to].name, fault, age_s, group.extent, group.spared)
        for row in self._couriers(group) if fault.kind == "cut" else [to]:
            self._tools.post.send(row, letter)
        self._sent.append(_Sent(case, finding, self._context.tick))

    def report(self, sender: int, theirs: Sighting, own: Finding, since: float) -> None:
        """An end that finds all of its paths bad is itself within the fault, and names no side."""
        groups = [extent for extent in (own.group.extent, theirs.extent) if extent]
        spared = theirs.spared or own.group.spared
        groups = groups or [spared or self._tools.extents.shared_site(sender)]
        fault = replace(
            own.fault if theirs.extent else theirs.fault,  # that end has short paths to read a delay from
            loss=2
            * own.fault.loss
            * theirs.fault.loss
            / (own.fault.loss + theirs.fault.loss or 1),  # as if their probes were pooled
            spread_ms=own.fault.spread_ms + theirs.fault.spread_ms,
        )
        self._tools.ledger.report(fault, groups[0], groups[1] if groups[1:] else None, not spared, since)

    def _couriers(self, cut_off: Suspect) -> list[int]:
        """Members outside this peer's own sites are the likeliest to be outside the fault too."""
        able = self._members.callable & (self._members.state == ALIVE) & ~self._tools.paths.failing
        able[np.flatnonzero(cut_off.members)] = False
        outside = able & ~self._tools.records.in_own_sites()
        rows = np.flatnonzero(outside if outside.any() else able).tolist()
        return self._context.rng.sample(rows, min(self._tuning.checks, len(rows)))

    def _report_if_vanished(self, case: Case, finding: Finding) -> None:
        """Others doubt the anchor too, and no record has come from its group, by any way."""
        tools, (fault, group, _) = self._tools, finding
        extent = group.extent or group.spared
        doubted = ALIVE < self._members.state[case.anchor] < LEFT and tools.paths.failing[case.anchor]
        if fault.kind != "cut" or not extent or not doubted or tools.suspicion.isolated:
            return
        lately = tools.suspicion.lately_doubted()
        if extent.is_host and sum(not tools.effects.own(row, "cut") for row in lately) > 1:
            return  # hosts that die together share an incident, which `Deaths` opens
        if tools.records.published_at[np.flatnonzero(group.members)].max() <= case.since:
            fault = replace(fault, kind="down" if extent.is_host else "cut")
            tools.ledger.report(fault, extent, None, not group.spared, case.since)
