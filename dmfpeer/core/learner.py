"""Running the update on a timer, and publishing the result when it has really changed."""

import random

import numpy as np

from dmfpeer.core import limits, records
from dmfpeer.core.cards import ALIVE, LEFT, SUSPECT
from dmfpeer.core.config import PeerConfig
from dmfpeer.core.directory import NEVER, SELF, Rows
from dmfpeer.core.links import NEAR_LINKS, choose_links, misfit
from dmfpeer.core.membership import Membership
from dmfpeer.core.samples import OUTGOING, Samples
from dmfpeer.core.sites import ANCHOR, choose_anchor
from dmfpeer.core.targets import Targets
from dmfpeer.core.watch import Watch
from dmfpeer.core.wire import Note
from dmfpeer.model.loss import residual_unit
from dmfpeer.model.quantile import quantile
from dmfpeer.model.update import TRAINED_STEPS, Evidence, Fit, first_fit, improve
from dmfpeer.model.vectors import RANK, Floats, from_learned

# Ticks between updates: after the first steps (one a tick), while eager, once settled, and while nothing
# has been worth publishing.
YOUNG_STEPS = 25
EAGER_EVERY, SETTLED_EVERY, QUIET_EVERY = 3, 5, 10
# In a larger cluster the neighbors' vectors arrive more slowly. A peer waits a tick more for so many members.
MEMBERS_PER_TICK, MAX_EXTRA_TICKS = 140, 5
# Beyond this many members each update learns less, down to this share, and a fit stays young for longer.
FULL_PACE_MEMBERS, SLOWEST_PACE = 1000, 0.5
# Measured peers (or half of those in reach), before the vectors may answer.
TRAINED_PEERS = 6
# A change of the predictions by this share of the spread is worth publishing.
PUBLISH_SHARE = 0.2
# A version goes up by the size of the change, so that digests show who lacks the most.
MAX_VERSION_STEP = 32
# For this many ticks after a start, a shift or a cut, records are pushed instead of waiting to be asked for.
URGENT_TICKS = 40
# Unmeasured members that show the update what its interval is for.
UNMEASURED_SAMPLE = 256
# A published link that has moved by this share is published again.
LINK_CHANGE_SHARE = 0.05


