"""Synthetic fleets: many hosts in few places, in racks in zones in regions. No value here was measured.

An RTT is the sum of what a packet crosses: both hosts; both racks' uplinks, unless they share a rack; and
either the link between two zones, or both zones' ways out and the world's backbone between two regions.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets import world
from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.errors import InputError

Tags = dict[str, dict[str, str]]  # by the host's name

SHAPES = ("regions", "datacenter", "sites", "hub")
LEVELS = ("region", "zone", "rack")  # the keys of the tags, from the outside in
REGIONS = 12
ZONES = "abc"
ZONE_HOSTS = 3  # a region opens another zone for each this many hosts, until it has all
RACK_HOSTS = 8
SITE_HOSTS = 5
SPOKE_HOSTS = 10

HOST_MS = (0.02, 0.05)
UPLINK_MS = (0.04, 0.12)
BETWEEN_ZONES_MS = (0.4, 2.2)
WAY_OUT_MS = (0.0, 1.2)
OUT_OF_TOWN_MS = (1.0, 8.0)  # from a city to each further region near it, once the cities run out
PAIR_NOISE_SIGMA = 0.04  # of the logarithm, within a region
ROUTES = (1.0, 1.01, 1.03)  # a pair in two regions takes one of these parallel routes


class Fleet(NamedTuple):
    matrix: LatencyMatrix
    tags: Tags


def synthetic_fleet(hosts: int, seed: int = 0, shape: str = "regions") -> Fleet:
    """Hosts such as `fra-7`, with `region=fra`, `zone=fra-b` and `rack=fra-b2`.

    `fra-1` comes first. Beyond that, neither a host's row nor its number says where it is. The shapes are:
    `regions`, whose sizes fall as 1/rank; `datacenter`, one zone; `sites`, regions of one small rack each;
    and `hub`, where half of the hosts are in small regions that reach each other through the first.
    """
    world.check_hosts(hosts)
    rng = np.random.default_rng(seed)
    region_sizes, zone_counts = _layout(hosts, shape)
    region_ms = _between_regions(len(region_sizes), rng)
    if shape == "hub":
        region_ms = region_ms[0, :, None] + region_ms[0]

    zone_region, zone_rank, zone_sizes = _divide(region_sizes, zone_counts)
    # A small fleet has small racks, so that it still has pairs at every level.
    rack_hosts = SITE_HOSTS if shape == "sites" else np.clip(zone_sizes.max() // 2, 2, RACK_HOSTS)
    rack_zone, rack_rank, rack_sizes = _divide(zone_sizes, -(-zone_sizes // rack_hosts))
    rack = np.repeat(np.arange(len(rack_sizes)), rack_sizes)
    rng.shuffle(rack[1:])
    zone = rack_zone[rack]
    region = zone_region[zone]

    way_out_ms = rng.uniform(*WAY_OUT_MS, len(zone_sizes))
    inside_ms = np.triu(rng.uniform(*BETWEEN_ZONES_MS, (len(zone_sizes),) * 2), 1)
    outside_ms = region_ms[np.ix_(zone_region, zone_region)] + way_out_ms[:, None] + way_out_ms
    zone_ms = np.where(zone_region[:, None] == zone_region, inside_ms + inside_ms.T, outside_ms)
    uplink_ms = rng.uniform(*UPLINK_MS, len(rack_sizes))[rack]
    host_ms = rng.uniform(*HOST_MS, hosts)

    def between(rows: slice, columns: slice) -> NDArray[np.float64]:
        block = zone_ms[np.ix_(zone[rows], zone[columns])] + host_ms[rows, None] + host_ms[columns]
        block += (rack[rows, None] != rack[columns]) * (uplink_ms[rows, None] + uplink_ms[columns])
        noise, route = rng.lognormal(0, PAIR_NOISE_SIGMA, block.shape), rng.choice(ROUTES, block.shape)
        block *= np.where(region[rows, None] == region[columns], noise, route)
        return np.asarray(block)

    tags = {}
    numbers: Counter[str] = Counter()
    for host in range(hosts):
        lap, city = divmod(region[host], len(world.CITIES))
        region_name = f"{world.CITIES[city][0]}{lap + 1 if lap else ''}"
        zone_name = f"{region_name}-{ZONES[zone_rank[zone[host]]]}"
        values = region_name, zone_name, f"{zone_name}{rack_rank[rack[host]] + 1}"
        numbers[region_name] += 1
        tags[f"{region_name}-{numbers[region_name]}"] = dict(zip(LEVELS, values, strict=True))
    return Fleet(world.symmetric_matrix(list(tags), between), tags)


def with_wrong_tags(tags: Tags, share: float, seed: int = 0) -> Tags:
    """A copy in which this share of the hosts have the tags of some host in another place."""
    rng = np.random.default_rng(seed)
    names, changed = list(tags), dict(tags)
    for name in rng.permutation(names)[: round(share * len(names))].tolist():
        if elsewhere := [other for other in tags.values() if other != tags[name]]:
            changed[name] = elsewhere[rng.integers(len(elsewhere))]
    return changed


def _layout(hosts: int, shape: str) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """How many hosts and how many zones each region has."""
    match shape:
        case "regions":
            regions = min(REGIONS, max(2, hosts // world.HOSTS_PER_CITY))
            least = min(world.HOSTS_PER_CITY, hosts // regions)
            sizes = least + _apportion(hosts - least * regions, 1 / np.arange(1, regions + 1))
        case "hub":
            spokes = _apportion(hosts // 2, np.ones(-(-(hosts // 2) // SPOKE_HOSTS)))
            sizes = np.append(hosts - hosts // 2, spokes)
        case "sites":
            sizes = _apportion(hosts, np.ones(-(-hosts // SITE_HOSTS)))
        case "datacenter":
            sizes = np.array([hosts])
        case _:
            raise InputError(f"a fleet's shape is one of {', '.join(SHAPES)}, not {shape!r}")
    zones = np.minimum(-(-sizes // ZONE_HOSTS), len(ZONES))
    zoned_regions = {"regions": len(sizes), "hub": 1}.get(shape, 0)
    zones[zoned_regions:] = 1
    return sizes, zones


def _apportion(total: int, weights: NDArray[np.float64]) -> NDArray[np.intp]:
    """Whole numbers in about these proportions that add up to `total`."""
    ends: NDArray[np.intp] = np.rint(total * weights.cumsum() / weights.sum()).astype(np.intp)
    return np.diff(ends, prepend=0)


def _divide(sizes: NDArray[np.intp], counts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Split each group evenly into its count of parts: each part's group, its rank there, and its size."""
    parts = [
        (group, rank, size)
        for group, count in enumerate(counts)
        for rank, size in enumerate(_apportion(sizes[group], np.ones(count)))
    ]
    return np.array(parts, np.intp).T


def _between_regions(regions: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Each region is with one provider, in or near one of the world's cities."""
    lap, city = np.divmod(np.arange(regions), len(world.CITIES))
    site = city * world.PROVIDERS + rng.integers(world.PROVIDERS, size=regions)
    to_city_ms = (lap > 0) * rng.uniform(*OUT_OF_TOWN_MS, regions)
    rtt_ms: NDArray[np.float64] = world.provider_rtts_ms(rng)[np.ix_(site, site)]
    rtt_ms += to_city_ms[:, None] + to_city_ms
    return rtt_ms
