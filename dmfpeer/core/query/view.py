"""The one way to read a peer. REST, metrics and the simulator all ask here, and none of them changes it."""

import contextlib
import ipaddress
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.columns import Mask, Rows
from dmfpeer.core.members.cards import ALIVE, FREE, TARGET, Card, member_id, target_id
from dmfpeer.core.parts import Parts
from dmfpeer.core.query.estimator import Answer, Estimator
from dmfpeer.core.query.notes import NoteIndex
from dmfpeer.core.query.status import Status
from dmfpeer.core.records.ends import Many, One
from dmfpeer.model.vectors import Floats

MAX_REMEMBERED_TAGS = 256
# The intervals of this many pairs take as long as a further call of the estimator.
MANY_ROWS = 3000


class UnknownHost(LookupError):
    """No member or target has this name or address. The message says so, for the user."""


class View:
    def __init__(self, parts: Parts) -> None:
        self.config = parts.context.config
        self.status = Status(parts)
        self.generation = 0  # rises at each tick, and when a member or a cut changes
        self._members = parts.members
        self._notes = NoteIndex(parts.members, parts.records)
        self.distance = Estimator(One, parts, self._notes).estimate
        self._estimate_many = Estimator(Many, parts, self._notes).estimate
        self._resolved: dict[str, int] = {}
        self._tagged: dict[tuple[str, str], Mask] = {}

    @property
    def cards(self) -> Sequence[Card]:
        """By row."""
        return self._members.cards

    def ids(self, rows: Rows) -> NDArray[np.uint64]:
        return self._members.ids[rows]

    def hosts(self, states: Sequence[int] = range(FREE)) -> Rows:
        return np.flatnonzero(np.isin(self._members.state, states))

    def select(self, tags: Mapping[str, str], *, targets: bool = False) -> Rows:
        """The live members that have all of these tags. Targets have no tags."""
        members = self._members
        chosen = members.state == ALIVE
        if targets and not tags:
            chosen |= members.state == TARGET
        for key, value in tags.items():
            tagged = self._tagged.get((key, value))
            if tagged is None or len(tagged) != len(chosen):
                tagged = np.array([card.tags.get(key) == value for card in members.cards])
                if len(self._tagged) < MAX_REMEMBERED_TAGS:
                    self._tagged[key, value] = tagged
            chosen &= tagged
        return np.flatnonzero(chosen)

    def resolve(self, text: str) -> int:
        """The row of a host, given its name in any letter case or a member's address."""
        row = self._resolved.get(text)
        if row is None:
            row = self._look_up(text)
            if len(self._resolved) < 2 * len(self._members):
                self._resolved[text] = row
        return row

    def is_member_host(self, host: str) -> bool:
        return host in self._addresses

    def distances(self, a: int | Rows, b: Rows, now: float, interval: bool = True) -> Answer:
        """As `distance`, from one host to many or pair by pair. Without intervals it is quicker."""
        found = self._estimate_many(a, b, now, interval)
        return found._replace(source=found.source.astype(np.int8))

    def nearest(self, a: int, limit: int, tags: Mapping[str, str], now: float) -> tuple[Rows, Answer]:
        """The live members that `a` is known or predicted to reach, nearest first, with their answers."""
        rows = self.select(tags)
        rows = rows[rows != a]
        if len(rows) > limit + MANY_ROWS:
            rows = rows[smallest(self.distances(a, rows, now, interval=False).rtt_ms, limit)]
        found = self.distances(a, rows, now)
        best = smallest(found.rtt_ms, limit)
        return rows[best], Answer(*(column[best] for column in found))

    def expire(self) -> None:
        self.generation += 1

    def card_changed(self, _row: int) -> None:
        self.expire()
        self._resolved.clear()
        self._tagged.clear()
        self.__dict__.pop("_addresses", None)

    def note_changed(self, row: int) -> None:
        self._notes.changed(row)

    @cached_property
    def _addresses(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for row, card in enumerate(self._members.cards):
            if card.host:
                found.setdefault(card.host, []).append(row)
        return found

    def _look_up(self, text: str) -> int:
        members = self._members
        if text.isprintable():
            for host_id in (member_id(text), target_id(text)):
                if host_id in members.row_of:
                    return members.row_of[host_id]
        rows = self._addresses.get(text.rpartition(":")[0].strip("[]"), [])
        rows = [row for row in rows if members.cards[row].address == text]
        with contextlib.suppress(ValueError):
            rows = self._addresses.get(str(ipaddress.ip_address(text.strip("[]"))), [])
        rows = [row for row in rows if not members.down[row]] or rows[:1]
        if len(rows) > 1:
            raise UnknownHost(f"{len(rows)} members have the address {text!r}: give a name, or add the port")
        if not rows:
            raise UnknownHost(f"no member or target is called {text[:200]!r}: see `dmfpeer peers`")
        return rows[0]


def smallest(values: Floats, limit: int) -> Rows:
    """Places of the `limit` smallest finite values, in order."""
    places = np.argpartition(values, limit)[:limit] if len(values) > 4 * limit else np.arange(len(values))
    places = places[values[places].argsort(kind="stable")][:limit]
    return places[np.isfinite(values[places])]
