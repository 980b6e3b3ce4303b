"""Hosts without a daemon.

The peers that list a target probe it and publish the result with their records. Every peer solves the
target's vectors from those, so no peer owns a target, and it is gone once no live member lists it.
"""

import numpy as np

from dmfpeer.core import limits, records
from dmfpeer.core.cards import SUSPECT, Card, target_id
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import NEVER, SELF
from dmfpeer.core.membership import Membership
from dmfpeer.core.samples import OUTGOING, Samples, Taken
from dmfpeer.core.wire import Note
from dmfpeer.model.outsider import place_outsider
from dmfpeer.model.quantile import quantile

# Each target is probed this often, but targets get at most every other probe.
PROBE_EVERY_TICKS = 20
# Unanswered probes in a row that make a target unreachable from this peer.
FAILED_PROBES = 5
SOLVE_EVERY_TICKS = 10
# Fewer probers than this leave a target's RTTs to other members unknown.
MIN_PROBERS = 3
# These bound the time of one solution.
MAX_PROBERS, MAX_PRIOR_MEMBERS = 64, 1024
CHANGE_SHARE = 0.05

Report = tuple[float | None, float]  # the RTT, or None where probes fail, and its age when published


class Targets:
    def __init__(self, config: PeerConfig, membership: Membership, samples: Samples) -> None:
        self._directory = directory = membership.directory
        self._samples = samples
        # Target's row -> prober's row -> its report.
        self.reports: dict[int, dict[int, Report]] = {}
        self.own = {self._row(name): 0 for name in config.targets}  # row -> probes unanswered in a row
        self._probe_due = dict.fromkeys(self.own, 0)
        self._solve_due: dict[int, int] = {}
        self._ticks = 0
        directory.on_drop.append(lambda row: self.take_note(row, None))

    def choose(self) -> int | None:
        """The target to probe this tick, if any."""
        if not self.own or self._ticks % 2:
            return None
        row = min(self._probe_due, key=self._probe_due.__getitem__)
        if self._probe_due[row] > self._ticks:
            return None
        self._probe_due[row] = self._ticks + PROBE_EVERY_TICKS
        return row

    def probed(self, row: int, rtt_ms: float | None, now: float) -> None:
        self.own[row] = self.own[row] + 1 if rtt_ms is None else 0
        if 0 < self.own[row] < FAILED_PROBES or (
            rtt_ms and self._samples.add(row, OUTGOING, rtt_ms, now) is Taken.DOUBTED
        ):
            self._probe_due[row] = self._ticks

    def own_reports(self, now: float) -> dict[str, Report]:
        directory = self._directory
        reports: dict[str, Report] = {}
        for row, timeouts in self.own.items():
            if timeouts >= FAILED_PROBES:
                reports[directory.cards[row].name] = (None, 0.0)
            elif row in self._samples.filters:
                age_s = min(now - directory.measured_at.item(row), records.MAX_AGE_S)
                reports[directory.cards[row].name] = (self._samples.filters[row].rtt_ms, age_s)
        return reports

    @staticmethod
    def changed(old: Note | None, new: Note | None) -> bool:
        """Whether the results for targets differ enough to publish."""
        before, after = old.targets if old else {}, new.targets if new else {}
        pairs = ((before[name][0] or 0, rtt_ms or 0) for name, (rtt_ms, _) in after.items())
        return before.keys() != after.keys() or any(abs(a - b) > CHANGE_SHARE * a + 0.05 for a, b in pairs)

    def take_note(self, prober: int, note: Note | None) -> None:
        """Replace a member's note."""
        directory = self._directory
        old = directory.notes.pop(prober, None)
        for name in old.targets if old else ():
            self.reports.get(directory.row_of.get(target_id(name), SELF), {}).pop(prober, None)
        if note is None:
            return
        directory.notes[prober] = note
        for name, report in note.targets.items():
            known = target_id(name) in directory.row_of
            if known or (
                len(self.reports) < limits.MAX_CLUSTER_TARGETS and len(directory) < limits.MAX_MEMBERS
            ):
                self.reports[self._row(name)][prober] = report

    def tick(self) -> None:
        self._ticks += 1
        if self.reports:
            row = min(self.reports, key=lambda row: self._solve_due.get(row, 0))
            if self._solve_due.get(row, 0) <= self._ticks:
                self._solve_due[row] = self._ticks + SOLVE_EVERY_TICKS
                self.solve(row)

    def solve(self, row: int) -> None:
        directory = self._directory
        if not self.reports[row] and row not in self.own:
            del self.reports[row]
            self._solve_due.pop(row, None)
            directory.drop(row)
            return
        trained = (directory.state <= SUSPECT) & (directory.traits[:, records.WIDTH] > 0)
        live = {p: rtt_ms for p, (rtt_ms, _) in self.reports[row].items() if directory.state[p] <= SUSPECT}
        usable = [(p, rtt_ms) for p, rtt_ms in live.items() if rtt_ms and trained[p]][:MAX_PROBERS]
        directory.down[row] = bool(live) and not any(live.values())
        if len(usable) < MIN_PROBERS:
            directory.traits[row] = 0
            directory.published_at[row] = NEVER
            return
        probers = np.array([prober for prober, _ in usable])
        rtt_ms = np.array([rtt_ms for _, rtt_ms in usable])
        members = np.flatnonzero(trained)
        members = members[:: len(members) // MAX_PRIOR_MEMBERS + 1]
        vectors, width = place_outsider(rtt_ms, directory.vectors[probers], directory.vectors[members])
        directory.vectors[row] = vectors
        directory.traits[row, [records.TYPICAL, records.WIDTH]] = quantile(rtt_ms, 0.5), width
        directory.published_at[row] = quantile(directory.published_at[probers], 0.5)

    def _row(self, name: str) -> int:
        row = self._directory.row_of.get(target_id(name))
        if row is None:
            row = self._directory.add(target_id(name), Card(name), target=True)
            self.reports[row] = {}
        return row
