"""`dmfpeer testbed` as a user runs it, with a small mesh of real daemons."""

import json
import re
import signal
import socket
import statistics
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from dmfpeer.client import Client
from tests.testbed.support import eventually, is_running, needs_namespaces

TESTBED = [sys.executable, "-m", "dmfpeer", "testbed"]


class Running:
    """A testbed in the background, and the commands that act on it."""

    def __init__(self, *arguments):
        self.name = ["--name", uuid.uuid4().hex]
        command = [*TESTBED, *self.name, "--keep", "--duration=0", "--port=0", "--interval=0.2", *arguments]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        said = ""
        while not (match := re.search(r"http://(\S+)/", said)):
            line = self.process.stderr.readline()
            assert line, said
            said += line
        self.api = match[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()

    def run(self, command, *arguments, status=0):
        done = subprocess.run([*TESTBED, command, *self.name, *arguments], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    def report(self):
        return json.loads(self.run("report", "--json"))

    def hosts(self):
        return json.loads(self.run("hosts", "--json"))["hosts"]

    def settles(self):
        def is_accurate():
            report = self.report()
            # Within a rack, a busy machine's noise is as large as the RTT.
            far = [band["errors"] for band in report["bands"] if band["from_ms"] >= 5]
            return (
                not report["all_pairs"]["unanswered"]
                and far
                and all(each["p50"] < 0.03 and each["p90"] < 0.15 for each in far)
            )

        return eventually(is_accurate, 120, 1)


@needs_namespaces
def test_a_mesh_learns_the_network_and_follows_its_faults():
    with Running("--peers=6") as testbed, Client(testbed.api) as first:
        assert testbed.settles()
        assert re.search(r"all pairs +15 +0 +\d\.\d%", testbed.run("report", "--ask", "syd-2"))
        true_ms = {(p["from"], p["to"]): p["true_ms"] for p in testbed.report()["pairs"]}["fra-1", "syd-1"]
        assert first.distance(None, "syd-1")["rtt_ms"] == pytest.approx(true_ms, rel=0.05)

        assert testbed.run("slow", "fra-1", "syd-*", "--by=200") == "slow: 2 pairs changed\n"
        assert testbed.run("cut", "iad-1", "syd-2") == "cut: 1 pair changed\n"
        testbed.run("kill", "iad-2")
        assert eventually(lambda: (first.distance(None, "syd-1")["rtt_ms"] or 0) > true_ms + 180)
        assert eventually(lambda: testbed.report()["broken_pairs"] == {"pairs": 6, "noticed": 6}, 120, 1)
        assert "restart iad-2" in testbed.run("report", "--ask=iad-2", status=1)

        assert testbed.run("loss", "fra-2", "--percent=10") == "loss: 5 pairs changed\n"
        assert testbed.run("partition", "fra-*") == "partition: 8 pairs changed\n"
        assert testbed.run("heal") == "heal: 10 pairs changed\n"
        testbed.run("restart", "iad-2")
        assert testbed.settles()
        report = testbed.report()
        assert report["all_pairs"]["pairs"] == 15
        assert [fault["kind"] for fault in report["faults"]] == ["slow", "cut", "kill", "loss", "partition"]

        assert "no host is named 'paris'" in testbed.run("kill", "paris", status=2)
        assert "already running" in testbed.run("start", status=1)
        directory = Path(testbed.hosts()[0]["log"]).parent
        testbed.run("stop")
        assert not directory.exists()
        assert testbed.process.wait(60) == 0
        assert "no testbed" in testbed.run("report", status=1)


@needs_namespaces
def test_a_matrix_file_sets_the_delays_and_ctrl_c_ends_every_daemon(tmp_path):
    matrix = tmp_path / "rtt.csv"
    matrix.write_text("source,destination,rtt_ms\nNew York,Oslo,90\nOslo,Rome,40\n")
    scenario = tmp_path / "scenario.json"
    slow = {"tick": 0, "kind": "slow", "hosts": ["Rome"], "ms": 20}
    scenario.write_text(json.dumps({"tags": {"New York": {"zone": "us-a"}}, "faults": [slow]}))
    with (
        Running(str(matrix), "--jitter=0", f"--scenario={scenario}") as testbed,
        Client(testbed.api) as first,
    ):
        assert first.matrix({"zone": "us-a", "site": "new-york"})["names"] == ["new-york"]
        hosts = testbed.hosts()
        assert [host["name"] for host in hosts] == ["new-york", "oslo", "rome"]
        assert [pair["true_ms"] for pair in testbed.report()["pairs"]] == [90, None, 60]
        assert testbed.report()["input"]["file"] == str(matrix)
        assert "destination = destination, value = rtt_ms; in ms" in testbed.run("report")
        assert testbed.settles()
        assert "oslo" in testbed.run("exec", "oslo", "--", *TESTBED[:-1], "status").splitlines()[0]
        pid = testbed.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        assert len(children) > len(hosts)
        testbed.process.send_signal(signal.SIGINT)
        assert testbed.process.wait(60) == 130
        assert not any(map(is_running, children))
        assert not Path(hosts[0]["log"]).exists()


@needs_namespaces
def test_the_demo_injects_a_fault_and_shows_it_named():
    options = [
        "--demo",
        "--peers=6",
        "--interval=0.1",
        "--duration=10",
        "--port=0",
        "--name",
        uuid.uuid4().hex,
    ]
    done = subprocess.run([*TESTBED, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Incidents, as fra-1 lists them" in done.stdout
    assert re.search(r"open +region=iad to region=syd is slower: \d+ to \d+ ms, since", done.stderr), (
        done.stderr
    )


def test_on_loopback_real_daemons_answer_and_nothing_is_scored():
    with Running("--peers=3", "--network=loopback") as testbed:
        assert eventually(lambda: all(pair["rtt_ms"] for pair in testbed.report()["pairs"]), 60, 1)
        report = testbed.report()
        assert statistics.median(pair["rtt_ms"] for pair in report["pairs"]) < 20
        assert report["all_pairs"]["median_error"] is None
        assert "no true RTT" in testbed.run("report")
        assert "takes network namespaces" in testbed.run("cut", "fra-1", status=1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.csv"], 2, "missing.csv"),
        (["--peers=1"], 2, "--peers"),
        (["--jitter=nan"], 2, "not a number"),
        (["--demo"], 1, "--demo slows links"),
        (["--interval=1e-9"], 1, "fra-1 did not start: .*interval"),
        (["--port={taken}"], 1, "pass another --port"),
    ],
)
def test_a_testbed_that_cannot_start_says_why(arguments, status, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = [argument.format(taken=taken.getsockname()[1]) for argument in arguments]
        common = ["--peers=2", "--network=loopback", "--port=0", "--name", uuid.uuid4().hex]
        done = subprocess.run([*TESTBED, *common, *arguments], capture_output=True, text=True)
    assert done.returncode == status
    assert re.search(message, done.stderr.splitlines()[-1])
