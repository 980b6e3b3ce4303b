"""The one way to read a peer. REST, metrics and the simulator all ask here, and none of them changes it."""

import contextlib
import ipaddress
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.columns import SELF, Rows
from dmfpeer.core.incidents.listing import Listed
from dmfpeer.core.members.cards import ALIVE, FREE, SUSPECT, TARGET, Card, member_id, target_id
from dmfpeer.core.parts import Parts
from dmfpeer.core.query.estimator import PREDICTED, Answer, Estimator
from dmfpeer.core.query.naming import Misplaced, name_sites
from dmfpeer.core.query.notes import NoteIndex
from dmfpeer.core.query.offers import Offers
from dmfpeer.core.query.sites import Site, site_tree
from dmfpeer.core.query.status import Status
from dmfpeer.core.query.tags import Unknown, hint
from dmfpeer.core.records.ends import Each, Many, One
from dmfpeer.model.sites import Labels
from dmfpeer.model.vectors import Floats

# The intervals of this many pairs take as long as a further call of the estimator.
MANY_ROWS = 3000
# A site must hold this many hosts for each that is wanted, since some may be lossy or cut off.
SPARE_HOSTS = 4
# Working out the sites takes about 15 microseconds a member, so they are kept a tick for each this many.
MEMBERS_A_SITES_TICK = 500


class UnknownHost(Unknown):
    code = "unknown_host"


class UnknownSite(Unknown):
    code = "unknown_site"


class Sites(NamedTuple):
    fleet: Site
    by_name: dict[str, Site]
    misplaced: list[Misplaced]


