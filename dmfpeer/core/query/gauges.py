"""The hosts and groups that get metric series of their own: all, or a choice that holds still."""

from collections import Counter

import numpy as np

from dmfpeer.core.columns import SELF, Rows
from dmfpeer.core.members.cards import TARGET
from dmfpeer.core.query.groups import Group, by_tag
from dmfpeer.core.query.view import View


class Gauged:
    """Half of the places go to the nearest, each kept until it is far down the list. The rest go by id."""

    def __init__(self, view: View, limit: int) -> None:
        self._view, self._limit = view, limit
        self._near: list[int] = []

    def rows(self, now: float) -> Rows:
        view, half = self._view, (self._limit + 1) // 2
        hosts = view.select({}, targets=True)
        rows: Rows = hosts[hosts != SELF]
        if len(rows) <= self._limit:
            return rows
        ranked = view.nearest(SELF, 4 * half, view.select({}), now)[0].tolist()
        kept = [row for row in self._near if row in ranked]
        self._near = list(dict.fromkeys(ranked[: (half + 3) // 4] + kept + ranked))[:half]
        # Targets were asked for by name, so they come before the members that only fill places.
        rest = view.hosts([TARGET]).tolist() + rows[view.ids(rows).argsort()[: self._limit]].tolist()
        return np.array(list(dict.fromkeys(self._near + rest))[: self._limit], np.intp)


def gauged_tags(view: View, limit: int) -> list[Group]:
    """Every value of a key, or none. Keys with few values go first: regions, then zones, then racks."""
    live, chosen = view.select({}), list[Group]()
    sizes = {key: _member_values(view, key) for key in view.tags.common_keys()}
    for key in sorted(sizes, key=lambda key: (sizes[key], key)):
        if len(chosen) + sizes[key] <= limit:
            chosen += by_tag(view, key, live)
    return chosen


def _member_values(view: View, key: str) -> int:
    """How many values of this key members have. Those of targets alone get no series, and take no room."""
    carriers = view.tags.carriers(key)
    of_targets = Counter(view.cards[row].tags.get(key) for row in view.hosts([TARGET]).tolist())
    return len(carriers) - sum(len(carriers[v]) == n for v, n in of_targets.items() if v is not None)


def gauged_sites(view: View, limit: int) -> list[Group]:
    """Whole levels, from the outermost inward. If even that is too many, its largest sites."""
    level, chosen = view.sites().fleet.inner, list[Group]()
    while level and (not chosen or len(chosen) + len(level) <= limit):
        chosen += [Group(site.name, site.rows) for site in sorted(level, key=lambda site: -len(site.rows))]
        level = [inner for site in level for inner in site.inner]
    return chosen[:limit]
