"""The guard of dmfpeer's accuracy: small synthetic worlds, each with its own seed for the run too."""

from statistics import fmean, geometric_mean

import pytest
from duel import Duel

from dmfpeer.datasets.world import synthetic_world
from dmfpeer.sim.links import Conditions

HOSTS = 80
TICKS = 200
EARLY_TICKS = (30, 60, 120)
SEEDS = range(3)
NOISY_HOSTS, NOISY_TICKS = 50, 120  # the lead is wider under noise, so a smaller run shows it


@pytest.fixture(scope="module")
def runs():
    """For each seed, the standing at each of the early ticks and at the end."""
    found = []
    for seed in SEEDS:
        duel, course = Duel(synthetic_world(HOSTS, seed), seed, ticks=TICKS), {}
        for tick in (*EARLY_TICKS, TICKS):
            duel.run_until(tick)
            course[tick] = duel.standing()
        found.append(course)
    return found


@pytest.fixture
def finals(runs):
    return [course[TICKS] for course in runs]


def test_the_comparison_is_on_an_equal_budget(finals):
    for final in finals:
        assert final.probes_per_host <= TICKS
        assert final.bytes_per_host_tick <= 8000
        assert final.unmeasured_share >= 0.4


# The lead grows with the hosts and the ticks. These runs are far smaller than the benchmark's.
@pytest.mark.parametrize(("quantile", "bar"), [("p50", 1.7), ("p90", 1.5)])
def test_the_error_is_well_under_vivaldis(finals, quantile, bar):
    leads = [final.lead(quantile) for final in finals]
    assert geometric_mean(leads) >= bar
    assert min(leads) >= 1.2


def test_stress_is_no_worse(finals):
    assert geometric_mean(final.lead("stress") for final in finals) >= 1


def test_the_nearest_peer_is_far_better_chosen(finals):
    assert sum(final.vivaldi_regret_ms for final in finals) >= 4 * sum(
        final.our_regret_ms for final in finals
    )


def test_the_interval_holds_about_nine_pairs_in_ten(finals):
    assert 0.85 <= fmean(final.coverage for final in finals) <= 0.95


@pytest.mark.parametrize("tick", EARLY_TICKS)
def test_it_leads_from_a_cold_start(runs, tick):
    assert min(course[tick].lead("p50") for course in runs) > 1


def test_it_leads_with_jitter_and_spikes():
    duel = Duel(
        synthetic_world(NOISY_HOSTS), 0, ticks=NOISY_TICKS, conditions=Conditions(jitter=0.1, spikes=0.05)
    )
    duel.run_until(NOISY_TICKS)
    standing = duel.standing()
    assert min(standing.lead("p50"), standing.lead("p90")) > 1
