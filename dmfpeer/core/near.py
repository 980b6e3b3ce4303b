"""The search for a peer's nearest member, and for the others of its site, which the vectors cannot rank."""

import random

import numpy as np

from dmfpeer.core import records
from dmfpeer.core.directory import NEVER, SELF, Directory, Rows
from dmfpeer.core.samples import OUTGOING
from dmfpeer.core.sites import ANCHOR, SITE_SHARE
from dmfpeer.model.credibility import credibility
from dmfpeer.model.update import MATE_SHARE
from dmfpeer.model.vectors import MIRROR, unbounded_rtt

# The search stops after this many tries that did not shorten the nearest RTT by NEAR_GAIN: in a rack,
# every host could be the nearest, and it matters little which is. It earns a try back now and then.
NEAR_TRIES, NEAR_GAIN, NEAR_RETRY_TICKS = 10, 0.2, 300
# The share of the tries that go to a member that the vectors themselves put nearer than the nearest.
PREDICTED_SHARE = 0.3
# Members whose RTTs to a candidate are compared with this peer's own, and candidates compared.
LANDMARKS, MAX_CANDIDATES = 32, 2048
# A peer seeks out this many members of its site, its mates. After that it only looks for their anchors.
MATES = 6
# A mate's mate is measured if it is predicted at this many times the RTT by way of the mate.
MATE_EXCESS = 2


def thinned(rows: Rows, count: int, rng: random.Random) -> Rows:
    """At most `count` of the rows, each as likely as any other."""
    stride = len(rows) // count + 1
    return rows[rng.randrange(stride) :: stride]


class NearSearch:
    def __init__(self, directory: Directory, rng: random.Random) -> None:
        self._directory = directory
        self._rng = rng
        self._best_ms = np.inf
        self._tries = 0.0

    def tick(self) -> None:
        self._tries = max(self._tries - 1 / NEAR_RETRY_TICKS, 0)

    def choose(self, candidates: Rows) -> int | None:
        """The one of these unmeasured members to try next, if any is worth it."""
        directory = self._directory
        typical_ms, _, _, width, nearest_ms = directory.traits[SELF].tolist()
        candidates = candidates[directory.traits[candidates, records.WIDTH] > 0]
        if not width or not len(candidates):
            return None
        mates = (directory.rtt_ms[:, OUTGOING] < MATE_SHARE * typical_ms).nonzero()[0]
        if len(mates) and (row := self._mates_mate(candidates, mates, typical_ms)) is not None:
            return row
        if nearest_ms < self._best_ms * (1 - NEAR_GAIN):
            self._best_ms, self._tries = nearest_ms, 0.0
        if self._tries > NEAR_TRIES - 1:
            return None
        within_ms = max(nearest_ms, SITE_SHARE * typical_ms) if len(mates) < MATES else nearest_ms
        row = self._most_alike(thinned(candidates, MAX_CANDIDATES, self._rng), within_ms, typical_ms)
        self._tries += row is not None
        return row

    def _mates_mate(self, candidates: Rows, mates: Rows, typical_ms: float) -> int | None:
        """A member that a mate's links put within the site, and the prediction much farther away."""
        directory = self._directory
        followed = slice(None) if len(mates) < MATES else slice(ANCHOR, ANCHOR + 1)
        links_ms = directory.records["numbers"][mates, records.LINK_RTT : records.LINK_AGE][:, followed]
        relayed_ms = directory.rtt_ms[mates, OUTGOING, None] + links_ms
        short = relayed_ms < MATE_SHARE * typical_ms
        named, first = np.unique(directory.links[mates, followed][short], return_index=True)
        places, links = (directory.short_ids()[candidates, None] == named).nonzero()
        if not len(places):
            return None
        rows = candidates[places]
        excess = (
            unbounded_rtt(directory.vectors[rows] @ directory.mirror(SELF)) / relayed_ms[short][first[links]]
        )
        return int(rows[excess.argmax()]) if excess.max() > MATE_EXCESS else None

    def _most_alike(self, candidates: Rows, within_ms: float, typical_ms: float) -> int | None:
        """The member most likely to be within this RTT, if one could be.

        Two hosts are at least as far apart as their RTTs to any third differ. That finds them where the
        prediction does not: two remote hosts that are next to each other are predicted to be far apart,
        because each is far from everyone else.
        """
        directory = self._directory
        vectors = directory.vectors.take(candidates, axis=0)
        measured = ((directory.measured_at > NEVER) & (directory.traits[:, records.WIDTH] > 0)).nonzero()[0]
        if not len(measured):
            return None
        landmarks = measured[:: len(measured) // LANDMARKS + 1]
        mirrors = (directory.vectors[landmarks] * directory.directions).take(MIRROR, axis=1)
        differences = np.square(vectors @ mirrors.T)
        differences -= np.square(mirrors @ directory.vectors[SELF])
        hopes_ms = [np.sqrt(np.square(differences).mean(axis=1))]
        if self._rng.random() < PREDICTED_SHARE:
            spreads = directory.traits[candidates, records.SPREAD].astype(np.float64)
            sound = credibility(vectors, spreads, typical_ms) > 0.5
            hopes_ms.insert(0, np.where(sound, unbounded_rtt(vectors @ directory.mirror(SELF)), np.inf))
        for hope_ms in hopes_ms:
            if hope_ms.min() < within_ms:
                return int(candidates[hope_ms.argmin()])
        return None
