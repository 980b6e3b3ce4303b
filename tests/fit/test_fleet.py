import csv

import numpy as np
import pytest

from dmfpeer.datasets.fleet import synthetic_fleet

QUICK = ("--lambda", 2, "--epochs", 60)
ORDERS = {
    "inventory": lambda pairs, rng: pairs,
    "either way": lambda pairs, rng: rng.permuted(pairs, axis=1),
    "both ways": lambda pairs, rng: np.vstack([pairs, pairs[:, ::-1]]),
    "shuffled": lambda pairs, rng: rng.permutation(pairs),
}


@pytest.mark.parametrize("order", ORDERS)
def test_a_fifth_of_a_fleets_pairs_resolves_its_zones(commands, tmp_path, order):
    matrix, tags = synthetic_fleet(300, seed=20)
    names, rng = list(tags), np.random.default_rng(0)
    inventory = np.argsort([tags[name]["rack"] for name in names], kind="stable")
    pairs = inventory[np.transpose(np.triu_indices(300, 1))]
    pairs = ORDERS[order](pairs[rng.random(len(pairs)) < 0.2], rng)
    edges = [(names[i], names[j], matrix.rtt_ms[0, i, j]) for i, j in pairs]
    report = commands.fit(commands.write(tmp_path / "log.csv", edges), *QUICK)
    assert report["symmetric"]
    _, *nearest = csv.reader(commands.predict("--nearest", 1).stdout.splitlines())
    for key, most in (("region", 0.01), ("zone", 0.1)):
        assert np.mean([tags[host][key] != tags[named][key] for host, named, _ in nearest]) <= most
    assert sum(band["edges"] for band in report["bands"]) == report["test_edges"]
    (zones,) = (band for band in report["bands"] if band["to"] == 1)
    assert zones["median_relative_error"] < 0.15


def test_a_directed_mesh_is_reported_with_its_bands(commands, tmp_path, world):
    edges = [(i, j, world[i, j] + 3 * i) for i, j in np.ndindex(40, 40) if i != j]
    result = commands.text(commands.write(tmp_path / "log.csv", edges), *QUICK)
    assert "give --symmetric" in result.stderr
    assert "  10-100 (" in result.stdout
    assert "sites" not in result.stdout.partition("test edges")[2].partition("saved")[0]
