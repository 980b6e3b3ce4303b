"""Noticing that an incident's fault is gone, or has another size.

An incident's keepers are the first few live members of its sides, in order of id, so no peer owns it. Each
probes its own paths across the fault, and writes to the others while those look well. A majority closes it.
"""

import math
from collections import deque
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from dmfpeer.core.columns import SELF
from dmfpeer.core.incidents.incident import OPEN, REPAIRED, Incident, Vote
from dmfpeer.core.incidents.tools import Tools
from dmfpeer.core.members.cards import ALIVE
from dmfpeer.model import blame
from dmfpeer.model.quantile import quantile


class Watch:
    """One keeper's view of one incident."""

    def __init__(self, tools: Tools, incident: Incident) -> None:
        self.incident = incident
        self.keepers: list[int] = []
        self.votes: dict[int, int] = {}  # by the keeper's row: the tick of its last
        self.voted = -math.inf
        self._tools, self._tuning = tools, tools.context.config.tuning
        self._panel: dict[int, tuple[float, float, float]] = {}  # by row: the RTT, noise and loss to expect
        self._turn, self._credit = 0, 0.0
        self._well = 0.0  # the evidence, since it was last none, that the fault is gone
        self._excesses_ms: deque[float] = deque(maxlen=self._tuning.window)
        self._gaps: deque[int] = deque(maxlen=self._tuning.remembered_samples)  # probes from loss to loss
        self._gap = 0

    @property
    def probes_full_size(self) -> bool:
        return self.incident.fault.full_size

    @property
    def majority(self) -> int:
        return len(self.keepers) // 2 + 1

    @property
    def loss(self) -> float:
        """A loss that is put too high would soon seem repaired, so its first figure is marked down."""
        told, weight = self.incident.fault.loss, self._tuning.anchor_probes
        if self.incident.fault.family != "loss" or not told:
            return 1.0
        return (weight + len(self._gaps)) / (1.5 * weight / told + sum(self._gaps))

    @property
    def sure(self) -> bool:
        return self._well * self.majority >= self._tuning.repaired

    def seat(self, paths: blame.Mask) -> None:
        """Of the paths across the fault, those that show it most clearly and have no other on them."""
        members, fault = self._tools.members, self.incident.fault
        rows = np.flatnonzero(paths & members.callable)
        usual = self._tools.past.expected(rows, self.incident)
        order = np.array([self._tools.context.rng.random() for _ in rows]) + 2 * (
            members.state[rows] != ALIVE
        )
        for _, hit in usual.faults:
            order += 4 * hit
        if fault.kind == "slow":
            order += np.nan_to_num(40 * usual.noise_ms / (fault.delay_ms + usual.noise_ms), nan=np.inf)
        kept = order.argsort()[: self._tuning.panel_hosts]
        expected = zip(*(column[kept].tolist() for column in usual[:3]), strict=True)
        self._panel = dict(zip(rows[kept].tolist(), expected, strict=True))

    def probes(self, room: int) -> list[int]:
        """Enough to be sure of a repair in about half a minute. The rarer a loss, the more that takes."""
        rate = self._tuning.repaired / self.majority / self.loss / self._tuning.watch_ticks
        self._credit = min(
            self._credit + max(rate, 1 / 2) * (1 if self.incident.phase == OPEN else 0.1), room + 1
        )
        rows, count = list(self._panel), min(int(self._credit), room)
        self._credit -= count
        self._turn += count
        return [rows[(self._turn - step) % len(rows)] for step in range(count) if rows]

    def take(self, row: int, rtt_ms: float | None) -> None:
        if row not in self._panel or rtt_ms != rtt_ms:
            return
        fault, tuning, (usual_ms, noise_ms, usual_loss) = self.incident.fault, self._tuning, self._panel[row]
        self._gap += 1
        if rtt_ms is None:
            self._gaps.append(self._gap)
            self._gap = 0
        if fault.kind != "slow":
            loss = usual_loss + (1 - usual_loss) * min(self.loss, 0.9)
            ill = math.log(loss / usual_loss if rtt_ms is None else (1 - loss) / (1 - usual_loss))
        elif rtt_ms is not None and usual_ms > 0:
            self._excesses_ms.append(excess_ms := rtt_ms - usual_ms)
            ill = blame.delay_evidence(np.array(excess_ms), np.array(noise_ms), fault.delay_ms, tuning).item()
        else:
            return
        self._well = min(max(self._well - ill, 0), 2 * tuning.repaired / self.majority)

    def resized(self) -> Incident | None:
        """The incident with the size that these probes show, if that is clearly another."""
        fault, tuning = self.incident.fault, self._tuning
        if len(self._excesses_ms) == tuning.window:
            delay_ms, high_ms = (quantile(np.array(self._excesses_ms), share) for share in (0.25, 0.75))
            noise_ms = max(high_ms - delay_ms, *(noise for _, noise, _ in self._panel.values()), 0)
            if (
                min(delay_ms / 2, abs(delay_ms - fault.delay_ms))
                > 2 * noise_ms + tuning.reported_share * delay_ms
            ):
                self._excesses_ms.clear()
                return replace(self.incident, fault=replace(fault, delay_ms=delay_ms))
        elif fault.family == "loss" and len(self._gaps) >= tuning.window:
            loss = len(self._gaps) / sum(self._gaps)
            if not math.isclose(loss, fault.loss, rel_tol=1.7 / math.sqrt(len(self._gaps))):
                return replace(self.incident, fault=replace(fault, loss=loss))
        return None


