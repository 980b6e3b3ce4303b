"""How often a peer asks for records, and for how many bytes of them.

An eager peer asks every tick. Afterward the gap between its full exchanges grows, until it is at rest.
"""

from dmfpeer.core import limits
from dmfpeer.core.context import Context
from dmfpeer.core.learning.learner import Learner
from dmfpeer.core.members.table import Members


class Pace:
    def __init__(self, context: Context, members: Members, learner: Learner) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._learner = members, learner
        self.syncing = False  # the last reply could not hold all the members that this peer lacks
        self._moved_share = 0.0  # of the records that arrive: those with other sites than the last one had
        self._asked_at = 0  # the tick

    @property
    def forming(self) -> bool:
        """In a large fleet, sites may still be forming when a peer's own eagerness has ended."""
        return self._context.tick < self._tuning.forming_ticks(self._members.live)

    @property
    def eager(self) -> bool:
        return self._learner.eager or (self.forming and self._moved_share > self._tuning.forming_share)

    @property
    def resting(self) -> bool:
        return not self.eager and self._learner.gap_ticks == self._tuning.resting_ticks

    @property
    def waited(self) -> float:
        """The share of the gap that has passed."""
        gap = 1 if self.eager or self.syncing else self._learner.gap_ticks
        return (self._context.tick - self._asked_at) / gap

    def room(self) -> int:
        """For a full exchange that begins now."""
        tick, tuning = self._context.tick, self._tuning
        waited, self._asked_at = tick - self._asked_at, tick
        return tuning.most_room_bytes if self.syncing else tuning.room_bytes(tick, self.eager, waited)

    def arrived(self, records: int, moved: int) -> None:
        self._moved_share += (moved - records * self._moved_share) / (records + limits.MAX_COMPARED)
