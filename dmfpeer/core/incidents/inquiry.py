"""A peer's open cases: those of its own surprises, and those that other peers' letters ask for."""

from collections import deque

from dmfpeer.core import limits
from dmfpeer.core.events import Missed
from dmfpeer.core.incidents.case import Case, End, Finding
from dmfpeer.core.incidents.findings import Findings
from dmfpeer.core.incidents.incident import Fault, Sighting
from dmfpeer.core.incidents.tools import Tools
from dmfpeer.core.members.cards import member_id


class Inquiry:
    def __init__(self, tools: Tools) -> None:
        self._tools, self._context, self._members = tools, tools.context, tools.members
        self._findings = Findings(tools)
        self._cases: list[Case] = []
        self._letters: deque[tuple[Sighting, float]] = deque(maxlen=limits.MAX_LETTERS)  # with their onsets
        self._rest_until: dict[str, int] = {}  # by family: the tick
        self._unexplained = 0  # cases in a row

    def surprised(self, row: int, fault: Fault) -> None:
        family = fault.family
        resting = self._context.tick < self._rest_until.get(family, 0)
        if resting or self._explained(row, fault) or self._findings.about(row, family, "cut"):
            return
        busy = [case for case in self._cases if case.fault.family in (family, "cut")]
        # Beside a case of loss, which may be long, another gets just the probes that would show a cut.
        has_room = all(case.fault.family == "loss" and case.anchor != row for case in busy)
        if has_room and len(self._cases) < limits.MAX_CASES:
            self._cases.append(Case(self._tools, row, fault, self._context.now, brief=bool(busy)))

    def read(self, letter: Sighting) -> None:
        members = self._members
        if members.is_self(letter.to):
            self._letters.append((letter, self._context.now - letter.age_s))
            if letter.fault.kind == "cut":
                self._context.emit(Missed())
        elif (row := members.row_of.get(member_id(letter.to))) and members.callable[row]:
            self._tools.post.send(row, letter)

    def forget(self, row: int) -> None:
        self._cases = [case for case in self._cases if case.anchor != row]
        self._findings.forget(row)

    def probes(self, room: int) -> list[tuple[Case, int]]:
        """Advance every case. The quick ones go first, and then those that another peer waits for."""
        self._findings.tick()
        for letter, since in list(self._letters):
            if self._take_up(letter, since):
                self._letters.remove((letter, since))
        orders: list[tuple[Case, int]] = []
        for case in sorted(self._cases, key=lambda each: (each.lengthy, not each.asked)):
            was_cut, was_widened = case.fault.kind == "cut", case.widened
            step = End.CHANCE if case.moot else case.advance(room - len(orders))
            if case.fault.kind == "cut" and not was_cut:
                self._tools.post.send(case.anchor)  # it is a cut only if an exchange fails too
            elif case.fault.family == "loss" and case.widened and not was_widened and not case.asked:
                self._findings.forewarn(case)
            if isinstance(step, list):
                orders += [(case, row) for row in step]
            else:
                self._conclude(case, step)
        return orders

    def _explained(self, row: int, fault: Fault) -> bool:
        """Delays add up, so a further one on a slow path is news."""
        return bool(self._tools.effects.own(row, "cut", "cut" if fault.kind == "slow" else fault.family))

    def _take_up(self, letter: Sighting, since: float) -> bool:
        """False if it must wait for a case of its family, which is mostly about the same fault."""
        row, family = self._members.row_of.get(member_id(letter.sender)), letter.fault.family
        if not row or not self._members.callable[row] or self._explained(row, letter.fault):
            return True
        # A loss takes long to look into, so what this peer has found already serves if it fits.
        for finding in self._findings.about(row, family) if family == "loss" else ():
            if not letter.final:
                return True
            if finding.group.extent or letter.extent:
                self._findings.report(row, letter, finding, since)
                return True
        same = [case for case in self._cases if case.fault.family == family]
        if any(case.asked or (family == "loss" and case.widened) for case in same):
            return not letter.final
        if family == "loss":
            self._cases = [case for case in self._cases if case not in same]
        self._cases.append(Case(self._tools, row, letter.fault, since, letter))
        return True

    def _conclude(self, case: Case, outcome: Finding | End) -> None:
        paths, cut = self._tools.paths, case.fault.kind == "cut"
        if cut and not case.asked and paths[case.anchor].calling and not paths.failing[case.anchor]:
            return  # until that exchange has ended
        self._cases.remove(case)
        if outcome is End.UNEXPLAINED:
            self._unexplained += 1
            rest = self._context.config.tuning.rest_ticks(self._unexplained)
            self._rest_until["loss" if cut else case.fault.family] = self._context.tick + rest
        elif isinstance(outcome, Finding):
            self._unexplained = 0
            if case.asked and case.asked.final:
                self._findings.report(case.anchor, case.asked, outcome, case.since)
            elif not cut or paths.failing[case.anchor]:
                self._findings.send(case, outcome)
