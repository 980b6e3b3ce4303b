"""Groups of hosts as the ends of a query: the members and targets with a tag, or those of a site.

The answer for two groups sums up the estimator's answers for a sample of their pairs. The sample goes by the
hosts' ids, so every peer takes the same one, and takes it again the next time.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dmfpeer.core.columns import Mask, Rows
from dmfpeer.core.query.estimator import MEASURED, PREDICTED, SAME_HOST, UNKNOWN, UNREACHABLE, Answer
from dmfpeer.core.query.naming import NUMBERED
from dmfpeer.core.query.sites import Site
from dmfpeer.core.query.tags import Unknown
from dmfpeer.core.query.view import View, smallest
from dmfpeer.model.vectors import Floats

SAMPLED_PAIRS = 64
# A ranking of all members first goes by this many hosts of a group.
SCOUTS = 7


class Group(NamedTuple):
    """A single host is a group of one."""

    name: str
    rows: Rows


def of_host(view: View, row: int) -> Group:
    return Group(view.cards[row].name, np.array([row], np.intp))


def resolve(view: View, text: str) -> Group:
    """A host, else a tag, else a site. Raises Unknown."""
    try:
        return of_host(view, view.resolve(text))
    except Unknown:
        if "=" not in text and not (text.startswith(NUMBERED) and text in view.sites().by_name):
            raise
    key, _, value = text.partition("=")
    tagged = view.tags.carriers(key)
    if value not in tagged and text in view.sites().by_name:
        rows = view.site(text).rows
    elif key == "site" and not tagged:
        rows = view.site(value).rows
    else:
        rows = np.flatnonzero(view.tags.having({key: value}))
    # A group with no live host stands for its others, and so is unreachable.
    return Group(text, _preferred(np.sort(rows), view.status.up()))


def candidates(view: View, tags: Mapping[str, str], service: str | None, among: Sequence[Group] = ()) -> Rows:
    """The live hosts to choose from. A target is one only if it is asked for, by a tag or by name."""
    rows = view.select(tags, targets=bool(tags or among), service=service)
    rows = rows[view.status.up()[rows]]
    return np.intersect1d(rows, np.concatenate([group.rows for group in among])) if among else rows


def apart(view: View, key: str, rows: Rows) -> list[Group]:
    """These hosts by a tag. `site` means the measured sites, unless it is a tag's key."""
    if key == "site" and not view.tags.carriers(key):
        return by_site(view, view.sites().fleet, rows)
    return by_tag(view, key, rows)


def by_tag(view: View, key: str, rows: Rows) -> list[Group]:
    """These hosts by their values of a key. Those without it are left out."""
    view.tags.check_key(key)
    found = [Group(f"{key}={value}", carriers) for value, carriers in view.tags.carriers(key).items()]
    return _among(view, found, rows)


def by_site(view: View, outer: Site, rows: Rows) -> list[Group]:
    """These hosts by the sites directly within `outer`. Each host that is in none is a group of its own."""
    alone = np.setdiff1d(rows, np.concatenate([rows[:0], *(site.rows for site in outer.inner)]))
    hosts = sorted((of_host(view, row) for row in alone.tolist()), key=lambda host: host.name.lower())
    return _among(view, [Group(site.name, site.rows) for site in outer.inner], rows) + hosts


def sample(view: View, rows: Rows, count: int) -> Rows:
    return rows[view.ids(rows).argsort()[:count]] if len(rows) > 1 else rows