def heartbeat_ticks(members: int) -> int:
    """A record is published at least this often: as often as gossip can carry everyone's."""
    return max(30, members // 4)


class Learner:
    def __init__(
        self,
        config: PeerConfig,
        membership: Membership,
        samples: Samples,
        watch: Watch,
        targets: Targets,
        rng: random.Random,
    ) -> None:
        self.fit: Fit | None = None
        self.version = 0
        self._config = config
        self._membership = membership
        self._directory = membership.directory
        self._samples = samples
        self._watch = watch
        self._targets = targets
        self._seed = np.array([[rng.gauss() for _ in range(RANK + 1)] for _ in range(2)])
        self._published = np.zeros_like(self._directory.vectors[SELF])
        self._trained = False
        self._ticks = 0
        self._due = 0
        self._shifted_until = 0
        self._urgent_until = URGENT_TICKS
        self._published_tick = 0
        self._events = (0, 0)  # the counts of shifts and of changes to cuts, as last published

    def outbid(self, version: int) -> None:
        """Others hold this version of this peer's record. If it is from a former life, go past it."""
        if version > self.version:
            self.version = version
            self._published_tick = -limits.MAX_MEMBERS

    def resume(self, fit: Fit) -> None:
        self.fit = fit
        self._trained = fit.steps >= TRAINED_STEPS
        self._published_tick = -limits.MAX_MEMBERS

    def start_over(self) -> None:
        """Drop the vectors, and the record that others could still be sent."""
        self.fit, self._trained = None, False
        self._directory.version[SELF] = self._directory.traits[SELF] = 0
        self._published_tick = -limits.MAX_MEMBERS
        self._due, self._urgent_until = 0, self._ticks + URGENT_TICKS

    def tick(self, now: float, eager: bool) -> None:
        self._ticks += 1
        events = (self._samples.shifts, self._watch.cut_changes)
        eventful = events != self._events
        if eventful:
            if events[0] != self._events[0]:
                self._shifted_until = self._ticks + YOUNG_STEPS
            self._events = events
            self._urgent_until = self._ticks + URGENT_TICKS
        elif self._ticks < self._due:
            return
        directory = self._directory
        valid = directory.measured_at >= np.maximum(directory.steady_since, NEVER / 2)
        measured = (valid & (directory.state <= LEFT)).nonzero()[0]
        if self.fit is None:
            rtt_ms = directory.rtt_ms[directory.rtt_ms > 0].astype(np.float64)
            if not len(rtt_ms) and not eventful and not self._targets.own_reports(now):
                return
            self.fit = first_fit(quantile(rtt_ms, 0.5) if len(rtt_ms) else 1.0, self._seed)
        fit = self.fit = self._step(self.fit, measured)
        young = fit.steps < YOUNG_STEPS or self._ticks < self._shifted_until
        self._consider_publishing(fit, measured, now, eventful)
        quiet = self._ticks - self._published_tick > QUIET_EVERY
        every = QUIET_EVERY if quiet else EAGER_EVERY if eager else SETTLED_EVERY
        every += min(self._membership.live // MEMBERS_PER_TICK, MAX_EXTRA_TICKS)
        self._due = self._ticks + (1 if young else every)

    def _step(self, fit: Fit, measured: Rows) -> Fit:
        directory, samples = self._directory, self._samples
        usable = directory.traits[:, records.TYPICAL] > 0
        usable[list(samples.held_out)] = False
        rows = measured[usable[measured]]
        if not len(rows):
            return fit
        traits = directory.traits.take(rows, axis=0).astype(np.float64)
        usable[measured] = usable[SELF] = False
        unmeasured = usable.nonzero()[0]
        others = directory.vectors.take(unmeasured[:: len(unmeasured) // UNMEASURED_SAMPLE + 1], axis=0)
        evidence = Evidence(
            rtt_ms=directory.rtt_ms.take(rows, axis=0).T.astype(np.float64, order="C"),
            vectors=directory.vectors.take(rows, axis=0),
            spreads=traits[:, records.SPREAD],
            deviations=traits[:, records.DEVIATION],
            widths=traits[:, records.WIDTH],
            drift=samples.drift(rows),
            unmeasured=max(1 - (len(rows) + len(samples.held_out)) / max(self._membership.live - 1, 1), 0),
            pace=min(max(FULL_PACE_MEMBERS / self._membership.live, SLOWEST_PACE), 1),
            unmeasured_roots=(others @ directory.mirror(SELF)).astype(np.float64),
        )
        enough = min(
            TRAINED_PEERS, self._config.neighbors, (self._membership.live - len(self._watch.cut)) / 2
        )
        fit = improve(fit, evidence, self._seed)
        self._trained = fit.steps >= TRAINED_STEPS and len(rows) + len(samples.held_out) >= enough
        return fit

    def _consider_publishing(self, fit: Fit, measured: Rows, now: float, eventful: bool) -> None:
        directory = self._directory
        vectors = from_learned(fit.learned)
        directory.vectors[SELF] = vectors
        width = fit.width if self._trained else 0.0
        answerable = (directory.state[measured] <= SUSPECT) & (directory.rtt_ms[measured, OUTGOING] > 0)
        rows = measured[answerable & (directory.measured_at[measured] >= directory.steady_since[SELF])]
        rtt_ms = directory.rtt_ms[rows, OUTGOING].astype(np.float64)
        others = directory.vectors.take(rows, axis=0)
        root = others @ directory.mirror(SELF)

        change = 0.0
        if len(rows):
            directory.vectors[SELF] = self._published
            moved = (root - others @ directory.mirror(SELF)) / residual_unit(rtt_ms, fit.typical_ms)
            directory.vectors[SELF] = vectors
            change = float(moved @ moved / len(rows)) ** 0.5 / (PUBLISH_SHARE * fit.spread)
        links = choose_links(rtt_ms, root, others, choose_anchor(directory, rows, rtt_ms, fit.typical_ms))

        note = self._note(now)
        was_trained = directory.traits[SELF, records.WIDTH] > 0
        if eventful or self._trained != was_trained or self._targets.changed(directory.notes.get(SELF), note):
            change = MAX_VERSION_STEP
        elif self._ticks - self._published_tick >= heartbeat_ticks(self._membership.live):
            change = max(change, 1)
        elif change < 1 and self._links_changed(rows[links], misfit(rtt_ms[links], root[links])):
            change = 2
        if change < 1 and self.version:
            return

        numbers = np.zeros(records.LINK_AGE + records.LINKS)
        numbers[records.STEADY] = now - directory.steady_since[SELF]
        numbers[records.URGENT] = self._ticks < self._urgent_until
        numbers[records.FIRST_TRAIT : records.LINK_RTT] = fit.typical_ms, fit.spread, fit.deviation, width
        numbers[records.LINK_RTT :][: len(links)] = rtt_ms[links]
        numbers[records.LINK_AGE :][: len(links)] = now - directory.measured_at[rows[links]]
        self.version = min(self.version + int(min(max(change, 1), MAX_VERSION_STEP)), records.MAX_VERSION)
        peers = directory.short_ids()[rows[links]]
        record = records.pack(directory.ids.item(SELF), self.version, peers, numbers, fit.learned)
        steady_since = directory.steady_since[SELF]
        directory.store(np.array([SELF]), record, now)
        directory.steady_since[SELF] = steady_since
        self._targets.take_note(SELF, note)
        self._published = vectors
        self._published_tick = self._ticks

    def _links_changed(self, links: Rows, errors: Floats) -> bool:
        """Whether others would now answer a pair wrongly, or miss this peer's nearest or its anchor."""
        directory = self._directory
        record = directory.records[SELF]
        published = dict(
            zip(record["peers"].tolist(), record["numbers"][records.LINK_RTT :].tolist(), strict=False)
        )
        for place, (row, error) in enumerate(zip(links.tolist(), errors.tolist(), strict=True)):
            old_ms = published.get(directory.short_ids().item(row))
            if old_ms is None:
                if place <= ANCHOR or (place == NEAR_LINKS and error > 2 * LINK_CHANGE_SHARE):
                    return True
            elif abs(directory.rtt_ms.item(row, OUTGOING) - old_ms) > LINK_CHANGE_SHARE * old_ms + 0.05:
                return True
        return False

    def _note(self, now: float) -> Note | None:
        directory = self._directory
        cut = sorted(row for row in self._watch.cut if directory.state[row] == ALIVE)[
            : limits.MAX_LISTED_CUTS
        ]
        reports = self._targets.own_reports(now)
        if not cut and not reports:
            return None
        return Note(directory.ids.item(SELF), directory.short_ids()[cut].astype("<u4").tobytes(), reports)
