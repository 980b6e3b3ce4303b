"""The one estimator: the best that a peer knows of a pair, for a single pair or for arrays of them.

It starts from the model's prediction. Each fact that applies to the pair then takes its place if it has a
higher rank. In rising order they are: a measurement that one end has published; this peer's own measurement,
or a failure that one end has published; this peer's own failure; an end that is down; the same host twice.
Between facts of one rank the newer wins. Predictions and published measurements are of the network without
its incidents, so these are added to them.
"""

import math
from typing import NamedTuple

from dmfpeer.core.columns import SELF
from dmfpeer.core.incidents.incident import Incident
from dmfpeer.core.members.cards import DEAD, LEFT, SUSPECT
from dmfpeer.core.parts import Parts
from dmfpeer.core.query.notes import NoteIndex
from dmfpeer.core.records.ends import Each, End, One, Ranked
from dmfpeer.core.records.layout import MAX_AGE_S, REPORT_AGE, REPORT_RTT
from dmfpeer.core.records.predictions import predict

PREDICTED, MEASURED, SAME_HOST, UNREACHABLE, UNKNOWN = range(5)
SOURCES = ("predicted", "measured", "self", "unreachable", "unknown")
_PUBLISHED, _OWN, _OWN_CUT, _DOWN, _SAME = range(1, 6)
_NAN = math.nan


class Answer(NamedTuple):
    """Numbers for one pair, or arrays for many. NaN stands for no value, and `source` indexes SOURCES.

    Every interface shows these fields, by these names.
    """

    rtt_ms: Each
    source: Each
    predicted_ms: Each
    low_ms: Each
    high_ms: Each
    age_s: Each
    loss: Each
    jitter_ms: Each