class Watches:
    def __init__(self, tools: Tools) -> None:
        self._tools, self._context, self._tuning = tools, tools.context, tools.context.config.tuning
        self._ledger, self._effects, self._post = tools.ledger, tools.effects, tools.post
        self._watches: dict[int, Watch] = {}  # by the incident's id

    def renew(self) -> None:
        """After a change of the incidents or of the members."""
        old, self._watches = self._watches, {}
        for incident in self._effects.incidents:
            learned = incident.fault.kind == "slow" and incident.phase != OPEN
            if incident.fault.kind != "down" and not learned and SELF in (keepers := self._keepers(incident)):
                watch = self._watches[incident.id] = old.get(incident.id) or Watch(self._tools, incident)
                watch.incident, watch.keepers = incident, keepers
                watch.seat(self._effects.own_paths(incident))

    def read(self, vote: Vote, sender: int) -> None:
        if watch := self._watches.get(vote.incident):
            watch.votes[sender] = self._context.tick

    def probes(self, room: int) -> list[tuple[Watch, int]]:
        orders: list[tuple[Watch, int]] = []
        for watch in sorted(self._watches.values(), key=lambda watch: -(watch.incident.fault.loss or 1)):
            orders += [(watch, row) for row in watch.probes(room - len(orders))]
            if watch.sure:
                self._vote(watch)
            elif watch.keepers[0] == SELF and (resized := watch.resized()):
                self._ledger.revise(resized)
        return orders

    def _vote(self, watch: Watch) -> None:
        tick, life = self._context.tick, self._tuning.roam_ticks
        if 1 + sum(at >= tick - life for at in watch.votes.values()) >= watch.majority:
            self._ledger.close(watch.incident, REPAIRED)
        elif tick >= watch.voted + life:
            watch.voted = tick
            for row in set(watch.keepers) - {SELF}:
                self._post.send(row, Vote(watch.incident.id))

    def _keepers(self, incident: Incident) -> list[int]:
        members = self._tools.members
        rows = members.by_id[0]
        rows = rows[members.callable[rows] | (rows == SELF)]
        sides = self._ledger.sides(incident)[: 2 if incident.others else 1]
        in_turn = zip_longest(*(rows[side[rows]][: self._tuning.keepers].tolist() for side in sides))
        return list(dict.fromkeys(row for pair in in_turn for row in pair if row is not None))[
            : self._tuning.keepers
        ]
