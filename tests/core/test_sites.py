"""Fleets of many sites, whose inner pairs the vectors alone predict many times too slow."""

import numpy as np
import pytest

from dmfpeer.core.columns import SELF
from dmfpeer.core.records.ends import Many
from dmfpeer.core.records.layout import ANCHOR
from dmfpeer.core.records.predictions import predict
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.tuning import DEFAULT
from tests.core.fleet import Fleet, parts

SITES, HOSTS_PER_SITE = 10, 8
SITE = np.repeat(np.arange(SITES), HOSTS_PER_SITE)


@pytest.fixture(scope="module")
def fleet():
    between_ms = synthetic_world(2 * SITES).rtt_ms[0][:SITES, :SITES]
    access_ms = np.random.default_rng(0).uniform(0.1, 0.2, len(SITE))
    return Fleet(between_ms[np.ix_(SITE, SITE)] + access_ms[:, None] + access_ms, neighbors=16).run(200)


def test_a_third_peer_answers_well_for_pairs_within_a_site(fleet):
    errors = [fleet.errors(0, np.flatnonzero(site == SITE).tolist()) for site in range(1, SITES)]
    assert np.quantile(errors, 0.97) < 1.5


def test_the_hosts_of_a_site_agree_on_an_anchor(fleet):
    anchors = np.array([parts(fleet.peers[host]).records.reported[SELF, ANCHOR] for host in range(len(SITE))])
    # The anchor itself names another.
    assert np.median([len(set(anchors[site == SITE])) for site in range(SITES)]) == 2


def test_no_prediction_is_slower_than_the_way_through_a_shared_anchor(fleet):
    records, resolve = parts(fleet.peers[0]).records, fleet.peers[0].view.resolve
    rows = [resolve(fleet.name(host)) for host in np.flatnonzero(SITE == 3)]
    a, b = next(
        (a, b)
        for a in rows
        for b in rows
        if a != b and records.reported[a, ANCHOR] == records.reported[b, ANCHOR]
    )
    kept = records.vectors[b].copy()
    records.vectors[b] = records.vectors[SELF]  # as if at another site
    one = predict(records, DEFAULT, a, b)
    from_one = np.ravel(predict(records, DEFAULT, a, np.array([b]), Many))
    paired = np.ravel(predict(records, DEFAULT, np.array([a]), np.array([b]), Many))
    ranked_ms = predict(records, DEFAULT, a, np.array([b]), Many, interval=False)[0][0]
    records.vectors[b] = kept

    rtt_ms, low_ms, high_ms = one
    assert low_ms < 0.2 < 0.4 < rtt_ms < 0.8 < 20 < high_ms
    assert from_one == pytest.approx(one, rel=1e-3)
    assert paired == pytest.approx(one, rel=1e-3)
    assert ranked_ms == pytest.approx(rtt_ms)
