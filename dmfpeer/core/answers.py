"""What a peer answers about a pair of hosts: the best that it knows, with its source, age and interval.

`_observed` ranks everything that overrides the model, for one pair. Answers for many pairs predict them
all at once, and ask `_observed` only about the few that something is known of.
"""

import contextlib
import ipaddress
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core import records
from dmfpeer.core.cards import ALIVE, DEAD, FREE, LEFT, SUSPECT, TARGET, member_id, target_id
from dmfpeer.core.directory import NEVER, SELF, Rows
from dmfpeer.core.peer import Peer
from dmfpeer.core.predictions import predict, predict_all, predict_many
from dmfpeer.core.targets import FAILED_PROBES
from dmfpeer.model.vectors import Floats

PREDICTED, MEASURED, SAME_HOST, UNREACHABLE, UNKNOWN = range(5)
SOURCES = ("predicted", "measured", "self", "unreachable", "unknown")

# A measurement gives way to the prediction after this many ticks, or three rounds of the neighbors if longer.
FRESH_TICKS = 400
# Another peer's measurement comes without its jitter, and is published again only once it moves this much.
REPORTED_MARGIN = 0.05

_PEERS = struct.Struct(f"<{records.LINKS}I")
_PEERS_AT = records.RECORD.fields["peers"][1]  # type: ignore[index]
_NAN = float("nan")

# The source, the RTT, its interval's ends, and when it was learned; NaN where there is none.
Observation = tuple[int, float, float, float, float]


class UnknownHost(LookupError):
    """No member or target has this name or address. The message says so, for the user."""


class Distance(NamedTuple):
    source: str
    rtt_ms: float | None
    predicted_ms: float | None
    low_ms: float | None
    high_ms: float | None
    age_s: float | None


@dataclass(frozen=True, slots=True)
class Distances:
    """Columns with one entry a pair. NaN stands for None, and `source` indexes SOURCES."""

    source: NDArray[np.int8]
    rtt_ms: Floats
    predicted_ms: Floats
    low_ms: Floats
    high_ms: Floats
    age_s: Floats

    def take(self, places: Rows) -> "Distances":
        return Distances(*(getattr(self, name)[places] for name in self.__slots__))


