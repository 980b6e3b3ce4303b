"""Which nested sites a host is in, from its own RTTs and from the sites that the hosts near it claim.

A site ends at a gap: the RTTs to its hosts are all well below those to any other. Each host finds its own
gaps, and gives each the label that the hosts inside it already use. A label is only a number, and has no
owner, so it outlasts any host.
"""

import math
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.model.vectors import Floats
from dmfpeer.tuning import Tuning

Labels = NDArray[np.uint32]

MAX_DEPTH = 5


class Site(NamedTuple):
    label: int
    reach_ms: float  # the longest RTT that the host has measured within it


class Surroundings(NamedTuple):
    """The m hosts that one has measured."""

    rtt_ms: Floats  # (m,)
    nearest_ms: Floats  # (m,) their own shortest RTTs; 0 where unknown
    ids: NDArray[np.uint64]
    labels: Labels  # (m, MAX_DEPTH), innermost first; 0 for unused
    reach_ms: NDArray[np.float32]  # likewise


def find_sites(
    held: list[Site], around: Surroundings, largest_ms: float, size: Callable[[int], int], tuning: Tuning
) -> list[Site]:
    """This host's sites, innermost first. `size` tells how many members carry a label."""
    apart_ms = _evened(around.rtt_ms, around.nearest_ms)
    order = apart_ms.argsort()
    ordered_ms = apart_ms[order]
    ratios = (ordered_ms[1:] + tuning.gap_floor_ms) / (ordered_ms[:-1] + tuning.gap_floor_ms)
    # It takes less to keep a site than to found one, so that none comes and goes with the noise.
    gaps = np.flatnonzero((ratios >= tuning.kept_gap) & (ordered_ms[:-1] <= largest_ms * tuning.kept_gap))
    if not len(gaps):
        return []
    rivals: dict[int, list[int]] = {}
    for label, within_ms in _claims(held, around, apart_ms, tuning).items():
        rivals.setdefault(int(ordered_ms[gaps + 1].searchsorted(within_ms, "right")), []).append(label)
    found: dict[int, tuple[float, Site]] = {}
    for place, gap in enumerate(gaps.tolist()):
        inside, labels = order[: gap + 1], rivals.get(place, [])
        reach_ms = float(around.rtt_ms[inside].max())
        # The thin tail of a noisy site is full of gaps, but each host sees other ones.
        just_past = ordered_ms.searchsorted(tuning.founding_gap * ordered_ms[gap + 1]) - len(inside)
        thinness = max(len(inside) / (tuning.thin_tail * just_past), 1)
        clear = ratios[gap] >= tuning.founding_gap * thinness**0.25
        if thinness > 1 and not clear:
            carried = around.labels[inside]
            labels = [label for label in labels if 2 * np.count_nonzero(carried == label) >= len(inside)]
        if len(labels) > 1:
            labels = [max(labels, key=lambda label: (size(label), -label))]
        elif not labels and clear and reach_ms <= largest_ms:
            labels = [_new_label(around.ids[inside].min(), reach_ms, tuning)]
        for label in labels:
            found[label] = ratios[gap], Site(label, reach_ms)
    clearest = sorted(found.values(), reverse=True)[:MAX_DEPTH]
    return sorted((site for _, site in clearest), key=lambda site: site.reach_ms)


def _evened(rtt_ms: Floats, nearest_ms: Floats) -> Floats:
    """The RTTs as if each host had as quick a link as this one. Links can differ by more than racks do."""
    own_ms = rtt_ms.min()
    theirs_ms = np.where(nearest_ms > 0, np.minimum(nearest_ms, rtt_ms), own_ms)
    evened_ms: Floats = rtt_ms + np.maximum(own_ms - theirs_ms, -own_ms) / 2
    return evened_ms


def _claims(held: list[Site], around: Surroundings, apart_ms: Floats, tuning: Tuning) -> dict[int, float]:
    """The labels that this host holds or may take, each with an RTT that its site must include."""
    hosts, depths = around.labels.nonzero()
    labels, reach_ms = around.labels[hosts, depths], around.reach_ms[hosts, depths]
    counts_in = around.rtt_ms[hosts] <= tuning.kept_gap * reach_ms
    claims = {site.label: site.reach_ms / tuning.kept_gap for site in held}
    for label in sorted({*labels[counts_in].tolist(), *claims}):
        carriers = (labels == label).nonzero()[0]
        voters, count = carriers[counts_in[carriers]], len(carriers)
        if count and (label in claims or 2 * len(voters) > count):
            # A few carriers that have moved away leave the site. If many have, it stretches.
            most_ms = np.sort(apart_ms[hosts[carriers]])[max(count - 2 - count // 6, 0)]
            usual_ms = np.sort(reach_ms[carriers])[count // 2] / tuning.kept_gap
            claims[label] = float(max(most_ms, usual_ms, apart_ms[hosts[voters]].max(initial=0)))
    return claims


def _new_label(lowest_id: np.uint64, reach_ms: float, tuning: Tuning) -> int:
    """Hosts that found a site at the same time mostly arrive at the same label."""
    scale = math.floor(math.log(reach_ms, tuning.founding_gap))
    return zlib.crc32(f"{lowest_id} {scale}".encode()) // 2 + 1
