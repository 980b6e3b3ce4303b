"""What tags say of the measured sites: their names, and which hosts are not where their tags claim."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dmfpeer.core.members.cards import Card
from dmfpeer.core.query.sites import Site

# A second value on this share of a site's hosts is no slip. It takes less if most of that value's hosts are
# in the site, as with two zones that have no gap between them.
RIVAL_SHARE, RESIDENT_RIVAL_SHARE = 0.3, 0.1
# A key tells places apart if this share of the hosts in the sites that it marks have their site's value.
AGREEING_SHARE = 0.8
MAX_JOINED_VALUES = 4
NUMBERED = "site-"  # and then the label, for a site that no tag sets apart


class Misplaced(NamedTuple):
    row: int
    key: str
    value: str  # the host's own
    expected: str  # that of its site
    site: Site


class _Key:
    """How the values of one key fall on the sites."""

    def __init__(self, key: str, fleet: Site, cards: Sequence[Card]) -> None:
        self.key = key
        self._values = [card.tags.get(key) for card in cards]
        self.total = self._count(fleet)
        self._counts = {fleet: self.total} | {site: self._count(site) for site, _ in fleet.descend()}
        self.shared = {site: value for site in self._counts if (value := self._shared(site)) is not None}
        homes: dict[str, Site] = {}
        self.local: set[Site] = set()  # sites whose value sets them apart in their parent: a rack's number
        for site, parent in fleet.descend():
            if (value := self.shared.get(site)) is None:
                continue
            if self._holds_most(site, value, fleet) and self._fit(site) > self._fit(homes.get(value)):
                homes[value] = site
            if self._holds_most(site, value, parent) and self.shared.get(parent) != value:
                self.local.add(site)
        self.homes = set(homes.values())  # for each value, the site that is most nearly the same hosts
        self.local -= {site for site in self.local if self._holds_most(site, self.shared[site], fleet)}
        self._fleet, self._marked = fleet, self.homes | self.local
        inside = sum(self._counts[site].total() for site in self._marked)
        agreeing = sum(self._counts[site][self.shared[site]] for site in self._marked)
        self.is_place = (
            len(self._marked) > 1 and 2 * inside > self.total.total() and agreeing >= AGREEING_SHARE * inside
        )

    def misplaced(self) -> list[Misplaced]:
        found: dict[int, Misplaced] = {}
        at_home: set[int] = set()
        for site, _ in self._fleet.descend():
            if not self.is_place or site not in self._marked:
                continue
            expected = self.shared[site]
            deep = {
                row for each in site.inner if self.shared.get(each) == expected for row in each.rows.tolist()
            }
            for row in site.rows.tolist():
                if (value := self._values[row]) == expected:
                    at_home.add(row)
                # A value found nowhere else may be a small place next door, unless it is deep in this one.
                elif value is not None and (row in deep or not self._holds_most(site, value, self._fleet)):
                    found[row] = Misplaced(row, self.key, value, expected, site)
        return [entry for row, entry in found.items() if row not in at_home]

    def joined(self, site: Site) -> str | None:
        """A name such as `region=ams+fra+lon`, for a site that is made of the homes of a few values."""
        homes = [each for each in site.inner if each in self.homes]
        if not 1 < len(homes) <= MAX_JOINED_VALUES or sum(len(each.rows) for each in homes) < len(site.rows):
            return None
        return f"{self.key}={'+'.join(sorted(self.shared[each] for each in homes))}"

    def _count(self, site: Site) -> Counter[str]:
        return Counter([value for row in site.rows.tolist() if (value := self._values[row]) is not None])

    def _shared(self, site: Site) -> str | None:
        counts, size = self._counts[site], len(site.rows)
        value = max(counts, key=counts.__getitem__, default=None)
        if value is None or counts[value] < max(size / 2, 2):
            return None
        for other, count in counts.items():
            share = RESIDENT_RIVAL_SHARE if 2 * count > self.total[other] else RIVAL_SHARE
            if other != value and count > max(share * size, 1):
                return None
        return value

    def _holds_most(self, site: Site, value: str, of: Site) -> bool:
        return 2 * self._counts[site][value] > self._counts[of][value]

    def _fit(self, site: Site | None) -> float:
        """Of the hosts that are in the site or have its value, the share that do both."""
        if site is None:
            return 0
        both = self._counts[site][self.shared[site]]
        return both / (len(site.rows) + self.total[self.shared[site]] - both)


def name_sites(fleet: Site, keys: list[str], cards: Sequence[Card]) -> list[Misplaced]:
    """Gives each site its tags and a name of its own, and puts the sites in order of name."""
    # A region with one zone goes by the region, which has the fewer values.
    ranked = sorted(
        (_Key(key, fleet, cards) for key in keys), key=lambda k: (not k.is_place, len(k.total), k.key)
    )
    taken: set[str] = set()
    for site, parent in fleet.descend():
        shared = [each for each in ranked if site in each.shared]
        site.tags = {each.key: each.shared[site] for each in shared}
        tags = {each: f"{each.key}={each.shared[site]}" for each in shared}
        names = [tags[each] for each in shared if site in each.homes]
        names += [f"{parent.name}/{tags[each]}" for each in shared if site in each.local]
        names += filter(None, (each.joined(site) for each in ranked))
        rarest = min(shared, key=lambda each: each.total[each.shared[site]], default=None)
        numbered = f"{f'{tags[rarest]}/' if rarest else ''}{NUMBERED}{site.label:08x}"
        site.name = next((name for name in names if name not in taken), numbered)
        taken.add(site.name)
    for site in [fleet, *(site for site, _ in fleet.descend())]:
        site.inner.sort(key=lambda each: each.name)
    return [entry for each in ranked for entry in each.misplaced()]
