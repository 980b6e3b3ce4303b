"""Looking into one bad path: whether it is really bad, and how far the fault reaches around its far end.

The far end is the anchor. Probes go to it alone until chance is unlikely, and then to a panel of hosts
that tell apart the groups that it is in.
"""

from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF, Mask, Rows
from dmfpeer.core.incidents.extents import EVERYONE, OUTSIDE, Suspect
from dmfpeer.core.incidents.incident import Fault, Sighting
from dmfpeer.core.incidents.tools import Tools
from dmfpeer.core.members.cards import DEAD, LEFT, SUSPECT
from dmfpeer.model import blame
from dmfpeer.model.quantile import quantile
from dmfpeer.model.vectors import Floats

ANCHOR = 0  # its place in the panel
CUT = Fault("cut")
_UNSEEN = np.array([0, 0, 0, 0, np.inf])  # probes sent, ended, lost and void, and the least RTT


class End(Enum):
    CHANCE = auto()  # nothing is wrong
    UNEXPLAINED = auto()  # something is, but no group fits it


class Finding(NamedTuple):
    fault: Fault
    group: Suspect
    witness: int  # the row of a host to which the path is clearly bad


class _Wanted(NamedTuple):
    """For each host of the panel: what a probe of it is worth, and how many it may get in all."""

    worth: Floats | Mask
    most: Floats | float


