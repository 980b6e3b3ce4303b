import numpy as np
import pytest
from changes import Changes, asymmetric, between_regions

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.sim.baselines.dmf import Dmf
from dmfpeer.sim.baselines.least_squares import normal_equations, solve_non_negative
from dmfpeer.sim.baselines.phoenix import reference_weights
from dmfpeer.sim.baselines.vivaldi import Vivaldi
from dmfpeer.sim.links import Conditions, Links
from dmfpeer.sim.scores import score
from dmfpeer.sim.simulation import ALGORITHMS, Simulation

pytestmark = pytest.mark.filterwarnings("error")
BASELINES = [name for name in ALGORITHMS if name != "dmfpeer"]
FACTORIZATIONS = [name for name in BASELINES if name != "vivaldi"]


def matrix_of(rtt_ms):
    return LatencyMatrix(tuple(map(str, range(len(rtt_ms)))), (rtt_ms * (1 - np.eye(len(rtt_ms))))[None])


def run(matrix, algorithm, ticks=150, **options):
    simulation = Simulation(matrix, algorithm, ticks=ticks, **options)
    simulation.run_until(ticks)
    return simulation


def scores_of(simulation):
    return score(simulation.links, simulation.outcome())


@pytest.mark.parametrize("algorithm", BASELINES)
def test_a_baseline_learns_the_synthetic_world_within_the_probe_budget(algorithm):
    simulation = run(synthetic_world(80), algorithm, ticks=300)
    assert scores_of(simulation).all.p50 < 0.09
    assert simulation.links.probes.max() <= 300


@pytest.mark.parametrize("algorithm", FACTORIZATIONS)
def test_a_factorization_tells_directions_apart(algorithm):
    outgoing, incoming = np.random.default_rng(0).uniform(0, 20, (2, 60, 3))
    assert scores_of(run(matrix_of(outgoing @ incoming.T), algorithm, directed=True)).all.p50 < 0.05


@pytest.mark.parametrize("algorithm", BASELINES)
def test_a_baseline_survives_a_bad_network_and_repeats_by_seed(algorithm):
    matrix = synthetic_world(20)
    matrix.rtt_ms[0, 3, :] = matrix.rtt_ms[0, :, 3] = np.nan
    conditions = Conditions(jitter=0.2, spikes=0.1, loss=0.3, churn=0.3)
    first, again, other = (run(matrix, algorithm, 40, conditions=conditions, seed=seed) for seed in (1, 1, 2))
    assert np.isfinite(first.outcome().predicted_ms).all()
    assert (first.outcome().predicted_ms == again.outcome().predicted_ms).all()
    assert (first.outcome().predicted_ms != other.outcome().predicted_ms).any()


@pytest.mark.parametrize("algorithm", BASELINES)
@pytest.mark.parametrize("loss", [0, 1])
def test_a_baseline_runs_on_two_hosts(algorithm, loss):
    simulation = run(synthetic_world(2), algorithm, 10, conditions=Conditions(loss=loss))
    assert np.isfinite(simulation.outcome().predicted_ms).all()


def test_dmf_settles_where_the_papers_equations_hold():
    links = Links(synthetic_world(40), 1)
    dmf = Dmf(links, 32, seed=0, directed=False, rank=1)
    dmf.survey.measure()
    for _ in range(200):
        dmf.iterate()
    outgoing, incoming = dmf.vectors
    peers = dmf.survey.peers[0]
    half_rtt_ms, basis = links.truth_ms[0, peers] / 2, incoming[peers]
    assert outgoing[0] == pytest.approx(half_rtt_ms @ basis @ np.linalg.inv(basis.T @ basis + 50), rel=1e-2)
    assert dmf.outcome().predicted_ms[0, 1] == pytest.approx(2 * outgoing[0] @ incoming[1])


def test_vivaldis_first_update_matches_serfs_rules_worked_by_hand():
    vivaldi = Vivaldi(Links(matrix_of(np.full((2, 2), 100.0)), 1), 0, seed=0, directed=False)
    vivaldi.observe(np.array([0]), np.array([1]))
    heights_ms = 0.02
    raw_ms = 0.25 * 0.5 * (100 - heights_ms) + heights_ms
    adjustment_ms = (100 - raw_ms) / (2 * 20)
    assert vivaldi.outcome().predicted_ms[0, 1] == pytest.approx(raw_ms + adjustment_ms, abs=1e-4)


def test_vivaldi_walks_every_member_before_it_repeats_one():
    links = Links(synthetic_world(12), 11)
    vivaldi, probed = Vivaldi(links, 0, seed=0, directed=False), []
    probe_many = links.probe_many
    links.probe_many = lambda hosts, peers: probed.append(peers[0]) or probe_many(hosts, peers)
    for tick in range(11):
        vivaldi.step(tick)
    assert sorted(probed) == list(range(1, 12))


def test_phoenix_weights_fall_with_the_residual():
    weights = reference_weights(np.array([[0.5, 1, 2, 4, 21, np.nan], [np.nan] * 6]))
    assert weights.tolist() == [[1, 1, 1, 0.25, 0, 0], [0] * 6]


def test_the_non_negative_solution_is_refitted_and_not_just_clipped():
    gram, right = normal_equations(np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[2.0, -3.0]]))
    assert solve_non_negative(gram, right, np.ones((1, 2)))[0] == pytest.approx([2, 0])


def test_the_change_experiments_see_a_change_and_a_recovery():
    simulation = Simulation(synthetic_world(40), "vivaldi")
    changes, before_ms = Changes(simulation), simulation.links.truth_ms.copy()
    simulation.run_until(200)
    assert (simulation.links.probes == 0).sum() == 3
    joiners, _, _ = changes.run()
    assert joiners.errors[10] > 2 * joiners.reference
    assert 10 < joiners.recovered_at <= 120
    assert np.isclose(simulation.links.truth_ms, before_ms + 50).sum() >= 2 * (39 - 8)
    assert np.isclose(simulation.links.truth_ms, before_ms * 1.4).sum() >= 2 * 7 * 8


def test_the_two_regions_are_far_apart():
    rtt_ms = synthetic_world(100).rtt_ms[0]
    between = between_regions(rtt_ms)
    assert between.sum() == 2 * 20 * 20
    assert rtt_ms[between].min() > 40


def test_the_asymmetric_matrix_differs_by_direction():
    rtt_ms = asymmetric(synthetic_world(60), seed=0).rtt_ms[0] + np.eye(60)
    assert np.median(np.abs(np.log(rtt_ms / rtt_ms.T))) > 0.2