class Estimator:
    def __init__(self, ops: type[One], parts: Parts, notes: NoteIndex) -> None:
        self._ops, self._config, self._tuning = ops, parts.context.config, parts.context.config.tuning
        self._members, self._records, self._paths = parts.members, parts.records, parts.paths
        self._suspicion, self._notes = parts.suspicion, notes
        self._effects, self._quality = parts.effects, parts.quality

    def estimate(self, a: End, b: End, now: float, interval: bool = True) -> Answer:
        ops, members, records = self._ops, self._members, self._records
        at, prefer = ops.at, ops.prefer
        predicted_ms, low_ms, high_ms = predict(records, a, b, ops, interval)
        nothing = 0 * predicted_ms  # NaN where there is no prediction
        age_s = ops.larger(now - at(records.published_at, a), now - at(records.published_at, b)) + nothing
        source = ops.where(nothing == 0, PREDICTED, UNKNOWN)
        best: Ranked = 0 * source, source, predicted_ms, low_ms, high_ms, age_s

        ends = ((a, b),) if self._config.directed else ((a, b), (b, a))
        for reporter, other in ends:
            report = ops.report(records.reported, members, reporter, other)
            best = prefer(best, report >= 0, self._reported, reporter, other, report, now)
            if records.notes:
                entry = self._notes.find(reporter, other)
                best = prefer(best, entry > 0, self._noted, reporter, other, entry, now)
        loss = self._quality.loss(a, b, ops) + nothing
        for incident, hit in self._effects.on(a, b, ops) if self._effects.incidents else ():
            fault = incident.fault
            if fault.kind == "slow":
                best, predicted_ms = self._delayed(best, predicted_ms, incident, hit, a, b)
                if incident.is_path and incident.ended is None and fault.before_ms:
                    best = prefer(
                        best, hit, self._slow_path, fault.before_ms + fault.delay_ms, incident.opened, now
                    )
            elif fault.kind == "cut":
                best = prefer(best, hit, _cut, now - incident.opened)
            elif fault.kind == "loss":
                loss = ops.where(hit, 1 - (1 - ops.larger_known(loss, 0)) * (1 - fault.loss), loss)
        for reporter, other in ends:
            best = prefer(best, reporter == SELF, self._own, other, now)
        best = prefer(best, at(members.down, a) | at(members.down, b), self._down, a, b)
        same = a == b
        _, source, rtt_ms, low_ms, high_ms, age_s = prefer(best, same, _same_host)
        loss = ops.where(same, 0.0, loss) + 0 * rtt_ms
        jitter_ms = self._jitter_ms(a, b, rtt_ms) if interval else _NAN * rtt_ms
        predicted_ms = ops.where(same, 0.0, predicted_ms)
        return Answer(rtt_ms, source, predicted_ms, low_ms, high_ms, abs(age_s), loss, jitter_ms)

    def _delayed(
        self, best: Ranked, predicted_ms: Each, incident: Incident, hit: Each, a: End, b: End
    ) -> tuple[Ranked, Each]:
        """Once a delay is the new normal, each end's next records have learned it, or part of it."""
        ops, (rank, source, rtt_ms, low_ms, high_ms, age_s) = self._ops, best
        fault = incident.fault
        margin_ms = self._tuning.reported_share * fault.delay_ms + fault.spread_ms
        added_ms, least_ms = hit * fault.delay_ms, hit * max(fault.delay_ms - margin_ms, 0)
        if incident.ended is not None:
            learned_at = incident.ended + self._tuning.quick_steps * self._config.interval_s
            stale = sum(ops.at(self._records.published_at, end) < learned_at for end in (a, b))
            added_ms, least_ms = added_ms * stale / 2, 0
            rtt_ms = ops.where(hit, predicted_ms + 0 * rtt_ms, rtt_ms)
        rtt_ms = rtt_ms + added_ms
        low_ms = -ops.larger(-low_ms - least_ms, -rtt_ms)
        high_ms = ops.larger(high_ms + hit * (fault.delay_ms + margin_ms), rtt_ms)
        source = ops.where(hit & (source == MEASURED), PREDICTED, source)
        return (rank, source, rtt_ms, low_ms, high_ms, age_s), predicted_ms + added_ms

    def _slow_path(self, rtt_ms: float, at: float, now: float) -> Ranked:
        """Both ends have measured it, and their incident is revised if it moves."""
        margin_ms = self._tuning.reported_margin_ms(rtt_ms)
        return _OWN, MEASURED, rtt_ms, rtt_ms - margin_ms, rtt_ms + margin_ms, now - at

    def _jitter_ms(self, a: End, b: End, rtt_ms: Each) -> Each:
        """That of the path's own samples, or else what is usual for its ends."""
        ops = self._ops
        own_ms = ops.at(self._paths.jitter_ms, a * (b == SELF) + b * (a == SELF))  # NaN in its own row
        usual_ms = self._quality.jitter_ms(a, b, rtt_ms, ops)
        return ops.where(a == b, 0.0, ops.where(own_ms >= 0, own_ms, usual_ms)) + 0 * rtt_ms

    def _reported(self, reporter: End, other: End, report: Each, now: float) -> Ranked:
        at, numbers = self._ops.at, self._records.numbers
        measured_at = at(self._records.published_at, reporter) - at(numbers, reporter, REPORT_AGE + report)
        return self._published(reporter, other, at(numbers, reporter, REPORT_RTT + report), measured_at, now)

    def _noted(self, reporter: End, other: End, entry: Each, now: float) -> Ranked:
        rtt_ms, age_s = self._ops.cells(self._notes.values, entry)
        at = self._ops.at(self._records.published_at, reporter) - age_s
        rank, *fact = self._published(reporter, other, rtt_ms, at, now)
        return self._or_failed(rtt_ms != rtt_ms, _rank(_OWN, now - at), rank, *fact)

    def _published(self, a: End, b: End, rtt_ms: Each, at: Each, now: float) -> Ranked:
        """It comes without its jitter, and is published again only once it has moved by this margin."""
        margin_ms = self._tuning.reported_margin_ms(rtt_ms)
        ticks = self._tuning.published_life_ticks(self._members.live, self._config.neighbors)
        rank = _rank(_PUBLISHED, now - at) * self._holds(a, b, at, ticks, now)
        return (
            rank,
            MEASURED,
            rtt_ms,
            self._ops.larger(rtt_ms - margin_ms, rtt_ms / 2),
            rtt_ms + margin_ms,
            now - at,
        )

    def _own(self, other: End, now: float) -> Ranked:
        ops, paths = self._ops, self._paths
        at, cut = ops.at(paths.measured_at, other), ops.at(paths.cut, other)
        rtt_ms, low_ms, high_ms = ops.cells(paths.answer_ms, other)
        ticks = self._tuning.measured_life_ticks(self._config.neighbors)
        rank = _rank(_OWN, now - at) * (self._holds(SELF, other, at, ticks, now) & (rtt_ms > 0))
        age_s = ops.where(cut, 0.0, now - at)
        return self._or_failed(cut, _OWN_CUT, rank, MEASURED, rtt_ms, low_ms, high_ms, age_s)

    def _down(self, a: End, b: End) -> Ranked:
        """Two hosts may reach each other though they are dead as seen from here, if this peer is cut off."""
        at, members, failing = self._ops.at, self._members, self._paths.failing
        state_a, state_b = at(members.state, a), at(members.state, b)
        lost_a = (state_a == SUSPECT) | (state_a == DEAD) | at(failing, a)
        lost_b = (state_b == SUSPECT) | (state_b == DEAD) | at(failing, b)
        others = (a != SELF) & (b != SELF) & (state_a != LEFT) & (state_b != LEFT)
        dead = (state_a == DEAD) | (state_b == DEAD)
        unseen = others & dead & (self._suspicion.cut_off | (lost_a & lost_b))
        return _DOWN, self._ops.where(unseen, UNKNOWN, UNREACHABLE), _NAN, _NAN, _NAN, _NAN

    def _holds(self, a: End, b: End, at: Each, life_ticks: float, now: float) -> Each:
        """Whether a measurement is fresh, and neither end has shifted or moved since."""
        life_s = min(life_ticks * self._config.interval_s, MAX_AGE_S)
        return (at > now - life_s) & (self._records.void(a, b, at, self._ops) == 0)

    def _or_failed(self, failed: Each, failed_rank: Each, rank: Each, source: Each, *numbers: Each) -> Ranked:
        where, blank = self._ops.where, self._ops.where(failed, _NAN, 0.0)
        rtt_ms, low_ms, high_ms, age_s = numbers
        times = rtt_ms + blank, low_ms + blank, high_ms + blank
        return where(failed, failed_rank, rank), where(failed, UNREACHABLE, source), *times, age_s


def _rank(kind: int, age_s: Each) -> Each:
    return kind + 1 / (2 + abs(age_s))


def _cut(age_s: float) -> Ranked:
    """It ranks as an own measurement, so that a later one disproves it."""
    return _rank(_OWN, age_s), UNREACHABLE, _NAN, _NAN, _NAN, age_s


def _same_host() -> Ranked:
    return _SAME, SAME_HOST, 0.0, 0.0, 0.0, 0.0
