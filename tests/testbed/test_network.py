"""The emulated network, measured by the system's ping."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.local import Loopback, Namespaces, open_network
from tests.testbed.support import eventually, is_running, needs_namespaces

pytestmark = [needs_namespaces, pytest.mark.skipif(not shutil.which("ping"), reason="ping is not installed")]

# a-c breaks the triangle inequality, which no delay on each host's own link could do; a-d is missing.
RTT_MS = np.array([[0, 10, 90, np.nan], [10, 0, 20, 30], [90, 20, 0, 1], [np.nan, 30, 1, 0]])
MATRIX = LatencyMatrix(tuple("abcd"), RTT_MS[None])


@pytest.fixture(params=["userspace", "netem"])
def network(request):
    try:
        network = Namespaces(Links(MATRIX, jitter=0), request.param)
    except DmfpeerError as error:
        if "netem is not available" not in str(error):
            raise
        pytest.skip("this kernel has no netem")
    with network:
        yield network


def ping(network, source, destination, count=5, interval_s=0.02):
    command = ["ping", "-n", f"-c{count}", f"-i{interval_s}", "-W0.4", network.address(destination)]
    output = subprocess.run(network.command(source, command), capture_output=True, text=True).stdout
    return [float(rtt_ms) for rtt_ms in re.findall(r"time=([\d.]+)", output)]


def takes(network, source, destination, rtt_ms):
    """A busy machine only adds delay, so the fastest of a few pings is the link's."""
    return eventually(lambda: abs(min(ping(network, source, destination), default=1e9) - rtt_ms) < 1)


def test_each_pair_has_its_own_delay_and_a_missing_pair_is_cut(network):
    for source, destination in [(0, 1), (2, 0), (1, 2), (3, 2)]:
        assert takes(network, source, destination, RTT_MS[source, destination])
    assert not ping(network, 0, 3)


def test_faults_hit_only_their_pairs_and_heal(network):
    with network.faults() as links:
        links.slow([1], None, 40)
        links.cut([2], [3])
    assert takes(network, 0, 1, 50)
    assert takes(network, 0, 2, 90)
    assert not ping(network, 3, 2)
    with network.faults() as links:
        links.heal()
        links.lose([2], [3], 30)
    assert takes(network, 0, 1, 10)
    assert 60 < len(ping(network, 2, 3, count=200, interval_s=0.002)) < 140  # 98 expected, give or take 7


def test_jitter_spreads_the_delay_around_the_matrix():
    with Namespaces(Links(MATRIX, jitter=0.2)) as network:
        assert eventually(lambda: 72 <= min(ping(network, 0, 2, count=20)) < 87)


def test_tcp_crosses_the_network_and_a_port_is_reachable_through_a_partition(network, tmp_path):
    content = os.urandom(1_000_000)
    (tmp_path / "file").write_bytes(content)
    network.spawn(1, [sys.executable, "-m", "http.server", "-b", "0.0.0.0", "-d", str(tmp_path), "80"])
    fetch = "import sys, urllib.request as r; sys.stdout.buffer.write(r.urlopen(sys.argv[1]).read())"
    from_host = network.command(0, [sys.executable, "-c", fetch, f"http://{network.address(1)}/file"])
    assert eventually(lambda: subprocess.run(from_host, capture_output=True).stdout == content)
    with network.faults() as links:
        links.partition([1])
    url = f"http://{network.expose(1, 80)}/file"
    assert subprocess.run([sys.executable, "-c", fetch, url], capture_output=True).stdout == content


def test_this_machines_network_is_untouched():
    with Namespaces(Links(MATRIX)):
        assert not [name for _, name in socket.if_nameindex() if re.fullmatch(r"host\d+|wan0", name)]
        assert "12C6" not in Path("/proc/net/route").read_text()  # 198.18, as the kernel prints it


OWNER = """
import os, subprocess, sys, time
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.local import Namespaces
if sys.argv[1] == "user":
    os.geteuid = lambda: 1000
with Namespaces(Links(synthetic_world(3))) as network:
    subprocess.run(network.command(0, ["ping", "-c1", network.address(1)]), check=True, capture_output=True)
    shell = network.spawn(0, ["sh", "-c", "sleep 600 & echo $!; wait"], stdout=subprocess.PIPE)
    children = open(f"/proc/self/task/{os.getpid()}/children").read()
    print(network.directory, int(shell.stdout.readline()), children, flush=True)
    time.sleep(600)
"""


@pytest.mark.parametrize(("ending", "user"), [(signal.SIGINT, "same"), (signal.SIGKILL, "user")])
def test_nothing_is_left_after_ctrl_c_or_a_crash(ending, user):
    with subprocess.Popen([sys.executable, "-c", OWNER, user], stdout=subprocess.PIPE, text=True) as owner:
        directory, *pids = owner.stdout.readline().split()
        assert len(pids) >= 3
        assert all(map(is_running, pids))
        time.sleep(0.1)
        owner.send_signal(ending)
    assert eventually(lambda: not any(map(is_running, pids)) and not Path(directory).exists())


def test_without_namespaces_the_peers_go_on_loopback_and_the_reason_is_given(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name, path: None)
    with pytest.raises(DmfpeerError, match="install the package iproute2"):
        open_network(Links(MATRIX), "userspace")
    with open_network(Links(MATRIX)) as network:
        assert isinstance(network, Loopback)
        assert re.search("NO emulated delay.*iproute2", network.description)
        with pytest.raises(DmfpeerError, match="no links"), network.faults():
            pass