class View:
    def __init__(self, parts: Parts) -> None:
        self.config = parts.context.config
        self.status = Status(parts)
        self.generation = 0  # rises at each tick, and when a member or a cut changes
        self.card_changes = 0
        self.relabelings = 0  # those of a name, an address or tags
        self._indexed: dict[int, Card] = {}
        self.tags, self.offers = parts.tags, Offers(parts.members)
        self.offers.changed(SELF)
        self._ledger, self._quality = parts.ledger, parts.quality
        self._context, self._members, self._records = parts.context, parts.members, parts.records
        self._notes = NoteIndex(parts.members, parts.records)
        self.distance = Estimator(One, parts, self._notes).estimate
        self._estimate_many = Estimator(Many, parts, self._notes).estimate
        self._resolved: dict[str, int] = {}
        self._sites = Sites(Site(0, np.empty(0, np.intp), []), {}, [])
        self._labels: Labels | None = (
            None  # those that `_sites` was made from, unless a card has changed since
        )
        self._sites_kept_until = 0

    @property
    def cards(self) -> Sequence[Card]:
        """By row."""
        return self._members.cards

    def ids(self, rows: Rows) -> NDArray[np.uint64]:
        return self._members.ids[rows]

    def hosts(self, states: Sequence[int] = range(FREE)) -> Rows:
        return np.flatnonzero(np.isin(self._members.state, states))

    def select(self, tags: Mapping[str, str], *, targets: bool = False, service: str | None = None) -> Rows:
        """The live members that have all of these tags, and the service in good health. Raises Unknown."""
        members = self._members
        chosen = members.state == ALIVE
        if targets:
            chosen |= members.state == TARGET
        if service is not None:
            chosen &= self.offers.healthy(service)
        return np.flatnonzero(chosen & self.tags.having(tags) if tags else chosen)

    def sites(self) -> Sites:
        """A suspect keeps its place, so that a passing doubt changes no site."""
        labels, tick = self._records.sites, self._context.tick
        if tick >= self._sites_kept_until and (
            self._labels is None or not np.array_equal(self._labels, labels)
        ):
            rows = self.hosts([ALIVE, SUSPECT])
            fleet = site_tree(rows, labels[rows])
            misplaced = name_sites(fleet, self.tags.common_keys(), self.cards)
            self._sites = Sites(fleet, {site.name: site for site, _ in fleet.descend()}, misplaced)
            self._labels, self._sites_kept_until = labels.copy(), tick + len(rows) // MEMBERS_A_SITES_TICK
        return self._sites

    def incidents(self) -> list[Listed]:
        """Newest first."""
        return self._ledger.listed()

    def site(self, name: str) -> Site:
        known = self.sites().by_name
        if name not in known:
            raise UnknownSite(f"no site is called {name[:200]!r}; {hint(name, list(known))}")
        return known[name]

    def resolve(self, text: str) -> int:
        """The row of a host, given its name in any letter case or a member's address."""
        row = self._resolved.get(text)
        if row is None:
            row = self._look_up(text)
            if len(self._resolved) < 2 * len(self._members):
                self._resolved[text] = row
        return row

    def member_called(self, name_id: int) -> int | None:
        """The row of the member with this id, unless it is dead or has left."""
        row = self._members.row_of.get(name_id)
        return row if row is not None and self._members.state.item(row) <= SUSPECT else None

    def member_at(self, host: str) -> int:
        """The row of the one live member at this IP address, or else this peer's own."""
        rows = [row for row in self._addresses.get(host, ()) if self._members.state.item(row) == ALIVE]
        return rows[0] if len(rows) == 1 else SELF

    def is_member_host(self, host: str) -> bool:
        return host in self._addresses

    def distances(self, a: int | Rows, b: Rows, now: float, interval: bool = True) -> Answer:
        """As `distance`, from one host to many or pair by pair. Without intervals it is quicker."""
        found = self._estimate_many(a, b, now, interval)
        return found._replace(source=found.source.astype(np.int8))

    def cost_ms(self, found: Answer) -> Each:
        """The RTT, plus what waiting for lost packets adds on average. Ordinary loss counts for nothing."""
        tuning = self.config.tuning
        excess = np.fmax(found.loss - 2 * self._quality.typical_loss - tuning.tolerated_loss, 0)
        return found.rtt_ms + tuning.loss_cost_ms * excess

    def cautious_cost_ms(self, found: Answer) -> Each:
        """The cheapest of many tends to be one that is predicted too low, so wide intervals count as cost."""
        excess_ms = np.maximum(found.high_ms - self.config.tuning.sure_reach * found.rtt_ms, 0)
        return self.cost_ms(found) + excess_ms / 2 * (found.source == PREDICTED)

    def shortlist(self, a: int, rows: Rows, wanted: int) -> Rows:
        """Of many rows, those that can be among the nearest: nothing outside a site is nearer than its hosts.

        An incident can undo that, and a host that has found no site yet may be anywhere.
        """
        if len(rows) > wanted + MANY_ROWS and not self._ledger.lasting:
            inside = np.zeros(len(self.cards), np.bool_)
            for label in filter(None, self._records.sites[a].tolist()):
                inside[self._records.carriers(label)] = True
                if np.count_nonzero(inside[rows]) >= SPARE_HOSTS * wanted:
                    inside |= self._records.sites[:, 0] == 0
                    return rows[inside[rows]]
        return rows

    def nearest(self, a: int, limit: int, rows: Rows, now: float) -> tuple[Rows, Answer]:
        """Those of the rows that `a` is known or predicted to reach, cheapest first, with their answers."""
        rows = self.shortlist(a, rows[rows != a], limit)
        if len(rows) > limit + MANY_ROWS:
            rows = rows[smallest(self.cost_ms(self.distances(a, rows, now, interval=False)), limit)]
        found = self.distances(a, rows, now)
        best = smallest(self.cost_ms(found), limit)
        return rows[best], Answer(*(column[best] for column in found))

    def expire(self) -> None:
        self.generation += 1

    def card_changed(self, row: int) -> None:
        self.expire()
        self.card_changes += 1
        self.offers.changed(row)
        self._resolved.clear()
        self._labels = None
        # Most changes are of a state or a health, and the indexes of a large fleet take milliseconds.
        card, old = self.cards[row], self._indexed.get(row)
        self._indexed[row] = card
        if old is None or (card.name, card.host, card.tags) != (old.name, old.host, old.tags):
            self.relabelings += 1
            self.tags.changed()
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
