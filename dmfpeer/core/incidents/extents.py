"""The groups that a fault may lie on, and which hosts a group holds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF, Mask, Rows
from dmfpeer.core.context import Context
from dmfpeer.core.incidents.incident import FLEET, Extent, names_within_limit
from dmfpeer.core.members.cards import DEAD, LEFT, member_id
from dmfpeer.core.members.table import Members
from dmfpeer.core.query.naming import name_sites
from dmfpeer.core.query.sites import Site, site_tree
from dmfpeer.core.query.tags import Tags
from dmfpeer.core.records.ends import Many
from dmfpeer.core.records.predictions import predict
from dmfpeer.core.records.table import Records
from dmfpeer.model.sites import MAX_DEPTH

# What a group has against it before any evidence. They decide only where the paths cannot.
EVERYONE, HOST, TAG, SITE, OUTSIDE, AREA = 0.0, -1.5, -2.0, -2.2, -2.5, -4.0
# A group this small travels by its hosts' names, so that every peer has the same ones.
MOST_NAMED = 32
AREAS = 3
SHOWN_NAMES = 3


class Suspect(NamedTuple):
    """A group that may be to blame. With no extent it is everyone, or everyone outside a site."""

    members: Mask
    prior: float
    extent: Extent | None
    spared: Extent | None = None


class Extents:
    def __init__(self, context: Context, members: Members, records: Records, tags: Tags) -> None:
        self._context, self._tuning = context, context.config.tuning
        self._members, self._records, self._tags = members, records, tags
        self._tree: Site | None = None
        self._tree_until = 0
        self._found: dict[Extent, Mask] = {}
        self._found_for = 0, 0  # the tick, and the number of hosts

    def forget(self, _row: int) -> None:
        self._tree, self._found = None, {}

    def rows(self, extent: Extent) -> Mask:
        """For reading only: it serves for the rest of the tick."""
        if self._found_for != (now := (self._context.tick, len(self._members))):
            self._found_for, self._found = now, {}
        if extent not in self._found:
            self._found[extent] = self._find(extent)
        return self._found[extent]

    def _find(self, extent: Extent) -> Mask:
        members = self._members
        found = self._mask([members.row_of.get(member_id(name), -1) for name in extent.hosts])
        if extent.tag and (carriers := self._tags.carriers(extent.tag[0]).get(extent.tag[1])) is not None:
            found[carriers] = True
        if extent.sites:
            found[np.isin(self._records.sites.ravel(), extent.sites).nonzero()[0] // MAX_DEPTH] = True
        found |= FLEET in extent.sites
        return found & (members.state < LEFT)

    def suspects(self, anchor: int) -> list[Suspect]:
        """The groups that hold this host. Of any that are the same hosts, the first is the one to name."""
        members, card = self._members, self._members.cards[anchor]
        everyone = members.state <= DEAD
        found = [Suspect(self._mask([anchor]), HOST, self._named(card.name, np.array([anchor])))]
        found.append(Suspect(everyone, EVERYONE, None))
        for key, value in sorted(card.tags.items(), key=lambda tag: len(self._tags.carriers(tag[0]))):
            tag = Extent(f"{key}={value}", tag=(key, value))
            found.append(Suspect(self.rows(tag), TAG, tag))
        sites = self._sites()[1:]
        found += [Suspect(self._mask(s.rows), SITE, self._of_site(s)) for s in sites if anchor in s.rows]
        own = [site for site in sites if SELF in site.rows and anchor not in site.rows]
        found += [Suspect(everyone & ~self._mask(s.rows), OUTSIDE, None, self._of_site(s)) for s in own]
        return found + list(self._areas(anchor))

    def shared_site(self, other: int) -> Extent:
        """The innermost site of both this peer and that host."""
        return self._of_site([s for s in self._sites() if SELF in s.rows and other in s.rows][-1])

    def of_hosts(self, names: list[str]) -> Extent:
        """It takes the name of a tag or a site that is these very hosts."""
        hosts = tuple(sorted(names, key=str.lower))
        name = ", ".join(hosts[:SHOWN_NAMES])
        name += f" and {len(hosts) - SHOWN_NAMES} more" if len(hosts) > SHOWN_NAMES else ""
        wanted = self.rows(Extent("", hosts))
        if len(hosts) == np.count_nonzero(wanted) > 1:
            groups = self.suspects(int(wanted.argmax()))
            name = next((g.extent.name for g in groups if g.extent and (g.members == wanted).all()), name)
        return Extent(name, names_within_limit(hosts))

    def _areas(self, anchor: int) -> Iterator[Suspect]:
        """The hosts out to each of the widest gaps around this one. A continent is seldom a site."""
        fleet, cards = self._sites()[0], self._members.cards
        lone = np.setdiff1d(fleet.rows, np.concatenate([fleet.rows[:0], *(s.rows for s in fleet.inner)]))
        firsts = np.append(lone, [site.rows[0] for site in fleet.inner]).astype(np.intp)
        rtt_ms = predict(self._records, anchor, firsts, Many, interval=False)[0]
        rtt_ms[
            (firsts == anchor) | np.append(lone < 0, [anchor in s.rows for s in fleet.inner]).astype(bool)
        ] = 0
        order = rtt_ms.argsort()
        ordered_ms = rtt_ms[order] + self._tuning.short_ms
        gaps = np.nan_to_num(ordered_ms[2:] / ordered_ms[1:-1])
        for count in ((-gaps).argsort()[:AREAS] + 2).tolist():
            inside = order[:count]
            sites = [fleet.inner[place] for place in (inside[inside >= len(lone)] - len(lone)).tolist()]
            names = tuple(cards[row].name for row in lone[inside[inside < len(lone)]].tolist())
            if len(sites) <= limits.MAX_EXTENT_SITES and names_within_limit(names) == names:
                rows = np.concatenate([firsts[inside], *(site.rows for site in sites)])
                name = f"the {len(np.unique(rows))} hosts around {cards[anchor].name}"
                yield Suspect(self._mask(rows), AREA, Extent(name, names, self._labels(sites)))

    def _of_site(self, site: Site) -> Extent:
        name = site.name[: limits.MAX_TAG_BYTES] or "everyone"
        if site.label != FLEET and len(site.rows) <= MOST_NAMED:
            return self._named(name, site.rows)
        return Extent(name, sites=self._labels([site]))

    def _labels(self, sites: list[Site]) -> tuple[int, ...]:
        """Theirs, and the innermost of each host that is in one of them without carrying its label."""
        labels = [site.label for site in sites]
        for site in sites:
            carried = self._records.sites[site.rows]
            labels += filter(
                None, carried[(carried != site.label).all(axis=1), 0].tolist() if site.label else ()
            )
        return tuple(dict.fromkeys(labels))[: limits.MAX_EXTENT_SITES]

    def _named(self, name: str, rows: Rows) -> Extent:
        return Extent(name, tuple(sorted(self._members.cards[row].name for row in rows.tolist())))

    def _sites(self) -> list[Site]:
        """The fleet, and then each site before its inner ones. The dead keep their places."""
        if self._tree is None or self._context.tick >= self._tree_until:
            rows = np.flatnonzero(self._members.state <= DEAD)
            self._tree = site_tree(rows, self._records.sites[rows])
            name_sites(self._tree, self._tags.common_keys(), self._members.cards)
            self._tree_until = self._context.tick + self._tuning.housekeeping_ticks
        return [self._tree, *(site for site, _ in self._tree.descend())]

    def _mask(self, rows: Rows | list[int]) -> Mask:
        """A row of -1 stands for none."""
        mask = np.zeros(len(self._members.cards) + 1, np.bool_)
        mask[rows] = True
        return mask[:-1]