class Case:
    def __init__(
        self,
        tools: Tools,
        anchor: int,
        fault: Fault,
        since: float,
        asked: Sighting | None = None,
        *,
        brief: bool = False,
    ) -> None:
        self.anchor, self.fault, self.since, self.asked = anchor, fault, since, asked
        self._brief = brief
        self._known = tools.effects.own(anchor, "cut", fault.family)
        self._tools, self._tuning = tools, tools.context.config.tuning
        self._suspects: list[Suspect] = []
        self._groups, self._turns = np.ones((1, 1), np.bool_), np.zeros(1, np.intp)
        self._loss = 1.0  # the likeliest so far
        self._slowest_ms = 0.0  # of the anchor's samples
        self._opened = tools.context.tick
        self._counts = _UNSEEN[:, None]
        self._seat(np.array([anchor]))

    @property
    def probes_full_size(self) -> bool:
        return self.fault.full_size

    @property
    def lengthy(self) -> bool:
        return self.fault.family == "loss" and not self._brief

    @property
    def moot(self) -> bool:
        """The incidents on its path have changed, or its anchor has left or died."""
        tools, family = self._tools, self.fault.family
        gone = tools.members.state.item(self.anchor) >= (LEFT if family == "cut" else DEAD)
        return gone or tools.effects.own(self.anchor, "cut", family) != self._known

    @property
    def widened(self) -> bool:
        return bool(self._suspects)

    @property
    def _able(self) -> Mask:
        """Some hosts cannot be probed in the way that this fault needs."""
        able: Mask = self._void < self._done + self._tuning.anchor_probes
        return able

    def take(self, row: int, rtt_ms: float | None) -> None:
        """None is a loss, and NaN a probe that says nothing."""
        place = self._places[row]
        if rtt_ms != rtt_ms:
            self._sent[place] -= 1
            self._void[place] += 1
        else:
            self._done[place] += 1
            self._lost[place] += rtt_ms is None
            self._least_ms[place] = min(self._least_ms[place], rtt_ms or np.inf)
            self._slowest_ms = max(self._slowest_ms, (rtt_ms or 0) * (place == ANCHOR))

    def advance(self, room: int) -> list[int] | Finding | End:
        """The rows to probe now, at most `room`, or else the outcome."""
        if self._tools.context.tick - self._opened > self._tuning.case_ticks(self.fault.family == "loss"):
            return End.UNEXPLAINED
        if not self._able[ANCHOR]:
            return End.CHANCE
        self._settle_kind()
        step = self._check_anchor() or self._weigh()
        if not isinstance(step, _Wanted):
            return step
        chosen: list[int] = []
        worth, most = step
        # Each further probe of a host is worth less, so they go round the hosts that are worth as much.
        fading = self._tuning.path_evidence / self._loss if self.fault.family == "loss" else 1
        while len(chosen) < room and (wanted := worth * (self._sent < most) * self._able).any():
            place = (wanted / (fading + self._sent + self._turns / 64)).argmax()
            self._sent[place] += 1
            chosen.append(self._rows.item(place))
        return chosen

    def _settle_kind(self) -> None:
        """A loss is a cut for as long as the anchor has answered nothing."""
        if self.fault.family in ("loss", "cut") and not self.asked and self._done[ANCHOR]:
            silent = self._lost[ANCHOR] == self._done[ANCHOR] >= self._tuning.anchor_probes
            self.fault = CUT if silent else Fault("loss")

    def _check_anchor(self) -> _Wanted | End | None:
        """None if the anchor's path may well be bad."""
        tuning, only = self._tuning, self._rows == self.anchor
        done, lost = self._done.item(ANCHOR), self._lost.item(ANCHOR)
        if self.fault.family == "loss":
            if self.asked or self._suspects or self._lost[ANCHOR] > 1:
                return None
            # One loss earns some probes, and a second one more.
            earned = (not self._brief) * tuning.probes_a_loss / self._usual.loss.item(ANCHOR) * (1 + 3 * lost)
            earned = max(earned, tuning.anchor_probes)
            return End.CHANCE if done >= earned else _Wanted(only, earned if done else tuning.anchor_probes)
        if self.fault.kind == "slow":
            excess_ms = self._least_ms.item(ANCHOR) - self._usual.rtt_ms.item(ANCHOR)
            alarm_ms = tuning.alarm_ms(self._usual.rtt_ms.item(ANCHOR))
            if not excess_ms > (alarm_ms / 2 if self.asked else alarm_ms):
                return End.CHANCE
            # One a tick, to outlast a burst. Samples that differ widely may be of a queue that empties.
            steady = (
                self._slowest_ms - self._least_ms[ANCHOR] < excess_ms / 4 + 2 * self._usual.noise_ms[ANCHOR]
            )
            if done - lost < tuning.anchor_probes * (1 if steady else 4):
                return _Wanted(only, done + 1)
            self.fault = replace(self.fault, delay_ms=excess_ms)
        elif done > lost:
            return End.CHANCE
        elif done < tuning.anchor_probes and not self.asked:
            return _Wanted(only, tuning.anchor_probes)
        return None

    def _weigh(self) -> _Wanted | Finding | End:
        tuning, lossy = self._tuning, self.fault.family == "loss"
        if not self._suspects:
            self._widen()
        evidence = self._evidence()
        priors = np.array([suspect.prior for suspect in self._suspects])
        ranking = blame.rank_groups(self._groups, priors, evidence, tuning)
        inside = self._groups[ranking.group]
        if lossy:
            # Losses that are not counted here came first: the other end's, or the surprise itself.
            if ranking.certainty < -tuning.blame_margin / (1 if self.asked else 2):
                return End.CHANCE
            unsure = ranking.certainty < tuning.certain or self._lost[inside].sum() < tuning.cut_failures
            self._loss = blame.LOSSES.item(ranking.size)
            wanted = _Wanted(
                blame.loss_insight(self._groups, ranking, self._usual.loss, unsure).clip(0), np.inf
            )
        else:
            # Some hosts of every kind are tried, since a group that merely fits best may still not fit.
            telling = (self._groups[ranking.odds[:, 0] > 0] ^ inside).any(axis=0) | self._misfits(
                inside, evidence[0]
            )
            most = np.where(telling, 2.0, self._turns < tuning.panel_hosts / 2)
            most[ANCHOR] = tuning.anchor_probes * (2 if self.fault.kind == "slow" else 1)
            wanted = _Wanted(most > 0, most)
        if (wanted.worth * (self._done < wanted.most) * self._able).any():
            return wanted
        if np.count_nonzero(self._misfits(inside, evidence[ranking.size])) > 1:
            return End.UNEXPLAINED
        return self._finding(self._suspects[ranking.group], inside & (self._done > 0), evidence[ranking.size])

    def _evidence(self) -> Floats:
        usual, tuning = self._usual, self._tuning
        if self.fault.kind == "slow":
            excess_ms = self._least_ms - usual.rtt_ms
            return blame.delay_evidence(excess_ms, usual.noise_ms, self.fault.delay_ms, tuning)[None]
        losses = blame.LOSSES if self.fault.family == "loss" else blame.CUT
        plain = blame.loss_evidence(self._done, self._lost, usual.loss, losses)
        evidence = blame.guarded(plain, self._done, self._lost, usual.loss, tuning)
        evidence[:, ANCHOR] = plain[:, ANCHOR]
        return evidence

    def _misfits(self, inside: Mask, evidence: Floats) -> Mask:
        """The hosts that are well though they are in the group, or ill though they are not."""
        clear = self._tuning.path_evidence * 0.75
        ill = evidence > clear
        if self.fault.kind == "slow":
            excess_ms = np.where(self._done > self._lost, self._least_ms - self._usual.rtt_ms, 0)
            ill = excess_ms > np.maximum(4 * self._usual.noise_ms, self.fault.delay_ms / 4)
        return np.where(inside, evidence < -clear, ill)

    def _finding(self, group: Suspect, tried: Mask, evidence: Floats) -> Finding:
        usual, fault = self._usual, self.fault
        bad = tried & (evidence > min(evidence[tried].max(), self._tuning.path_evidence) / 2)
        bad[ANCHOR] = True
        if fault.kind == "slow":
            sharp = bad & (usual.noise_ms <= 2 * usual.noise_ms[bad].min())
            excess_ms = self._least_ms - usual.rtt_ms
            delay_ms = max(quantile(excess_ms[sharp], 0.4), 0.0)
            off_ms = (abs(excess_ms - delay_ms) - usual.noise_ms)[tried & np.isfinite(excess_ms)]
            fault = replace(fault, delay_ms=delay_ms, spread_ms=max(quantile(off_ms, 0.8), 0.0))
        elif fault.family == "loss":
            # The probes stopped at a loss, which so counts for less.
            excess = ((self._lost - self._done * usual.loss)[tried].sum() - 1 / 2) / self._done[tried].sum()
            fault = replace(fault, loss=float(np.clip(excess, blame.LOSSES[0] / 2, blame.CUT[0])))
        elif fault.full_size:
            fault = replace(fault, loss=1.0)
        before_ms = usual.rtt_ms.item(ANCHOR)
        # Where all paths are bad, the witness must be far enough away to stand outside the fault.
        witness = (
            ANCHOR
            if group.extent
            else np.where(bad if fault.delay_ms else tried, np.nan_to_num(usual.rtt_ms), -1).argmax()
        )
        fault = replace(fault, before_ms=min(before_ms, limits.MAX_RTT_MS) if before_ms > 0 else None)
        return Finding(fault, group, self._rows.item(witness))

    def _widen(self) -> None:
        """Seat a few hosts of each kind, where a kind is the hosts that are in just the same groups."""
        tools, tuning = self._tools, self._tuning
        suspects = tools.extents.suspects(self.anchor)
        rows = np.flatnonzero(tools.members.callable & (tools.members.state <= SUSPECT))
        rows = np.append(self.anchor, rows[(rows != self.anchor) & (rows != SELF)])
        usual = tools.past.expected(rows)
        fit = np.ones(len(rows), np.bool_)
        for incident, hit in usual.faults:  # another known fault would hide this one, or pass for it
            if incident.fault.family in ("cut", self.fault.family):
                fit &= hit == hit[ANCHOR]
        order = np.frombuffer(tools.context.rng.randbytes(4 * len(rows)), "<u4") / 2**32
        if self.fault.kind == "slow":
            fit &= blame.visible(self.fault.delay_ms, usual.noise_ms, tuning)
            order += 4 * usual.noise_ms / self.fault.delay_ms
        fit[ANCHOR], order[ANCHOR] = True, -np.inf
        rows = rows[fit][order[fit].argsort()]
        groups = np.array([suspect.members[rows] for suspect in suspects])
        seated: Counter[bytes] = Counter()
        turns = np.empty(len(rows), np.intp)
        for place, kind in enumerate(np.packbits(groups, axis=0).T.copy()):
            turns[place] = seated[kind.tobytes()]
            seated[kind.tobytes()] += 1
        kept = turns < tuning.panel_hosts
        self._seat(rows[kept])
        # Of groups that the panel cannot tell apart, the first with the best prior stands for all.
        distinct: dict[bytes, Suspect] = {}
        for suspect in suspects:
            both_everyone = (
                self.asked and self.asked.final and not self.asked.extent and suspect.prior == EVERYONE
            )
            suspect = suspect._replace(prior=OUTSIDE) if both_everyone else suspect
            key = suspect.members[self._rows].tobytes()
            if key not in distinct or suspect.prior > distinct[key].prior:
                distinct[key] = suspect
        self._suspects, self._turns = list(distinct.values()), turns[kept]
        self._groups = np.array([suspect.members[self._rows] for suspect in self._suspects])

    def _seat(self, rows: Rows) -> None:
        """The anchor keeps what has been seen of it."""
        self._counts = np.column_stack([self._counts[:, ANCHOR], *[_UNSEEN] * (len(rows) - 1)])
        self._sent, self._done, self._lost, self._void, self._least_ms = self._counts
        self._rows, self._usual = rows, self._tools.past.expected(rows)
        self._places = {row: place for place, row in enumerate(rows.tolist())}
