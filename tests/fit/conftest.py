import io
import json
from dataclasses import dataclass

import numpy as np
import pytest
from click.testing import CliRunner

from dmfpeer.cli.fit import fit, predict
from dmfpeer.datasets.world import synthetic_world

for module in ("numba", "polars", "tqdm"):
    pytest.importorskip(module, reason="needs the extra dmfpeer[fit]")


def write_csv(path, rows, header="source,destination,rtt_ms"):
    path.write_text(
        "\n".join([*([header] if header else []), *(",".join(map(str, row)) for row in rows), ""])
    )
    return path


def invoke(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@dataclass
class Commands:
    """`fit` and `predict` around one model file."""

    model: object
    write = staticmethod(write_csv)

    def text(self, *arguments):
        return invoke(fit, *arguments, "--out", self.model)

    def fit(self, *arguments):
        return json.loads(self.text(*arguments, "--json").stdout)

    def predict(self, *arguments):
        return invoke(predict, self.model, *arguments)

    def values(self, pairs):
        out = self.predict(write_csv(self.model.with_name("pairs.csv"), pairs, header=None)).stdout
        return np.loadtxt(io.StringIO(out), delimiter=",", skiprows=1, usecols=2, ndmin=1)

    def error(self, edges):
        """The median relative error."""
        truth = np.array([edge[2] for edge in edges])
        return np.median(np.abs(self.values([edge[:2] for edge in edges]) / truth - 1))


@pytest.fixture
def commands(tmp_path):
    return Commands(tmp_path / "rtt.model")


@pytest.fixture(scope="session")
def world():
    return synthetic_world(400, seed=1).symmetric().rtt_ms[0]


@pytest.fixture(scope="session")
def client_edges(world):
    """Half the pairs between 300 clients and 100 sites, and the other half."""
    edges = [(f"net-{i}", f"site-{j}", round(world[i, j], 3)) for i in range(300) for j in range(300, 400)]
    edges = [edges[at] for at in np.random.default_rng(0).permutation(len(edges))]
    return edges[:15_000], edges[15_000:]


@pytest.fixture
def log(tmp_path, client_edges):
    return write_csv(tmp_path / "log.csv", client_edges[0])