class Groups:
    """Answers between some groups, which are given by their places in the list."""

    def __init__(self, view: View, groups: Sequence[Group], pairs: int = SAMPLED_PAIRS) -> None:
        self.names = [group.name for group in groups]
        self._view, self._pairs = view, pairs
        samples = [sample(view, group.rows, SAMPLED_PAIRS) for group in groups]
        self._rows = np.concatenate([np.empty(0, np.intp), *samples])
        self._ids = view.ids(self._rows)
        self._sizes = np.array([len(rows) for rows in samples], np.intp)
        self._starts = self._sizes.cumsum() - self._sizes
        self._keys = np.add.reduceat(self._ids, self._starts) if samples else self._ids

    def distances(self, a: int | Rows, b: Rows, now: float, interval: bool = True) -> Answer:
        """The median pair, with an interval that spans those of nine pairs in ten.

        It is measured only if every pair with an RTT is, and unreachable if most pairs are.
        """
        cells, _, _, found = self._sampled(np.broadcast_to(a, b.shape), b, now, interval)
        tally = np.bincount(cells * (UNKNOWN + 1) + found.source, minlength=len(b) * (UNKNOWN + 1))
        counts = tally.reshape(len(b), UNKNOWN + 1).T
        answered = counts[MEASURED] + counts[PREDICTED]
        source = np.select(
            [counts[UNREACHABLE] > answered, counts[PREDICTED] > 0, answered > 0, counts[UNKNOWN] > 0],
            [UNREACHABLE, PREDICTED, MEASURED, UNKNOWN],
            SAME_HOST,
        )
        # A host and itself count only where there is no other pair.
        kept = (found.source != SAME_HOST) | (source[cells] == SAME_HOST)

        def quantile(values: Floats, share: float = 0.5) -> Floats:
            return _quantiles(values[kept], cells[kept], len(b), share)

        blank = np.where(source == UNREACHABLE, np.nan, 0)
        low_ms = high_ms = rtt_ms = quantile(found.rtt_ms) + blank
        if interval:
            low_ms, high_ms = quantile(found.low_ms, 0.05) + blank, quantile(found.high_ms, 0.95) + blank
        rest = (quantile(column) for column in (found.age_s, found.loss, found.jitter_ms))
        return Answer(rtt_ms, source, quantile(found.predicted_ms), low_ms, high_ms, *rest)

    def typical_pair(self, a: int, b: int, now: float) -> tuple[int, int]:
        """The rows of the pair with the median RTT, which is one without an RTT if most are."""
        _, rows_a, rows_b, found = self._sampled(np.array([a]), np.array([b]), now, interval=False)
        order = found.rtt_ms.argsort(kind="stable")
        middle = order[(np.count_nonzero(rows_a == rows_b) + len(order) - 1) // 2]
        return rows_a.item(middle), rows_b.item(middle)

    def _sampled(self, a: Rows, b: Rows, now: float, interval: bool) -> tuple[Rows, Rows, Rows, Answer]:
        """For each pair of hosts: the place of its pair of groups, its two rows, and its answer."""
        counts = np.minimum(self._sizes[a] * self._sizes[b], self._pairs)
        cells = np.repeat(np.arange(len(b)), counts)
        turn = np.arange(len(cells)) - (counts.cumsum() - counts)[cells]
        # Both ends go round their hosts. One runs ahead, by one more whenever the pairs would repeat, and it
        # is the same one whichever way round the groups are given.
        ahead = 1 + turn // np.lcm(self._sizes[a], self._sizes[b])[cells]
        leads = (self._keys[a] > self._keys[b])[cells]
        places_a = self._starts[a][cells] + (turn + ahead * leads) % self._sizes[a][cells]
        places_b = self._starts[b][cells] + (turn + ahead * ~leads) % self._sizes[b][cells]
        rows_a, rows_b = self._rows[places_a], self._rows[places_b]
        # During a long answer, a row may pass to another host.
        gone = (self._view.ids(rows_a) != self._ids[places_a]) | (
            self._view.ids(rows_b) != self._ids[places_b]
        )
        return cells, rows_a, rows_b, blanked(self._view.distances(rows_a, rows_b, now, interval), gone)


def members(view: View, named: Sequence[Group], most: int) -> list[int]:
    """The hosts of all these groups, each once. Past `most` it is a sample, with some host of every group.

    A target that few peers probe has an RTT to those alone, so it counts only in a group with no other hosts.
    """
    predictable = view.status.predictable()
    named = [Group(name, _preferred(rows, predictable)) for name, rows in named]
    rows = list(dict.fromkeys(row for group in named for row in group.rows.tolist()))
    if len(rows) <= most:
        return rows
    firsts = dict.fromkeys(sample(view, group.rows, 1).item() for group in named)
    return list(firsts | dict.fromkeys(sample(view, np.array(rows), most).tolist()))[: max(most, len(firsts))]


def nearest(view: View, origin: Group, rows: Rows, limit: int, now: float) -> tuple[Rows, Answer]:
    """Those of the rows that are nearest to the group, with their answers."""
    scouts = sample(view, origin.rows, SCOUTS).tolist()
    first, *others = (view.shortlist(row, rows, limit) for row in scouts)
    if all(np.array_equal(first, other) for other in others):  # the group is in one place
        rows = first
    rough_ms = np.sort(
        [view.cost_ms(view.distances(row, rows, now, interval=False)) for row in scouts], axis=0
    )
    rows = rows[smallest(rough_ms[(len(scouts) - 1) // 2], limit + view.config.tuning.runners_up)]
    table = Groups(view, [origin, *(of_host(view, row) for row in rows.tolist())])
    found = table.distances(0, np.arange(len(rows)) + 1, now)
    best = smallest(view.cost_ms(found), limit)
    return rows[best], Answer(*(column[best] for column in found))


def blanked(found: Answer, gone: Mask) -> Answer:
    if not gone.any():
        return found
    blank = Answer(*(np.where(gone, np.nan, column) for column in found))
    return blank._replace(source=np.where(gone, UNKNOWN, found.source))


def _preferred(rows: Rows, wanted: Mask) -> Rows:
    kept: Rows = rows[wanted[rows]]
    return kept if len(kept) else rows


def _among(view: View, groups: list[Group], rows: Rows) -> list[Group]:
    chosen = np.zeros(len(view.cards), np.bool_)
    chosen[rows] = True
    return [Group(name, kept) for name, held in groups if len(kept := held[chosen[held]])]


def _quantiles(values: Floats, cells: Rows, count: int, share: float) -> Floats:
    """Of the numbers in each cell, and NaN where it has none. `cells` is in rising order."""
    known = values == values
    values, cells = values[known], cells[known]
    sizes = np.bincount(cells, minlength=count)
    starts = sizes.cumsum() - sizes
    table = np.full((count, sizes.max(initial=1)), np.nan)
    table[cells, np.arange(len(cells)) - starts[cells]] = values
    table.sort()
    place, each = share * np.maximum(sizes - 1, 0), np.arange(count)
    below, above = table[each, np.floor(place).astype(np.intp)], table[each, np.ceil(place).astype(np.intp)]
    found: Floats = below + (above - below) * (place % 1)
    return found
