"""What this peer's paths would show if nothing new were wrong: their past, and the known incidents."""

from typing import NamedTuple

import numpy as np

from dmfpeer.core.columns import SELF, Mask, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.incidents.effects import Effects
from dmfpeer.core.incidents.incident import Incident
from dmfpeer.core.paths.quality import Quality
from dmfpeer.core.paths.table import OUTGOING, Paths
from dmfpeer.core.records.ends import Many
from dmfpeer.core.records.predictions import predict
from dmfpeer.core.records.table import Records
from dmfpeer.model.vectors import Floats


class Expected(NamedTuple):
    rtt_ms: Floats  # NaN where nothing is known
    noise_ms: Floats
    loss: Floats
    faults: list[tuple[Incident, Mask]]  # the known ones, and the paths that each lies on


class Past:
    def __init__(
        self, context: Context, records: Records, paths: Paths, quality: Quality, effects: Effects
    ) -> None:
        self._tuning = context.config.tuning
        self._records, self._paths, self._quality, self._effects = records, paths, quality, effects

    def expected(self, rows: Rows, but_for: Incident | None = None) -> Expected:
        """A path that was never measured borrows its prediction, and the doubt that goes with it."""
        paths, tuning = self._paths, self._tuning
        predicted_ms, low_ms, high_ms = predict(self._records, SELF, rows, Many)
        past_ms = paths.rtt_ms[rows, OUTGOING].astype(np.float64)
        measured = (past_ms > 0) & ~self._records.void(SELF, rows, paths.measured_at[rows])
        rtt_ms = np.where(measured, past_ms, predicted_ms) + paths.excess_ms[rows]
        noise_ms = np.maximum(self._quality.jitter_ms(SELF, rows, rtt_ms, Many), 0)
        noise_ms = np.fmax(1.5 * noise_ms, tuning.past_share * rtt_ms + tuning.surprise_floor_ms)
        noise_ms = np.hypot(noise_ms, np.where(measured, 0, (high_ms - low_ms) / 3))
        passed, faults = 1 - self._quality.background(rows), []
        for incident, hit in self._effects.on(SELF, rows, Many):
            if but_for and incident.id == but_for.id:
                rtt_ms -= hit * incident.fault.delay_ms
            else:
                faults.append((incident, hit))
                passed *= 1 - hit * incident.fault.loss * (incident.fault.family == "loss")
        return Expected(rtt_ms, noise_ms, np.minimum(1 - passed, 0.9), faults)
