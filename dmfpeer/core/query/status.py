"""A peer's account of itself and of its members, as plain data."""

from collections import Counter
from typing import Any

import numpy as np

from dmfpeer.core.columns import SELF, Mask, Rows
from dmfpeer.core.members.cards import ALIVE, FREE, STATE_NAMES, TARGET
from dmfpeer.core.parts import Parts
from dmfpeer.core.records.layout import WIDTH
from dmfpeer.model.vectors import MODEL_ID, RANK


class Status:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._started_at = parts.context.now

    @property
    def alone(self) -> bool:
        return self._parts.members.live == 1

    @property
    def cuts(self) -> int:
        return self._parts.paths.cuts

    @property
    def rejected(self) -> Counter[str]:
        return self._parts.context.rejected.copy()

    def member_counts(self) -> dict[str, int]:
        """Hosts in each state, this one included."""
        counts = np.bincount(self._parts.members.state, minlength=FREE).tolist()
        return dict(zip(STATE_NAMES, counts, strict=False))

    def up(self) -> Mask:
        """By row: the live members, and the targets that are not known to be down."""
        members = self._parts.members
        found: Mask = (members.state == ALIVE) | ((members.state == TARGET) & ~members.down)
        return found

    def predictable(self) -> Mask:
        """By row: all but the targets that have too few probers to be given vectors."""
        found: Mask = (self._parts.members.state != TARGET) | self._parts.records.trained
        return found

    def problems(self) -> list[str]:
        """What the operator should fix, each with its cause and cure."""
        parts = self._parts
        found = parts.identity.problems()
        if not parts.identity.yielding:
            found += parts.suspicion.problems() + ([] if parts.suspicion.isolated else parts.paths.problems())
        return found + parts.seeds.problems() if self.alone else found

    def why_not_ready(self, told_to_join: bool) -> str | None:
        """A peer that was told of no others is a cluster of one, and ready."""
        parts = self._parts
        if parts.identity.yielding:
            return "another host holds this peer's name"
        if parts.suspicion.isolated:
            return "this peer is isolated: no other member answers"
        if told_to_join and self.alone and not parts.seeds.only_self:
            return "no other member has been reached"
        if told_to_join and not self.alone and not len(parts.paths.measured()):
            return "no RTT has been measured yet"
        return None

    def of_host(self, row: int, now: float) -> dict[str, Any]:
        records, state = self._parts.records, self._parts.members.state.item(row)
        age_s = round(max(now - records.published_at.item(row), 0), 1)
        trained = records.traits.item(row, WIDTH) > 0
        probers = {"probers": len(self._parts.targets.reports.get(row, ()))} if state == TARGET else {}
        # A card keeps the health that its member last gave.
        services = {
            name: {"port": offer.port, "healthy": offer.healthy and state == ALIVE}
            for name, offer in self._parts.members.cards[row].services.items()
        }
        return {
            "state": STATE_NAMES[state],
            "vectors_age_s": age_s if trained else None,
            "services": services,
            **probers,
        }

    def of_self(self, now: float) -> dict[str, Any]:
        parts = self._parts
        members, fit, measured = parts.members, parts.learner.fit, parts.paths.measured()
        scores = parts.accuracy.recent()
        errors = sorted(round(score.relative_error, 4) for score in scores)
        # Where most pairs are measured, intervals are sized for those, which a held-out pair cannot test.
        sparse = len(measured) <= (1 - parts.context.config.tuning.sparse_share) * (members.live - 1)

        within = sum(score.within for score in scores)

        def names(rows: Rows) -> list[str]:
            return sorted(members.cards[row].name for row in rows.tolist())

        vectors = None
        if fit:
            (*x, a), (*y, b) = fit.learned.round(5).tolist()
            vectors = dict(x=x, y=y, x_bias=a, y_bias=b, spread=round(fit.spread, 4), updates=fit.steps)  # noqa: C408
        return {
            "uptime_s": round(now - self._started_at, 1),
            "members": self.member_counts(),
            "model": MODEL_ID,
            "rank": RANK,
            "trained": bool(parts.records.traits[SELF, WIDTH]),
            "settled": not parts.learner.eager,
            "vectors": vectors,
            "neighbors": names(parts.neighbors.rows),
            "measured": names(measured),
            "unreachable": names(np.flatnonzero(parts.paths.cut & members.callable)),
            "accuracy": {
                "samples": len(errors),
                "median_relative_error": errors[len(errors) // 2] if errors else None,
                "p90_relative_error": errors[len(errors) * 9 // 10] if errors else None,
                "interval_coverage": round(within / len(scores), 4) if scores and sparse else None,
            },
        }
