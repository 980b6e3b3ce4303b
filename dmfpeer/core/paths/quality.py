"""The usual loss and jitter of a host's paths, which it publishes with its record.

Loss is counted with a lag, so that a new fault has not yet become part of the past that it is held against.
"""

import numpy as np

from dmfpeer.core.columns import SELF, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.incidents.effects import Effects
from dmfpeer.core.records.ends import Each, End, One
from dmfpeer.core.records.layout import NEAREST
from dmfpeer.core.records.quality import LOSS, Packed, pack
from dmfpeer.core.records.table import Records
from dmfpeer.model.quantile import quantile
from dmfpeer.model.vectors import Floats


class Quality:
    def __init__(self, context: Context, records: Records, effects: Effects) -> None:
        self.typical_loss = 0.0  # of the members
        self._context, self._tuning = context, context.config.tuning
        self._records, self._effects = records, effects
        self._sent, self._lost = [0.0] * 3, [0.0] * 3  # in the past, in the last spell, and in this one
        self._loss = np.nan
        # A path's jitter is that of the nearest ones, plus a share of its RTT.
        self._near_ms = self._far_ms = self._far_rtt_ms = 0.0
        self._near_samples = self._far_samples = 0

    @property
    def _jitter_share(self) -> float:
        return max(self._far_ms, 0) / (self._far_rtt_ms or 1)

    def own(self) -> Packed:
        known = 1 if self._near_samples + self._far_samples else np.nan
        return pack(np.array([self._loss, known * self._near_ms, known * self._jitter_share]))

    def own_jitter_ms(self, rtt_ms: float) -> float:
        return self._near_ms + self._jitter_share * rtt_ms

    def take(self, row: int, usual_ms: float, rtt_ms: float | None) -> None:
        """A routine probe of a path that has a past."""
        tuning = self._tuning
        if not (self._effects.incidents and self._effects.own(row, "loss", "cut")):
            self._sent[-1] += 1
            self._lost[-1] += rtt_ms is None
            if self._sent[-1] > min(10 + self._sent[0] / 3, tuning.loss_probes / 10):
                self._end_spell()
        if rtt_ms is not None:
            # A spike is no jitter, nor is a fault.
            off_ms = min(
                abs(rtt_ms - usual_ms), 4 * self.own_jitter_ms(usual_ms) + tuning.surprise_ms(usual_ms)
            )
            if usual_ms <= 3 * self._records.traits.item(SELF, NEAREST):
                self._near_samples = min(self._near_samples + 1, tuning.remembered_samples)
                self._near_ms += (off_ms - self._near_ms) / self._near_samples
            else:
                self._far_samples = min(self._far_samples + 1, 4 * tuning.remembered_samples)
                self._far_ms += (off_ms - self._near_ms - self._far_ms) / self._far_samples
                self._far_rtt_ms += (usual_ms - self._far_rtt_ms) / self._far_samples

    def tick(self) -> None:
        if self._context.tick % self._tuning.housekeeping_ticks == 0:
            losses = self._records.usual[:, LOSS]
            if len(losses := losses[losses >= 0].astype(np.float64)):  # a few lossy hosts count for little
                most = 3 * quantile(losses, 0.5) + self._tuning.tolerated_loss
                self.typical_loss = float(np.minimum(losses, most).mean())

    def background(self, rows: Rows) -> Floats:
        """The loss that is no news on these paths. A host's own figure is too rough, unless it is high."""
        ends = np.fmax(self._records.usual[rows, LOSS].astype(np.float64), self._loss)
        usual = max(self.typical_loss, self._tuning.least_loss)
        return np.where(ends > usual + 4 * self._tuning.tolerated_loss, ends, usual)

    def loss(self, a: End, b: End, ops: type[One]) -> Each:
        """That of the worse end."""
        return ops.larger_known(ops.at(self._records.usual, a, LOSS), ops.at(self._records.usual, b, LOSS))

    def jitter_ms(self, a: End, b: End, rtt_ms: Each, ops: type[One]) -> Each:
        _, near_a, share_a = ops.cells(self._records.usual, a)
        _, near_b, share_b = ops.cells(self._records.usual, b)
        return ops.larger_known(near_a + share_a * rtt_ms, near_b + share_b * rtt_ms)

    def _end_spell(self) -> None:
        kept = min(self._tuning.loss_probes / (self._sent[0] + 1), 1)
        sent, lost = self._sent[0] * kept + self._sent[1], self._lost[0] * kept + self._lost[1]
        self._sent, self._lost = [sent, self._sent[2], 0], [lost, self._lost[2], 0]
        if sent:  # one or two losses say little, and so count as if among many more probes
            self._loss = lost / (sent + 1 / self._tuning.least_loss / (1 + lost * lost / 4))