class Answers:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.directory = peer.directory
        self._fresh_s = max(FRESH_TICKS, 3 * peer.config.neighbors) * peer.config.interval_s
        self._roster = -1
        self._resolved: dict[str, int] = {}
        self._addresses: dict[str, list[int]] = {}
        self._tagged: dict[tuple[str, str], NDArray[np.bool_]] = {}

    def resolve(self, text: str) -> int:
        """The row of a host, given its name in any letter case or a member's address."""
        self._follow_roster()
        row = self._resolved.get(text)
        if row is None:
            row = self._look_up(text)
            if len(self._resolved) < 2 * len(self.directory):
                self._resolved[text] = row
        return row

    def select(self, tags: Mapping[str, str], *, targets: bool = False) -> Rows:
        """The live members that have all of these tags. Targets have no tags."""
        directory = self.directory
        chosen = directory.state == ALIVE
        if targets and not tags:
            chosen |= directory.state == TARGET
        self._follow_roster()
        for key, value in tags.items():
            tagged = self._tagged.get((key, value))
            if tagged is None or len(tagged) != len(chosen):
                tagged = np.array([card.tags.get(key) == value for card in directory.cards])
                if len(self._tagged) < 256:
                    self._tagged[key, value] = tagged
            chosen &= tagged
        return np.flatnonzero(chosen)

    def distance(self, a: int, b: int, now: float) -> Distance:
        prediction = (0.0, 0.0, 0.0) if a == b else predict(self.directory, a, b)
        if observed := self._observed(a, b, now):
            source, rtt_ms, low_ms, high_ms, at = observed
            predicted_ms = prediction[0] if prediction else None
            age_s = max(now - at, 0.0) if at == at else None
            if source in (UNREACHABLE, UNKNOWN):
                return Distance(SOURCES[source], None, predicted_ms, None, None, age_s)
            return Distance(SOURCES[source], rtt_ms, predicted_ms, low_ms, high_ms, age_s)
        if prediction is None:
            return Distance("unknown", None, None, None, None, None)
        rtt_ms, low_ms, high_ms = prediction
        published_at = self.directory.published_at
        age_s = max(now - min(published_at.item(a), published_at.item(b)), 0.0)
        return Distance("predicted", rtt_ms, rtt_ms, low_ms, high_ms, age_s)

    def distances(self, a: int | Rows, b: Rows, now: float) -> Distances:
        """From one host to many, or pair by pair."""
        directory = self.directory
        predicted_ms, low_ms, high_ms = predict_many(directory, a, b)
        unknown = np.isnan(predicted_ms)
        source = np.where(unknown, UNKNOWN, PREDICTED).astype(np.int8)
        at = np.where(unknown, np.nan, np.minimum(directory.published_at[a], directory.published_at[b]))
        predicted_ms[a == b] = 0
        rtt_ms = predicted_ms.copy()

        places = np.flatnonzero(self._maybe_observed(a, b))
        size = len(directory.cards)
        pairs = (a if isinstance(a, int) else a[places]) * size + b[places]
        repeats: Rows | slice = slice(None)
        if not isinstance(a, int):
            pairs, repeats = np.unique(pairs, return_inverse=True)
        nothing = (PREDICTED, _NAN, _NAN, _NAN, _NAN)
        found = [self._observed(pair // size, pair % size, now) or nothing for pair in pairs.tolist()]
        if found:
            table = np.array(found)[repeats]
            hit = table[:, 0] != PREDICTED
            places = places[hit]
            source[places], rtt_ms[places], low_ms[places], high_ms[places], at[places] = table[hit].T
        return Distances(source, rtt_ms, predicted_ms, low_ms, high_ms, np.maximum(now - at, 0))

    def rtts(self, a: int, rows: Rows, now: float) -> Floats:
        """Only the `rtt_ms` of `distances`, several times faster: for ranking many hosts."""
        rtt_ms = predict_all(self.directory, a)[rows]
        places = np.flatnonzero(self._maybe_observed(a, rows))
        for place, row in zip(places.tolist(), rows[places].tolist(), strict=True):
            if observed := self._observed(a, row, now):
                rtt_ms[place] = observed[1]
        return rtt_ms

    def nearest(self, a: int, limit: int, tags: Mapping[str, str], now: float) -> tuple[Rows, Distances]:
        """The live members that `a` is known or predicted to reach, nearest first."""
        rows = self.select(tags)
        rows = rows[rows != a]
        rows = rows[smallest(self.rtts(a, rows, now), limit)]
        found = self.distances(a, rows, now)
        order = found.rtt_ms.argsort(kind="stable")  # the two passes may differ in the last digit
        return rows[order], found.take(order)

    def _observed(self, a: int, b: int, now: float) -> Observation | None:
        directory, peer = self.directory, self.peer
        if a == b:
            return SAME_HOST, 0.0, 0.0, 0.0, now
        if directory.down.item(a) or directory.down.item(b):
            return UNKNOWN if self._out_of_sight(a, b) else UNREACHABLE, _NAN, _NAN, _NAN, _NAN
        since = directory.steady_since
        oldest = max(now - self._fresh_s, since.item(a), since.item(b))
        directed = peer.config.directed
        own = b if a == SELF else a if b == SELF and not directed else None
        if own is not None and (own in peer.watch.cut or peer.targets.own.get(own, 0) >= FAILED_PROBES):
            return UNREACHABLE, _NAN, _NAN, _NAN, now

        best: Observation | None = None
        if own in peer.samples.filters and (at := directory.measured_at.item(own)) >= oldest:
            path = peer.samples.filters[own]
            best = MEASURED, path.rtt_ms, path.low_ms, path.high_ms, at
        for reporter, other in ((a, b),) if directed else ((a, b), (b, a)):
            if reporter == SELF or (best and own is not None and reporter not in directory.notes):
                continue
            rtt_ms, at = self._reported(reporter, other)
            if rtt_ms is None:
                # A later measurement by this peer shows that the path has healed.
                if not (best and own is not None and best[4] > at):
                    return UNREACHABLE, _NAN, _NAN, _NAN, at
            elif at >= oldest and not (best and (own is not None or best[4] >= at)):
                best = MEASURED, rtt_ms, rtt_ms * (1 - REPORTED_MARGIN), rtt_ms * (1 + REPORTED_MARGIN), at
        return best

    def _out_of_sight(self, a: int, b: int) -> bool:
        """Whether two hosts may reach each other, though one or both are dead as seen from here."""
        states = self.directory.state.item(a), self.directory.state.item(b)
        if SELF in (a, b) or LEFT in states:
            return False
        watch = self.peer.watch
        lost = [self.directory.state[row] in (SUSPECT, DEAD) or row in watch.failing for row in (a, b)]
        return DEAD in states and (watch.cut_off or all(lost))

    def _reported(self, reporter: int, other: int) -> tuple[float | None, float]:
        """What a member's record says of its path to a host (None if it fails), and when that was so."""
        directory = self.directory
        short_id = directory.short_ids().item(other)
        if note := directory.notes.get(reporter):
            if note.lists_cut(short_id):
                return None, directory.published_at.item(reporter)
            if report := self.peer.targets.reports.get(other, {}).get(reporter):
                return report[0], directory.published_at.item(reporter) - report[1]
        peers = _PEERS.unpack_from(directory.packed.data, reporter * records.RECORD.itemsize + _PEERS_AT)
        if short_id not in peers:
            return 0.0, NEVER
        link = peers.index(short_id)
        numbers = directory.records["numbers"]
        age_s = numbers.item(reporter, records.LINK_AGE + link)
        return numbers.item(reporter, records.LINK_RTT + link), directory.published_at.item(reporter) - age_s

    def _maybe_observed(self, a: int | Rows, b: Rows) -> NDArray[np.bool_]:
        """True for at least every pair that `_observed` knows something of."""
        directory = self.directory
        peers = directory.links
        if isinstance(a, int):
            hosts: NDArray[np.bool_] = directory.down | directory.down[a]
            if a == SELF:
                hosts |= (directory.tried_at > NEVER) | (directory.measured_at > NEVER)
                hosts |= directory.state == TARGET
            hosts[a] = hosts[SELF] = True
            hosts[directory.find_short(peers[a])] = True
            hosts[np.flatnonzero(peers == directory.short_ids()[a]) // records.LINKS] = True
            if directory.notes:
                hosts[self._noted_with(a)] = True
            return hosts.take(b)
        short_ids = directory.short_ids()
        noted = np.zeros(len(short_ids), bool)
        noted[list(directory.notes)] = True
        maybe: NDArray[np.bool_] = directory.down[a] | directory.down[b]
        maybe |= (a == b) | (a == SELF) | (b == SELF)
        for reporter, other in ((a, b), (b, a)):
            maybe |= noted[reporter] | (peers[reporter] == short_ids[other, None]).any(axis=1)
        return maybe

    def _noted_with(self, a: int) -> list[int]:
        """The hosts whose pair with `a` some note speaks of."""
        directory, reports = self.directory, self.peer.targets.reports
        short_id = directory.short_ids().item(a)
        rows = [row for row, note in directory.notes.items() if note.cuts and note.lists_cut(short_id)]
        rows += [*reports, *reports.get(a, ())]
        if note := directory.notes.get(a):
            rows += directory.find_short(np.frombuffer(note.cuts, "<u4")).tolist()
        return rows

    def _follow_roster(self) -> None:
        if self._roster != self.directory.roster_changes:
            self._roster = self.directory.roster_changes
            self._resolved, self._addresses, self._tagged = {}, {}, {}

    def _look_up(self, text: str) -> int:
        directory = self.directory
        if text.isprintable():
            for host_id in (member_id(text), target_id(text)):
                if host_id in directory.row_of:
                    return directory.row_of[host_id]
        if not self._addresses:
            for row, card in enumerate(directory.cards):
                if card.host and directory.state[row] != FREE:
                    self._addresses.setdefault(card.host, []).append(row)
                    self._addresses.setdefault(card.address, []).append(row)
        address = text
        with contextlib.suppress(ValueError):
            address = str(ipaddress.ip_address(text.strip("[]")))
        rows = self._addresses.get(address, [])
        rows = [row for row in rows if not directory.down[row]] or rows[:1]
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
