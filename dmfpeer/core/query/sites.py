"""The tree of sites, from the labels that the members publish.

Their lists need not agree: a host may lack a level that its neighbors have, or be late with a change. So each
host is put in its innermost site, and each site in the one that most of its hosts name next.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from dmfpeer.core.columns import Rows
from dmfpeer.model.sites import Labels


@dataclass(eq=False)
class Site:
    """The whole fleet is the root, with the label 0 and no name."""

    label: int
    rows: Rows  # those of inner sites included
    inner: list["Site"]
    name: str = ""
    tags: dict[str, str] = field(default_factory=dict)  # those that its hosts share

    def descend(self) -> Iterator[tuple["Site", "Site"]]:
        """Every site within this one, with its parent. A site is followed by its own inner ones."""
        for site in self.inner:
            yield site, self
            yield from site.descend()


def site_tree(rows: Rows, labels: Labels) -> Site:
    """`labels` has a line for each of the rows."""
    alike: dict[tuple[int, ...], list[int]] = {}
    for row, carried in zip(rows.tolist(), labels.tolist(), strict=True):
        alike.setdefault(tuple(carried), []).append(row)
    sizes: Counter[int] = Counter()
    for carried, hosts in alike.items():
        sizes.update(dict.fromkeys(filter(None, carried), len(hosts)))

    own: dict[int, list[int]] = {}
    votes: dict[int, Counter[int]] = {}
    for carried, hosts in alike.items():
        # One order for all lists, whatever each says, leaves no room for a cycle.
        outward = sorted({each for each in carried if sizes[each] > 1}, key=lambda each: (sizes[each], each))
        outward.append(0)
        own.setdefault(outward[0], []).extend(hosts)
        for label, outer in pairwise(outward):
            votes.setdefault(label, Counter())[outer] += len(hosts)

    within: dict[int, list[Site]] = {}

    def gather(label: int) -> Site:
        inner = within.get(label, [])
        held = np.concatenate([np.array(own.get(label, ()), np.intp), *(site.rows for site in inner)])
        if label and len(inner) == 1 and len(inner[0].rows) == len(held):
            inner = inner[0].inner  # two labels for the same hosts
        return Site(label, held, [site for site in inner if len(site.rows) > 1])

    for label in sorted(votes, key=lambda each: (sizes[each], each)):
        _, parent = max((count, outer) for outer, count in votes[label].items())
        within.setdefault(parent, []).append(gather(label))
    return gather(0)
