"""From a surprising probe to an incident, by way of both ends of the path.

One end finds how far the fault reaches around the other, and writes to it. That one confirms the fault for
itself, finds how far it reaches around the first, and opens the incident between the two groups. Across a
cut, third peers carry the letter. If nothing more is heard of the far group, it is cut off from everyone.
"""

from collections import deque
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF, Mask
from dmfpeer.core.events import Missed
from dmfpeer.core.incidents.case import Case, End, Finding, Tools
from dmfpeer.core.incidents.effects import Effects
from dmfpeer.core.incidents.extents import Suspect
from dmfpeer.core.incidents.incident import Fault, Sighting
from dmfpeer.core.incidents.ledger import Ledger
from dmfpeer.core.incidents.post import Post
from dmfpeer.core.members.cards import ALIVE, DEAD, LEFT, member_id
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.table import Records


class _Sent(NamedTuple):
    """A finding whose letter is out."""

    case: Case
    finding: Finding
    tick: int


class Inquiry:
    def __init__(
        self, tools: Tools, records: Records, paths: Paths, ledger: Ledger, effects: Effects, post: Post
    ) -> None:
        self.cases: list[Case] = []
        self._tools, self._context, self._members = tools, tools.context, tools.members
        self._tuning = tools.context.config.tuning
        self._records, self._paths, self._ledger, self._effects, self._post = (
            records,
            paths,
            ledger,
            effects,
            post,
        )
        self._known: dict[Case, list[int]] = {}  # the incidents that lay on each anchor when its case began
        self._letters: deque[tuple[Sighting, float]] = deque(maxlen=limits.MAX_LETTERS)  # with their onsets
        self._sent: list[_Sent] = []
        self._rest_until: dict[str, int] = {}  # by family: the tick
        self._unexplained = 0  # cases in a row

    def surprised(self, row: int, fault: Fault) -> None:
        family = fault.family
        waiting = any(
            sent.finding.group.members[row : row + 1].any()
            for sent in self._sent
            if sent.case.fault.family in (family, "cut")
        )
        resting = self._context.tick < self._rest_until.get(family, 0)
        if (
            waiting
            or resting
            or self._effects.own("cut", row)
            or (family != "slow" and self._effects.own(family, row))
        ):
            return
        busy = [case for case in self.cases if case.fault.family in (family, "cut")]
        if len(self.cases) < limits.MAX_CASES and not any(case.anchor == row for case in busy):
            if not busy:
                self._open(row, fault, self._context.now)
            elif all(case.fault.family == "loss" for case in busy):
                self._open(row, fault, self._context.now).patience = 0  # enough to tell whether it is a cut

    def read(self, letter: Sighting) -> None:
        members = self._members
        if members.is_self(letter.to):
            self._letters.append((letter, self._context.now - letter.age_s))
            if letter.fault.kind == "cut":
                self._context.emit(Missed())
        elif (row := members.row_of.get(member_id(letter.to))) and members.callable[row]:
            self._post.send(row, letter)

    def forget(self, row: int) -> None:
        for case in [case for case in self.cases if case.anchor == row]:
            self._close(case)
        self._sent = [sent for sent in self._sent if sent.case.anchor != row]

    def probes(self, room: int) -> list[tuple[Case, int]]:
        """Advance every case. The quick ones go first, and then those that another peer waits for."""
        if self._letters:
            self._take_up_letters()
        self._sent = [sent for sent in self._sent if self._waits(sent)]
        orders: list[tuple[Case, int]] = []
        for case in sorted(self.cases, key=lambda c: (c.fault.family == "loss" and c.patience, not c.asked)):
            was, was_widened = case.fault.family, case.widened
            step = case.advance(room - len(orders)) if self._stands(case) else End.CHANCE
            if case.fault.family == "cut" and was != "cut":
                self._post.send(case.anchor)  # it is a cut only if an exchange fails too
            elif case.fault.family == "loss" and case.widened and not was_widened and not case.asked:
                self._post.send(case.anchor, self._sighting(case, case.anchor, case.fault, None, final=False))
            if isinstance(step, list):
                orders += [(case, row) for row in step]
            elif (
                case.fault.kind != "cut"
                or case.asked
                or not self._paths[case.anchor].calling
                or self._paths.failing[case.anchor]
            ):
                self._conclude(case, step)
        return orders

    def _open(self, row: int, fault: Fault, since: float, asked: Sighting | None = None) -> Case:
        case = Case(self._tools, row, fault, since, asked)
        self.cases.append(case)
        self._known[case] = self._explanations(row, fault)
        return case

    def _close(self, case: Case) -> None:
        self.cases.remove(case)
        del self._known[case]

    def _explanations(self, row: int, fault: Fault) -> list[int]:
        return self._effects.own("cut", row) + self._effects.own(fault.family, row)

    def _stands(self, case: Case) -> bool:
        """It is moot once an incident explains its path, or its anchor has left or died."""
        state = self._members.state[case.anchor]
        gone = state >= (LEFT if case.fault.kind == "cut" else DEAD)
        return not gone and self._known[case] == self._explanations(case.anchor, case.fault)

    def _take_up_letters(self) -> None:
        """One case of each family at a time. The letters that wait are mostly about the same fault."""
        for letter, since in list(self._letters):
            family, row = letter.fault.family, self._members.row_of.get(member_id(letter.sender))
            same = [case for case in self.cases if case.fault.family == family]
            if (
                row
                and self._members.callable[row]
                and (family == "slow" or not self._explanations(row, letter.fault))
            ):
                # A loss takes long to look into, so what this peer has found already serves if it fits.
                known = self._finding_for(row, letter) if family == "loss" else None
                if known and letter.final:
                    self._report(row, since, letter, known)
                elif any(case.asked or (family == "loss" and case.widened) for case in same):
                    if letter.final:
                        continue
                elif not known:
                    for own in same if family == "loss" else ():
                        self._close(own)
                    self._open(row, letter.fault, since, letter)
            self._letters.remove((letter, since))

    def _finding_for(self, row: int, letter: Sighting) -> Finding | None:
        findings = (sent.finding for sent in self._sent if sent.finding.fault.family == letter.fault.family)
        fitting = (each for each in findings if each.group.members[row : row + 1].any())
        return next(
            (each for each in fitting if each.group.extent or letter.extent or not letter.final), None
        )

    def _conclude(self, case: Case, outcome: Finding | End) -> None:
        self._close(case)
        tick, family = self._context.tick, case.fault.family
        if outcome is End.UNEXPLAINED:
            self._unexplained += 1
            rest = self._tuning.rest_ticks(self._unexplained)
            self._rest_until["loss" if family == "cut" else family] = tick + rest
        elif isinstance(outcome, Finding):
            self._unexplained = 0
            if case.asked and case.asked.final:
                self._report(case.anchor, case.since, case.asked, outcome)
            elif family != "cut" or self._paths.failing[case.anchor]:
                self._write(case, outcome)
                self._sent.append(_Sent(case, outcome, tick))

    def _sighting(
        self, case: Case, to: int, fault: Fault, group: Suspect | None, final: bool = True
    ) -> Sighting:
        cards, age_s = self._members.cards, self._context.now - case.since
        extent, spared = (group.extent, group.spared) if group else (None, None)
        return Sighting(cards[SELF].name, cards[to].name, fault, age_s, extent, spared, final)

    def _write(self, case: Case, finding: Finding) -> None:
        to, group = case.anchor if case.fault.kind == "cut" else finding.witness, finding.group
        letter = self._sighting(case, to, finding.fault, group)
        for row in self._couriers(group.members) if case.fault.kind == "cut" else [to]:
            self._post.send(row, letter)

    def _couriers(self, cut_off: Mask) -> list[int]:
        """Members outside this peer's own sites are the likeliest to be outside the fault too."""
        able = (self._members.callable & (self._members.state == ALIVE) & ~self._paths.failing)[
            : len(cut_off)
        ]
        able &= ~cut_off
        outside = able & ~self._records.in_own_sites()[: len(cut_off)]
        rows = np.flatnonzero(outside if outside.any() else able).tolist()
        return self._context.rng.sample(rows, min(self._tuning.checks, len(rows)))

    def _report(self, row: int, since: float, theirs: Sighting, own: Finding) -> None:
        loss = float(harmonic_mean([own.fault.loss, theirs.fault.loss]))  # as if their probes were pooled
        groups = [extent for extent in (own.group.extent, theirs.extent) if extent]
        spared = theirs.spared or own.group.spared
        groups = groups or [spared or self._tools.extents.shared_site(row)]
        # The end that sees all of its paths slower has some short ones to read the delay from.
        spread_ms = own.fault.spread_ms + theirs.fault.spread_ms
        fault = replace(own.fault if theirs.extent else theirs.fault, loss=loss, spread_ms=spread_ms)
        others = groups[1] if len(groups) > 1 else None
        self._ledger.report(fault, groups[0], others, not spared, since)

    def _waits(self, sent: _Sent) -> bool:
        """Whether an incident may still come of the letter."""
        case, (fault, group, _), tick = sent
        waited, spread = self._context.tick - tick, self._tuning.spread_ticks(self._members.live)
        if (
            fault.kind == "cut"
            and waited > spread + self._tuning.checks
            and (extent := group.extent or group.spared)
        ):
            heard_at = self._records.published_at[: len(group.members)][group.members].max()
            state = self._members.state[case.anchor]
            if self._explanations(case.anchor, fault) or heard_at > case.since or state == LEFT:
                return False
            if state != ALIVE and self._paths.failing[case.anchor] and not self._tools.suspicion.isolated:
                fault = replace(fault, kind="down" if extent.is_host else "cut")
                self._ledger.report(fault, extent, None, not group.spared, case.since)
                return False
        return waited < self._tuning.onset_ticks(fault.loss) / 2
