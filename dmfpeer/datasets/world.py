"""A synthetic world of hosts in real cities, for demos and tests that need no data file.

An RTT is the sum of four things: the fiber between two cities, which follows the backbone and not the great
circle; a detour where two providers do not peer nearby; each host's access delay; and a little noise for the
pair. The detours give the triangle violations that real matrices have. No value here was measured.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.errors import InputError

MAX_HOSTS = 10_000  # the matrix is dense: 800 MB at this size

# Airport code, latitude, longitude and region, in the order in which hosts are placed: even a small world
# spans the globe.
CITY_TABLE = """
fra 50.0 8.6 eu, iad 38.9 -77.5 na, syd -33.9 151.2 oc, sin 1.4 104.0 as, sfo 37.6 -122.4 na,
lon 51.5 -0.1 eu, tyo 35.7 139.7 as, gru -23.4 -46.5 sa, ams 52.3 4.8 eu, chi 41.9 -87.6 na,
bom 19.1 72.9 as, jnb -26.1 28.2 af, par 48.9 2.4 eu, nyc 40.7 -74.0 na, hkg 22.3 114.2 as,
sto 59.3 18.1 eu, sea 47.6 -122.3 na, mel -37.8 145.0 oc, mad 40.4 -3.7 eu, dfw 32.9 -97.0 na,
sel 37.6 127.0 as, scl -33.4 -70.7 sa, waw 52.2 21.0 eu, dxb 25.3 55.4 as, lax 33.9 -118.4 na,
mil 45.5 9.2 eu, yto 43.7 -79.4 na, osa 34.7 135.5 as, cpt -33.9 18.4 af, dub 53.4 -6.3 eu,
mia 25.8 -80.3 na, jkt -6.2 106.8 as, zrh 47.4 8.5 eu, bog 4.7 -74.1 sa, akl -36.8 174.8 oc,
hel 60.2 24.9 eu, den 39.7 -105.0 na, del 28.6 77.2 as, ist 41.0 29.0 eu, los 6.5 3.4 af,
mex 19.4 -99.1 na, tpe 25.0 121.6 as, vie 48.2 16.4 eu, bue -34.6 -58.4 sa, atl 33.7 -84.4 na,
nbo -1.3 36.8 af, lis 38.7 -9.1 eu, per -32.0 115.9 oc
"""
CITIES = [
    (code, float(latitude), float(longitude), region)
    for code, latitude, longitude, region in map(str.split, CITY_TABLE.split(","))
]
# The long cables, by the cities where they land. Within a region, any two cities are linked.
CABLES = (
    "nyc-lon iad-par nyc-dub sea-tyo sfo-tyo lax-hkg lax-syd lax-akl mia-gru mia-bog lis-gru per-sin "
    "syd-tyo mil-dxb par-bom lis-los lon-cpt nbo-dxb"
)
HOSTS_PER_CITY = 2  # until the cities run out: real fleets have near pairs as well as far ones
EARTH_RADIUS_KM = 6371.0
FIBER_KM_PER_RTT_MS = 102.0  # light in glass, there and back
LAND_STRETCH = (1.25, 1.7)  # fiber on land follows roads and railways
SEA_STRETCH = (1.1, 1.25)
PROVIDERS = 5
DETOUR_SHARE = 0.25  # of (provider, provider, region) that exchange traffic in one city only
ACCESS_MEDIAN_MS = 0.7
ACCESS_SIGMA = 0.7  # of its logarithm
PAIR_NOISE_SIGMA = 0.025  # of the logarithm: parallel paths differ by a few percent
BLOCK_ROWS = 256  # keeps temporary arrays small beside the matrix


def synthetic_world(hosts: int, seed: int = 0) -> LatencyMatrix:
    """One symmetric frame for `hosts` hosts named `fra-1`, `fra-2`, `iad-1` and so on."""
    check_hosts(hosts)
    rng = np.random.default_rng(seed)
    site_ms = provider_rtts_ms(rng)
    cities = min(len(CITIES), max(2, -(-hosts // HOSTS_PER_CITY)))
    number, city = np.divmod(np.arange(hosts), cities)
    site = city * PROVIDERS + rng.integers(PROVIDERS, size=hosts)
    access_ms = ACCESS_MEDIAN_MS * rng.lognormal(0, ACCESS_SIGMA, hosts)

    def between(rows: slice, columns: slice) -> NDArray[np.float64]:
        block = site_ms[np.ix_(site[rows], site[columns])] + access_ms[rows, None] + access_ms[columns]
        return np.asarray(block * rng.lognormal(0, PAIR_NOISE_SIGMA, block.shape))

    names = [f"{CITIES[c][0]}-{n + 1}" for c, n in zip(city, number, strict=True)]
    return symmetric_matrix(names, between)


def check_hosts(hosts: int) -> None:
    if not 2 <= hosts <= MAX_HOSTS:
        raise InputError(f"the synthetic world holds 2 to {MAX_HOSTS} hosts, not {hosts}")


def symmetric_matrix(
    names: Sequence[str], between: Callable[[slice, slice], NDArray[np.float64]]
) -> LatencyMatrix:
    """`between` gives the RTTs of some rows and columns. Only those above the diagonal count."""
    rtt_ms = np.empty((len(names), len(names)))
    for start in range(0, len(names), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        block = between(rows, slice(start, None))
        upper = np.triu(block[:, : len(block)], 1)
        block[:, : len(block)] = upper + upper.T
        rtt_ms[rows, start:] = block
        rtt_ms[start:, rows] = block.T
    return LatencyMatrix(tuple(names), rtt_ms[None])


def _backbone(rng: np.random.Generator) -> NDArray[np.float64]:
    """The RTT between cities along the shortest chain of land links and cables."""
    codes = [city[0] for city in CITIES]
    latitude, longitude = np.radians([city[1:3] for city in CITIES]).T
    points = np.stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], 1
    )
    straight_ms = np.arccos(np.clip(points @ points.T, -1, 1)) * EARTH_RADIUS_KM / FIBER_KM_PER_RTT_MS
    region = np.array([city[3] for city in CITIES])
    stretch = np.where(region[:, None] == region, rng.uniform(*LAND_STRETCH, straight_ms.shape), np.inf)
    for cable in CABLES.split():
        ends = sorted(codes.index(code) for code in cable.split("-"))
        stretch[ends[0], ends[1]] = rng.uniform(*SEA_STRETCH)
    stretch = np.triu(stretch, 1)
    rtt_ms: NDArray[np.float64] = straight_ms * (stretch + stretch.T)
    for via in range(len(CITIES)):
        rtt_ms = np.minimum(rtt_ms, rtt_ms[:, via, None] + rtt_ms[via])
    return rtt_ms


def provider_rtts_ms(rng: np.random.Generator) -> NDArray[np.float64]:
    """The RTT between sites, a site being one provider in one city: `city * PROVIDERS + provider`."""
    city_ms = _backbone(rng)
    region = np.array([city[3] for city in CITIES])
    one_way = np.empty((len(CITIES), PROVIDERS, len(CITIES), PROVIDERS))
    one_way[:] = city_ms[:, None, :, None] / 2
    for name in np.unique(region):
        local = np.flatnonzero(region == name)
        for sender, receiver in np.argwhere(rng.random((PROVIDERS, PROVIDERS)) < DETOUR_SHARE):
            if sender != receiver:
                exchange = rng.choice(local)
                one_way[local, sender, :, receiver] = (city_ms[local, exchange, None] + city_ms[exchange]) / 2
    sites = one_way.reshape(len(CITIES) * PROVIDERS, -1)
    return sites + sites.T
