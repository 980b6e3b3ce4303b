"""One probe a tick, to a target or a neighbor, and what becomes of its result and of told ones."""

import math
from collections.abc import Callable

from dmfpeer.core.context import Context
from dmfpeer.core.members.cards import target_id
from dmfpeer.core.members.table import Members
from dmfpeer.core.orders import Probe, overdue_s
from dmfpeer.core.paths.accuracy import Accuracy
from dmfpeer.core.paths.neighbors import Neighbors
from dmfpeer.core.paths.table import INCOMING, OUTGOING, Paths, Taken
from dmfpeer.core.wire import Told
from dmfpeer.model.update import Fit


class Probing:
    def __init__(
        self, context: Context, members: Members, paths: Paths, neighbors: Neighbors, accuracy: Accuracy
    ) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._paths, self._neighbors, self._accuracy = members, paths, neighbors, accuracy
        self._target_due = dict.fromkeys(context.config.targets, 0)  # by name: the tick
        self._last_probed: int | None = None
        self._to_tell: dict[int, None] = {}  # the rows whose paths hold a result, oldest first
        self.unanswered: dict[int, None] = {}  # members that have stopped answering probes, and need a call
        self._awaited: dict[int, float] = {}  # by row: when the answer to a probe is overdue

    def tick(self) -> None:
        for row in [row for row, overdue_at in self._awaited.items() if self._context.now > overdue_at]:
            del self._awaited[row]
            self.unanswered[row] = None

    def choose(self, fit: Fit | None, settled: bool, greet: Callable[[int], bytes]) -> list[Probe]:
        tick, self._last_probed = self._context.tick, None
        # Targets get at most every other probe.
        if self._target_due and tick % 2 == 0:
            name = min(self._target_due, key=self._target_due.__getitem__)
            if self._target_due[name] <= tick:
                self._target_due[name] = tick + self._tuning.target_ticks
                self._paths.probing(self._members.target(name), self._context.now)
                return [Probe(name, "", 0, target=True)]
        if settled and tick % self._tuning.full_size_ticks == 0 and len(rows := self._neighbors.rows):
            card = self._members.cards[self._context.rng.choice(rows.tolist())]
            return [Probe(card.name, card.host, card.port, full_size=True)]
        row = self._last_probed = self._neighbors.choose(fit)
        if row is None:
            return []
        self._paths.probing(row, self._context.now)
        if self._paths[row].echoed:
            self._awaited[row] = self._context.now + overdue_s(self._paths.expected_ms(row))
        card = self._members.cards[row]
        return [Probe(card.name, card.host, card.port, greeting=greet(row))]

    def partner(self, routine: bool) -> int | None:
        """A member with a result to hear. If `routine` ones count, that may be the one probed last."""
        row = next(iter(self._to_tell), self._last_probed if routine else None)
        if row is None:
            return None
        self._paths.hasten(row)
        self._to_tell.pop(row, None)
        path = self._paths[row]
        if self._members.callable[row] and not path.outage and not path.calling:
            return row
        self._paths.tell(row, None)  # by the next exchange the result would be out of date
        return None

    def probed(self, probe: Probe, rtt_ms: float | None, proven: bool) -> None:
        if probe.target:
            self._target_probed(probe.name, rtt_ms)
        elif (row := self._members.find(probe.name, probe.host, probe.port)) and self._members.callable[row]:
            self._member_probed(row, rtt_ms, proven)

    def take_told(self, row: int, told: Told) -> None:
        """The other end's result. That end decides whether the pair is held out."""
        self._paths.probing(row, self._context.now)
        if told.rtt_ms is not None:
            if not told.held_out:
                self._accuracy.test(row, told.rtt_ms)
            self._paths.hold_out(row, told.held_out)
            taken = self._paths.add(row, INCOMING, told.rtt_ms)
            if taken is Taken.UNCONFIRMED and told.confirmed:
                self._paths.add(row, INCOMING, told.rtt_ms)

    def _target_probed(self, name: str, rtt_ms: float | None) -> None:
        paths, row = self._paths, self._members.row_of[target_id(name)]
        paths.probe_ended(row, answered=rtt_ms is not None)
        if paths.add(row, OUTGOING, rtt_ms) is Taken.UNCONFIRMED if rtt_ms else not paths.cut[row]:
            self._target_due[name] = self._context.tick

    def _member_probed(self, row: int, rtt_ms: float | None, proven: bool) -> None:
        paths = self._paths
        self._awaited.pop(row, None)
        if paths[row].echoed and not (rtt_ms and proven):
            self.unanswered[row] = None
        paths.probe_ended(row, answered=rtt_ms is not None, proven=proven)
        path = paths[row]
        if rtt_ms is None:
            self._neighbors.lost_probe(row)
            # Of a new path it is told, so that it spends no probes on the pair either.
            self._tell(row, None if path.samples else Told(None), routine=False)
        elif not paths.believes(row, rtt_ms, proven):
            self._tell(row, None, routine=False)
            if path.quickest_call_ms == math.inf and not path.outage:
                self._neighbors.probe_again(row)  # after the exchange that will vouch for the address
        else:
            was_held_out = path.held_out_at is not None
            high_ms = self._accuracy.test(row, rtt_ms)
            if high_ms is None:
                self._accuracy.consider_holding_out(row)
            # A first sample is all that is known of its path, so one that is oddly slow is not left at that.
            first = path.samples is None
            oddly_slow = first and rtt_ms > (high_ms or math.inf)
            taken, held_out = paths.add(row, OUTGOING, rtt_ms), path.held_out_at is not None
            changed = taken is Taken.NEWS and not first
            if oddly_slow or taken is Taken.UNCONFIRMED:
                self._neighbors.probe_again(row)
            routine = proven and taken is not Taken.NEWS and held_out == was_held_out
            self._tell(row, Told(rtt_ms, held_out, confirmed=changed), routine=routine)

    def _tell(self, row: int, told: Told | None, *, routine: bool) -> None:
        self._paths.tell(row, told, routine=routine)
        if not routine:
            self._to_tell[row] = None
