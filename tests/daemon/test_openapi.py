"""/openapi.json against a live daemon, with requests that schemathesis makes from it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import dmfpeer.daemon
from tests.daemon.harness import clean_environment

schemathesis = pytest.importorskip("schemathesis")

# Requests that name real hosts: a made-up name only ever gets a 404.
ANSWERED = {
    "/v1/distance": {"from": "bee", "to": "c"},
    "/v1/nearest": {"tag": ["role=db"]},
    "/v1/matrix": {"predicted": "true"},
    "/v1/place": {"clients": ["a,c"], "objective": "quorum"},
    "/v1/detour": {"to": "c"},
}


def test_generated_requests_get_the_documented_answers(trio, tmp_path):
    # The schema cannot say that a tag's key may be given only once, or that CSV holds one matrix.
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-path-regex = "nearest|matrix|place|detour|peers"\n'
        "checks.positive_data_acceptance.enabled = false\n"
    )
    run = [Path(sys.executable).with_name("schemathesis"), "run", f"http://{trio[0].api}/openapi.json"]
    options = [
        "--max-examples=15",
        "--generation-deterministic",
        "--suppress-health-check=all",
    ]
    environment = clean_environment() | {"no_proxy": "*"}
    done = subprocess.run([*run, *options], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_route_is_described_and_so_is_every_field_of_its_answer(trio):
    document = trio[0].http("/openapi.json")[2]
    source = Path(dmfpeer.daemon.__file__).parent.joinpath("http", "api.py").read_text()
    assert set(document["paths"]) == set(re.findall(r'"(/v1/\w+|/\w+z|/metrics)"', source))

    described = set(re.findall(r"'(\w+)': {", str(document["components"]["schemas"])))
    schema = schemathesis.openapi.from_dict(document)
    cases = [schema["/v1/distances"]["POST"].Case(body={"pairs": [["a", "c"], ["a", "a"]]})]
    sets = [{"count": 2, "objective": objective} for objective in ("max", "quorum")]
    cases += [schema["/v1/place"]["GET"].Case(query=query) for query in sets]
    cases += [
        schema[path]["GET"].Case(query=ANSWERED.get(path, {}))
        for path, operations in document["paths"].items()
        if "get" in operations and path != "/metrics"
    ]
    for case in cases:
        response = case.call(base_url=f"http://{trio[0].api}")
        assert response.status_code == 200, response.text
        case.operation.validate_response(response)
        answer = response.json()
        assert isinstance(answer, list) or set(answer) <= described | {"distances"}
