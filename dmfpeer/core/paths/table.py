"""The paths of a peer: the one writer of each `Path`, and columns that index them for whole-table reads."""

import math
from collections import defaultdict
from enum import Enum, auto

import numpy as np

from dmfpeer.core.columns import NEVER, SELF, Rows, Table, column
from dmfpeer.core.context import Context
from dmfpeer.core.events import CutChanged, Missed, Shifted
from dmfpeer.core.members.cards import DEAD, TARGET
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.path import Outage, Path
from dmfpeer.core.paths.shift import Sample, ShiftDetector
from dmfpeer.core.records.ends import One
from dmfpeer.core.records.layout import MAX_AGE_S, NEAREST
from dmfpeer.core.records.predictions import predict
from dmfpeer.core.records.table import Records
from dmfpeer.core.wire import Told
from dmfpeer.model.filter import SampleFilter
from dmfpeer.model.quantile import quantile
from dmfpeer.model.vectors import Floats

OUTGOING, INCOMING = 0, 1
_UNKNOWN = Path()


class Taken(Enum):
    """What became of a sample."""

    UNCONFIRMED = auto()
    NEWS = auto()  # the path is new, or has changed
    STEADY = auto()


class Paths(Table):
    rtt_ms = column([np.nan] * 2, np.float32)  # what the vectors train on: from this peer, and to it
    answer_ms = column([np.nan] * 3, np.float64)  # the measured RTT, and its interval's ends
    jitter_ms = column(np.nan, np.float32)
    measured_at = column(NEVER, np.float64)
    drift_then = column(0.0, np.float64)  # the peer's running total of drift at that time
    probed_at = column(NEVER, np.float64)  # by either end, answered or not
    excess_ms = column(
        0.0, np.float64
    )  # what open incidents add. While they do, `rtt_ms` is the path's past.
    held_out = column(False, np.bool_)
    failing = column(False, np.bool_)  # the last exchange failed
    cut = column(False, np.bool_)

    def __init__(self, context: Context, members: Members, records: Records) -> None:
        super().__init__()
        self.outages: dict[int, Outage] = {}  # by row, the longest untried first
        self.cuts = 0  # to members
        self.volatility = 0.0  # mean square of the relative change from one measurement of a path to the next
        self._drift = 0.0  # volatility summed over rounds of the neighbors
        self._risen: dict[int, int] = {}  # by row: the tick of a rise that is still kept from the vectors
        self._paths: defaultdict[int, Path] = defaultdict(Path)
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records = members, records
        self._shift = ShiftDetector(self._tuning)

    def __getitem__(self, row: int) -> Path:
        """For reading only."""
        return self._paths.get(row, _UNKNOWN)

    def tick(self) -> None:
        self._drift += self.volatility / self._context.config.neighbors
        for row, since in list(self._risen.items()):
            if self._context.tick > since + self._tuning.hold_ticks:
                del self._risen[row]
                self._index_rtt(row)
        if self._context.tick % self._tuning.housekeeping_ticks == 0:
            oldest = self._context.ago(self._tuning.memory_ticks)
            for row, path in list(self._paths.items()):
                idle = not (path.outage or path.calling)
                if idle and (self.measured_at if path.samples else self.probed_at)[row] < oldest:
                    self.forget(row)

    def measured(self) -> Rows:
        """The hosts with an RTT from this peer."""
        return np.flatnonzero(self.rtt_ms[:, OUTGOING] > 0)

    def is_void(self, row: int) -> bool:
        return bool(self._records.void(SELF, row, self.measured_at.item(row), One))

    def expected_ms(self, row: int) -> float:
        """The path's past, and what open incidents add to it."""
        return self.rtt_ms.item(row, OUTGOING) + self.excess_ms.item(row)

    def expect(self, excess_ms: Floats, settled_ms: Floats) -> None:
        """Incidents now add `excess_ms` to each path, and `settled_ms` has become part of its past."""
        changed = np.flatnonzero((excess_ms != self.excess_ms) & (self.rtt_ms[:, OUTGOING] > 0))
        steps_ms, self.excess_ms[:] = excess_ms + settled_ms - self.excess_ms, excess_ms
        self.rtt_ms += settled_ms[:, None]
        for row in changed.tolist():
            path, expected_ms = self._paths[row], self.expected_ms(row)
            self._risen.pop(row, None)
            if path.inferred and not settled_ms[row]:  # the fault may have been gone by then
                path.samples, path.incoming, path.inferred = None, None, False
                self.rtt_ms[row], self.answer_ms[row], self.measured_at[row] = np.nan, np.nan, NEVER
                continue
            path.inferred = False
            off_ms = abs(path.samples.rtt_ms - expected_ms) if path.samples else 0
            if off_ms > max(
                abs(steps_ms[row]) / 2, self._tuning.surprise_ms(expected_ms) * (not steps_ms[row])
            ):
                # It has not been measured since the change, and is not answered as measured until it is.
                path.samples, path.incoming = SampleFilter(expected_ms, self._tuning), None
                path.offset_ms, self.answer_ms[row] = 0.0, np.nan

    def age_s(self, row: int) -> float:
        return min(self._context.now - self.measured_at.item(row), MAX_AGE_S)

    def drift(self, rows: Rows) -> Floats:
        """The mean square relative change to expect of these paths since they were measured."""
        return self._drift - self.drift_then[rows]

    @property
    def shift_suspected(self) -> bool:
        return self._shift.wants_near_sample

    def forget(self, row: int) -> None:
        self.reset_outage(row)
        self._paths.pop(row, None)
        self._risen.pop(row, None)
        excess_ms = self.excess_ms[row]
        self._clear(row)
        self.excess_ms[row] = excess_ms

    def forget_all(self) -> None:
        for row in list(self._paths):
            self.forget(row)

    # Probes and samples.

    def probing(self, row: int, at: float) -> None:
        self.probed_at[row] = at
        self._paths.setdefault(row, Path())

    def probe_ended(self, row: int, *, answered: bool, proven: bool = False) -> None:
        path = self._paths[row]
        path.echoed = answered and proven
        if path.echoed and path.outage:
            path.outage.echoed_at = self._context.now
        path.lost_probes = 0 if answered else path.lost_probes + 1
        if self._members.state[row] == TARGET:
            cut = path.lost_probes >= self._tuning.cut_failures
            if cut != self.cut[row]:
                self.cut[row] = cut
                self._context.emit(Missed())

    def believes(self, row: int, rtt_ms: float, proven: bool) -> bool:
        """Whether a probe was answered by the member itself, and not by another machine at its address.

        The UDP echo is signed by the member, which proves it. Where the echo gets no answer, a ping counts
        only once an exchange has worked at that address, and took no longer than the ping allows.
        """
        path = self._paths[row]
        if path.outage:
            return False
        believed = proven or path.quickest_call_ms <= self._tuning.longest_call_ms(rtt_ms)
        path.refused_pings = 0 if believed else path.refused_pings + 1
        return believed

    def add(self, row: int, side: int, rtt_ms: float) -> Taken:
        path, now = self._paths[row], self._context.now
        apart = side == INCOMING and self._context.config.directed
        samples = path.incoming if apart else path.samples
        if samples is None or self.is_void(row):
            self.restart(row, rtt_ms, now, apart)
            return Taken.NEWS
        before = samples.rtt_ms
        rise_ms = rtt_ms - self.rtt_ms.item(row, int(apart))
        if rise_ms > self._tuning.alarm_ms(before) or self.excess_ms.item(row):
            self._shift.clear()  # an incident will tell of it, or has
        elif not samples.wavering and self._shifted(row, rtt_ms, before):
            return Taken.NEWS
        if rise_ms <= self._tuning.surprise_ms(before):
            self._risen.pop(row, None)
        elif not samples.wavering:
            self._risen.setdefault(row, self._context.tick)
        confirmed = samples.add(rtt_ms)
        # As a share of the RTT, except on a path so short that the hosts' own noise is as large.
        surprises = abs(samples.rtt_ms - before) / self._tuning.surprise_ms(before)
        change = min(surprises * self._tuning.surprise_share, 0.5)
        if confirmed or change:
            learned = 0 if self._is_held(row) else change
            self.volatility += (learned * learned - self.volatility) / self._tuning.remembered_samples
            self._measured(row, now)
        if not confirmed:
            return Taken.UNCONFIRMED
        return Taken.NEWS if surprises > 1 else Taken.STEADY

    def restart(self, row: int, rtt_ms: float, at: float, incoming: bool = False) -> None:
        setattr(self._paths[row], "incoming" if incoming else "samples", SampleFilter(rtt_ms, self._tuning))
        self._risen.pop(row, None)
        excess_ms = self.excess_ms.item(row)
        self._paths[row].inferred = excess_ms > 0
        if excess_ms:
            # What is left of a short path, without the incident's delay, is mostly that delay's jitter.
            left_ms, predicted_ms = rtt_ms - excess_ms, predict(self._records, SELF, row)[0]
            self.rtt_ms[row] = (
                predicted_ms if left_ms < excess_ms and predicted_ms > 0 else max(left_ms, rtt_ms / 50)
            )
        self._measured(row, at)

    def _is_held(self, row: int) -> bool:
        return row in self._risen or self.excess_ms.item(row) > 0

    def hold_out(self, row: int, held: bool) -> None:
        path = self._paths[row]
        if held != (path.held_out_at is not None):
            path.held_out_at, self.held_out[row] = self._context.now if held else None, held

    def _measured(self, row: int, at: float) -> None:
        path = self._paths[row]
        path.offset_ms = 0.0
        self.measured_at[row] = at
        self.drift_then[row] = self._drift
        self._index_rtt(row)

    def _index_rtt(self, row: int) -> None:
        path = self._paths[row]
        sides = path.samples, path.incoming if self._context.config.directed else path.samples
        if not self._is_held(row):
            self.rtt_ms[row] = [
                max(s.rtt_ms + path.offset_ms, s.rtt_ms / 1000) if s else math.nan for s in sides
            ]
        if path.samples:
            self.answer_ms[row] = path.samples.rtt_ms, path.samples.low_ms, path.samples.high_ms
            self.jitter_ms[row] = path.samples.jitter_ms

    def _shifted(self, row: int, rtt_ms: float, before_ms: float) -> bool:
        """If the host's own link has changed, move every measurement at once instead of one at a time."""
        nearest_ms = self._records.traits.item(SELF, NEAREST)
        samples = self._shift.add(row, Sample(rtt_ms, rtt_ms - before_ms, self._context.now), nearest_ms)
        if not samples:
            return False
        offset_ms = quantile(np.array([sample.change_ms for sample in samples.values()]), 0.5)
        # The moved values go on training the vectors, but being void, are never answered as measured.
        for other, path in self._paths.items():
            path.offset_ms += offset_ms
            self._index_rtt(other)
        self._context.emit(Shifted(min(sample.at for sample in samples.values())))
        for other, sample in samples.items():
            if other in self._paths:
                self.restart(other, sample.rtt_ms, sample.at)
        return True

    # What the other end is told.

    def tell(self, row: int, told: Told | None, *, routine: bool = False) -> None:
        """Keep a result for the next exchange. A routine one may wait for the next probe instead."""
        path = self._paths[row]
        path.to_tell = None if routine else told
        path.untold = (told.rtt_ms, self._context.now) if routine and told and told.rtt_ms else None

    def hasten(self, row: int) -> None:
        """An exchange is to carry the routine result after all."""
        if untold := self[row].untold:
            self.tell(row, Told(untold[0], self.held_out.item(row)))

    def take_untold(self, row: int) -> tuple[float, float]:
        path = self._paths[row]
        untold, path.untold = path.untold, None
        return untold or (0.0, self._context.now)

    def greeted(self, row: int, rtt_ms: float, at: float) -> None:
        """The other end's sample is a round old, so it can confirm an RTT but never overturn one."""
        path = self._paths[row]
        if self.excess_ms.item(row) or self._records.void(SELF, row, at, One):
            return
        self.probing(row, self._context.now)
        samples = path.incoming if self._context.config.directed else path.samples
        if samples is None or self.is_void(row):
            self.restart(row, rtt_ms, at, self._context.config.directed)
        elif samples.add_late(rtt_ms):
            self._measured(row, max(at, self.measured_at.item(row)))

    def answered(self, row: int, incarnation: int) -> None:
        """The member has said which of this peer's cards it holds."""
        self._paths[row].introduced = incarnation

    # Exchanges, and whether the two ends can talk.

    def calling(self, row: int) -> Told | None:
        """An exchange begins. Returns the result that it is to carry."""
        path = self._paths[row]
        told, path.to_tell, path.calling = path.to_tell, None, True
        return told

    def call_ended(self, row: int, took_s: float = math.inf) -> None:
        path = self._paths[row]
        path.calling, path.quickest_call_ms = False, min(path.quickest_call_ms, 1000 * took_s)

    def heard(self, row: int) -> None:
        """The member got through to this peer, so the two can talk even if this peer's calls fail."""
        if outage := self[row].outage:
            outage.called_at = self._context.now
            self._set_cut(row, False)

    def call_failed(self, row: int, why: str, began_at: float) -> int:
        """Returns how many exchanges in a row have failed."""
        path = self._paths[row]
        outage = path.outage = self.outages[row] = self.outages.pop(row, Outage(self._context.now))
        outage.failures, outage.why, self.failing[row] = outage.failures + 1, why, True
        alive_at = max(outage.called_at, outage.echoed_at, self._records.published_at.item(row))
        outage.blocked |= outage.since < alive_at < began_at and outage.failures >= self._tuning.cut_failures
        self._set_cut(row, self.given_up(row) and not outage.one_way and self._members.callable.item(row))
        return outage.failures

    def given_up(self, row: int) -> bool:
        """Loss can fail a few exchanges in a row, so it takes twice as many while probes get through."""
        return self.outages[row].failures >= self._tuning.cut_failures * (1 if self[row].lost_probes else 2)

    def reset_outage(self, row: int) -> None:
        if self.outages.pop(row, None):
            self._set_cut(row, False)
            self._paths[row].outage, self.failing[row] = None, False

    def card_changed(self, row: int) -> None:
        """An outage outlives a death: a member that is dead and alive by turns is behind a blocked path."""
        members = self._members
        if row not in self.outages or members.callable[row]:
            return
        if members.state[row] == DEAD:
            self._set_cut(row, False)
        else:
            self.reset_outage(row)

    def returned(self, row: int) -> None:
        """A member that was dead is tried again at once."""
        if row in self._paths:
            self.probing(row, NEVER)
        if outage := self[row].outage:
            outage.failures = min(outage.failures, self._tuning.cut_failures - 1)

    def _set_cut(self, row: int, cut: bool) -> None:
        if cut != self.cut[row]:
            self.cut[row] = cut
            self.cuts += 1 if cut else -1
            self._context.emit(CutChanged(cut, self.cuts))

    def problems(self) -> list[str]:
        """One example of each kind, so that a firewall does not fill the log."""
        found, cards, enough = [], self._members.cards, 2 * self._tuning.cut_failures
        if rows := [row for row, outage in self.outages.items() if outage.blocked]:
            card, why = cards[min(rows)], self.outages[min(rows)].why
            found.append(
                f"some running members cannot be reached at their addresses, such as {card.name!r} at "
                f"{card.address} ({why}); open TCP and UDP port {card.port} both ways, or set --advertise "
                "there to an address that every member can reach"
            )
        rows = [row for row, path in self._paths.items() if path.refused_pings >= enough]
        if rows := [row for row in rows if self._members.callable[row]]:
            card = cards[min(rows)]
            found.append(
                f"pings to {card.name!r} at {card.host} are answered by something nearer than it, and its "
                f"UDP echo gets no answer; open or forward UDP port {card.port}, or correct its --advertise"
            )
        return found
