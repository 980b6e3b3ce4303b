"""docker-compose.yml under a real engine, on the images of scripts/build-test-images. Grafana is left out."""

import json
import os
import shlex
import shutil
import subprocess
import urllib.request
import uuid
from pathlib import Path

import pytest
import yaml

from dmfpeer.client import Client
from tests.testbed.support import eventually

ROOT = Path(__file__).parents[2]
COMPOSE = [os.environ["COMPOSE"]] if "COMPOSE" in os.environ else ["docker", "compose"]


def works(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True)


@pytest.fixture
def compose(tmp_path):
    if not works("docker", "info"):
        pytest.skip("no Docker engine is running")
    if not works(*COMPOSE, "version"):
        pytest.skip("Compose is not a plugin of Docker, and COMPOSE does not name its binary")
    if not works("docker", "image", "inspect", "dmfpeer-test-base", "dmfpeer-test-prometheus"):
        pytest.skip("the test images are missing: run scripts/build-test-images")
    matrix = tmp_path / "my rtt.csv"
    matrix.write_text("source,destination,rtt_ms\na,b,30\na,c,200\nb,c,80\n")
    project = f"dmfpeer-test-{uuid.uuid4().hex[:8]}"
    environment = os.environ | {
        "COMPOSE_PROJECT_NAME": project,
        "BASE_IMAGE": "dmfpeer-test-base",
        "PROMETHEUS_IMAGE": "dmfpeer-test-prometheus",
        "DMFPEER_IMAGE": "dmfpeer-test",
        "PEERS": "3",
        "MATRIX": str(matrix),
        "OPTIONS": "--interval 0.2",
        **dict.fromkeys(["API_PORT", "PROMETHEUS_PORT", "GRAFANA_PORT"], "0"),
    }

    def run(*arguments):
        done = subprocess.run(
            [*COMPOSE, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    run.project = project
    yield run
    print(run("logs", "--tail=20"))
    run("down")


def test_peers_in_containers_learn_the_matrix_without_privilege_and_leave_nothing(compose):
    def testbed(*arguments):
        return compose("exec", "-T", "testbed", "dmfpeer", "testbed", *arguments)

    def is_accurate():
        score = json.loads(testbed("report", "--json"))["all_pairs"]
        return score["pairs"] == 3 and score["p90_error"] < 0.05

    def scraped_peers():
        with urllib.request.urlopen(f"http://{prometheus}/api/v1/query?query=dmfpeer_build_info") as reply:
            return {series["metric"]["instance"] for series in json.load(reply)["data"]["result"]}

    def is_healthy():
        containers = json.loads(docker("inspect", *compose("ps", "--quiet", "testbed", "peer").split()))
        return [one["State"]["Health"]["Status"] for one in containers] == ["healthy"] * 4

    compose("up", "--detach", "--build", "testbed", "peer", "prometheus")
    assert eventually(is_healthy, 300, 1)
    api, prometheus = (compose("port", "testbed", port) for port in ("7471", "9090"))
    assert api.startswith("127.0.0.1:")
    assert eventually(is_accurate, 120, 1)
    assert "with tc-netem" in (log := compose("logs", "testbed")) or "this kernel has no tc-netem" in log

    with Client(api) as first:
        assert first.distance("b", "c")["rtt_ms"] == pytest.approx(80, rel=0.1)
        testbed("slow", "a", "b", "--by=100")
        assert eventually(lambda: first.distance("a", "b")["rtt_ms"] == pytest.approx(130, rel=0.05))
    testbed("heal")
    testbed("kill", "b")
    hosts = json.loads(testbed("hosts", "--json"))["hosts"]
    assert [host["running"] for host in hosts] == [True, False, True]
    testbed("restart", "b")
    container = hosts[2]["log"].split()[-1]
    docker("restart", container)
    assert eventually(is_accurate, 120, 1)
    assert eventually(lambda: scraped_peers() == {"a", "b", "c"}, 120, 1)

    statuses = docker("exec", container, "sh", "-c", "cat /proc/1/status $(grep -l PPid:.1$ /proc/*/status)")
    assert statuses.count("Uid:\t65534\t65534\t65534") == 2  # the first process and the daemon
    assert statuses.count("CapBnd:\t0000000000000000") == statuses.count("CapPrm:\t0000000000000000") == 2

    mounts = json.loads(docker("inspect", *compose("ps", "--quiet").split()))
    assert not [mount for one in mounts for mount in one["Mounts"] if mount["Type"] == "volume"]
    compose("down")
    for listing in (["ps", "--all"], ["network", "ls"], ["volume", "ls"]):
        assert not docker(*listing, "--quiet", f"--filter=label=com.docker.compose.project={compose.project}")


@pytest.mark.parametrize("program", [COMPOSE, ["/usr/bin/docker-compose"]], ids=["current", "Debian's"])
@pytest.mark.parametrize("matrix", [None, "rtt.csv", "../it's my rtt.csv.gz"])
def test_the_variables_reach_the_testbed_under_each_compose(tmp_path, program, matrix):
    if not works(*program, "version"):
        pytest.skip(f"{' '.join(program)} is not installed")
    variables = {"PEERS": "12", "MATRIX": matrix, "OPTIONS": "--neighbors 4 --name 'a *'"} if matrix else {}
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    text = subprocess.check_output([*program, "config"], cwd=ROOT, env=path | variables, text=True)
    config = yaml.safe_load(text.replace("$$", "$"))
    testbed = config["services"]["testbed"]

    (tmp_path / "dmfpeer").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    (tmp_path / "dmfpeer").chmod(0o755)
    command = shlex.split(testbed["command"]) if isinstance(testbed["command"], str) else testbed["command"]
    arguments = subprocess.check_output(command, env=path | testbed["environment"], text=True).splitlines()

    mounted = testbed["secrets"][0]["target"]
    given = ["12", "--neighbors", "4", "--name", "a *", mounted] if matrix else ["36"]
    assert arguments == ["testbed", "start", "--containers", "--keep", "--peers", *given]
    assert config["services"]["peer"]["deploy"]["replicas"] == int(given[0])
    source = Path(config["secrets"]["matrix"]["file"]).resolve()
    assert source == (ROOT / matrix).resolve() if matrix else source.is_file()
