"""This peer's own record: published after a real change, and otherwise as a heartbeat."""

import math

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.gossip.reports import choose_reports, misfit
from dmfpeer.core.members.cards import ALIVE, SUSPECT, target_id
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.quality import Quality
from dmfpeer.core.paths.table import OUTGOING, Paths
from dmfpeer.core.records import layout, positions, quality
from dmfpeer.core.records.ends import Many
from dmfpeer.core.records.predictions import predict
from dmfpeer.core.records.table import Records
from dmfpeer.core.wire import Note
from dmfpeer.model.loss import residual_unit
from dmfpeer.model.position import Position, position_change
from dmfpeer.model.update import Fit
from dmfpeer.model.vectors import Floats


class Publisher:
    def __init__(
        self, context: Context, members: Members, records: Records, paths: Paths, quality: Quality
    ) -> None:
        self.version = 0
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records, self._paths, self._quality = members, records, paths, quality
        self._published = records.vectors[SELF].copy()
        self._published_tick = -math.inf
        self._position = Position()
        self._urgent_until = self._tuning.urgent_ticks
        self._has_news = False

    def continue_from(self, version: int) -> None:
        """Others hold this version of this peer's record. If it is from a former life, go past it."""
        if version > self.version:
            self.version, self._published_tick = version, -math.inf

    def hurry(self) -> None:
        """Something has happened that others should not wait for."""
        self._has_news, self._urgent_until = True, self._context.tick + self._tuning.urgent_ticks

    def consider(self, fit: Fit, position: Position, trained: bool) -> None:
        """After an update. A version rises by the size of the change, so that digests show who lacks most."""
        records, paths, tuning = self._records, self._paths, self._tuning
        rows = paths.measured()
        rows = rows[
            ~records.void(SELF, rows, paths.measured_at[rows]) & (self._members.state[rows] <= SUSPECT)
        ]
        rtt_ms = paths.rtt_ms[rows, OUTGOING].astype(np.float64)
        others = records.vectors.take(rows, axis=0)
        root = others @ records.mirror(records.vectors[SELF])
        predicted_ms = predict(records, SELF, rows, Many, interval=False)[0]
        predicted_root = np.where(predicted_ms > 0, np.sqrt(predicted_ms), root)
        in_site = records.in_own_sites()[rows]
        reports, note = choose_reports(rtt_ms, predicted_root, others, in_site, tuning), self._note()

        moved = (root - others @ records.mirror(self._published)) / residual_unit(rtt_ms, fit.typical_ms)
        moved = moved[~in_site]
        change = math.sqrt(moved @ moved / max(len(moved), 1)) / (tuning.publish_share * fit.spread)
        change = max(change, position_change(self._position, position) / tuning.position_share)
        if self._has_news or trained != records.trained[SELF] or self._targets_changed(note):
            change = tuning.largest_version_step
        elif self._context.tick >= self._published_tick + tuning.heartbeat_ticks(self._members.live):
            change = max(change, 1)
        elif np.isnan(records.usual[SELF]).sum() > np.isnan(quality.unpack(self._quality.own())).sum():
            change = max(change, 1)  # its loss or its jitter has just become known
        elif change < 1 and self._reports_changed(
            rows[reports], misfit(rtt_ms[reports], predicted_root[reports])
        ):
            change = 2
        if change >= 1:
            step = int(min(change, tuning.largest_version_step))
            self.version = min(self.version + step, layout.MAX_VERSION)
            self._position = position
            self._publish(fit, trained, rows[reports], note)

    def _publish(self, fit: Fit, trained: bool, reports: Rows, note: Note | None) -> None:
        members, records, paths, now = self._members, self._records, self._paths, self._context.now
        numbers = np.zeros(layout.REPORT_AGE + layout.REPORTS)
        numbers[layout.STEADY] = now - records.steady_since[SELF]
        numbers[layout.URGENT] = self._context.tick < self._urgent_until
        traits = fit.typical_ms, fit.spread, fit.deviation, trained * fit.width
        numbers[layout.FIRST_TRAIT : layout.REPORT_RTT] = traits
        numbers[layout.REPORT_RTT :][: len(reports)] = paths.rtt_ms[reports, OUTGOING]
        numbers[layout.REPORT_AGE :][: len(reports)] = now - paths.measured_at[reports]
        own_id, peers = members.ids.item(SELF), members.short_ids[reports]
        record = layout.pack(own_id, self.version, peers, numbers, fit.learned)
        records.store(np.array([SELF]), record, [note] if note else [], now, positions.pack(self._position))
        records.use_quality(SELF, self._quality.own())
        self._published, self._published_tick = records.vectors[SELF].copy(), self._context.tick
        self._has_news = False

    def _differ(self, old_ms: float, new_ms: float) -> bool:
        return abs(new_ms - old_ms) > self._tuning.reported_margin_ms(old_ms)

    def _reports_changed(self, reports: Rows, misfits: Floats) -> bool:
        """Whether others would now answer a pair wrongly, or miss this peer's nearest."""
        records, short_ids = self._records, self._members.short_ids
        published_ms = records.numbers[SELF, layout.REPORT_RTT : layout.REPORT_AGE].tolist()
        published = dict(zip(records.reported[SELF].tolist(), published_ms, strict=True))
        worst = max(misfits.tolist(), default=0)
        for place, (row, error) in enumerate(zip(reports.tolist(), misfits.tolist(), strict=True)):
            old_ms = published.get(short_ids.item(row))
            missing = old_ms is None and (place == 0 or error == worst > self._tuning.misfit_share)
            if missing or (old_ms and self._differ(old_ms, self._paths.rtt_ms.item(row, OUTGOING))):
                return True
        return False

    def _targets_changed(self, note: Note | None) -> bool:
        old, new = (each.targets if each else {} for each in (self._records.notes.get(SELF), note))
        return old.keys() != new.keys() or any(self._differ(old[n][0] or 0, new[n][0] or 0) for n in new)

    def _note(self) -> Note | None:
        members, paths = self._members, self._paths
        targets: dict[str, tuple[float | None, float]] = {}
        for name in self._context.config.targets:
            path = paths[row := members.row_of[target_id(name)]]
            if paths.cut[row]:
                targets[name] = None, 0.0
            elif path.samples:
                targets[name] = paths.rtt_ms.item(row, OUTGOING), paths.age_s(row)
        if not paths.cuts and not targets:
            return None
        cut = np.flatnonzero(paths.cut & (members.state == ALIVE))[: limits.MAX_LISTED_CUTS]
        tags = {name: each for name, each in self._context.config.target_tags.items() if name in targets}
        return Note(members.ids.item(SELF), members.short_ids[cut].astype("<u4").tobytes(), targets, tags)
