import json

import numpy as np
import pytest

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.errors import InputError
from dmfpeer.sim.scenario import Fault, Scenario, read_scenario
from dmfpeer.sim.simulation import Simulation
from dmfpeer.testbed.links import Links

NAMES = ("ams", "bom", "chi")
MATRIX = LatencyMatrix(NAMES, np.array([10.0, 20.0])[:, None, None] * (1 - np.eye(3)))
CUT = {"tick": 1, "kind": "cut", "hosts": ["ams"]}


def test_faults_add_up_outlast_a_frame_and_end():
    faults = Fault(1, "slow", ("ams", "bom"), ms=5), Fault(1, "slow", ("ams",), ("chi",), until=3, ms=1)
    simulation = Simulation(MATRIX, "vivaldi", ticks=4, scenario=Scenario(faults=faults))
    seen_ms = []
    for tick in range(1, 5):
        simulation.run_until(tick)
        seen_ms.append(simulation.links.truth_ms[:, 0].tolist())
    assert seen_ms == [[0, 10, 10], [0, 15, 16], [0, 25, 26], [0, 25, 25]]


def test_loss_is_a_share_of_round_trips_in_the_simulator_and_the_testbed():
    scenario = Scenario(faults=(Fault(0, "loss", ("ams",), percent=36), Fault(0, "cut", ("chi",), ("ams",))))
    simulation = Simulation(MATRIX, "vivaldi", scenario=scenario)
    simulation.run_until(1)
    lost = [np.mean([simulation.links.probe(1, other) is None for _ in range(2000)]) for other in (0, 2)]
    assert lost == pytest.approx([0.36, 0], abs=0.04)
    assert not simulation.links.carries(0, 2)
    links = Links(MATRIX)
    links.impose(*scenario.effects(0, NAMES)[:2])
    assert links.loss[0] == pytest.approx([0, 0.2, 1])


@pytest.mark.parametrize("algorithm", ["dmfpeer", "vivaldi"])
def test_a_killed_host_stops_and_comes_back(algorithm):
    simulation = Simulation(
        MATRIX, algorithm, scenario=Scenario(faults=(Fault(2, "kill", ("bom",), until=40),))
    )
    simulation.run_until(40)
    assert simulation.links.running.tolist() == [True, False, True]
    assert simulation.links.probes[1] <= 2
    simulation.run_until(60)
    assert simulation.links.probes[1] > 10
    assert simulation.observed(0).rtt_ms[1, 2] > 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"faults": [}', "not JSON.*line 1"),
        ('{"faults": [], "faults": []}', "'faults' appears twice"),
        ({"fault": []}, "unknown field `fault`"),
        ({"tags": {"amz": {}}}, "no host 'amz'.*'ams'"),
        ({"tags": {"ams": {"a=b": "c"}}}, "KEY=VALUE.*tags.ams"),
        ({"faults": [CUT | {"kind": "drop"}]}, "slow, loss, cut or kill, not 'drop'"),
        ({"faults": [CUT, CUT | {"kind": "slow"}]}, r"needs `ms`.*faults\[1\]"),
        ({"faults": [CUT | {"percent": 5}]}, "takes no `percent`"),
        ({"faults": [CUT | {"kind": "loss", "percent": 101}]}, "<= 100"),
        ({"faults": [CUT | {"until": 1}]}, "must be over 1"),
        ({"faults": [CUT | {"others": ["ams"]}]}, "no pair"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "scenario.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=cause):
        read_scenario(path, NAMES)
