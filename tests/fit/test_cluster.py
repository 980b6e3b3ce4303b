"""A real scheduler, two worker processes and two Redis servers, all on 127.0.0.1."""

import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest

from dmfpeer.errors import DmfpeerError

redis = pytest.importorskip("redis", reason="needs the extra dmfpeer[cluster]")
distributed = pytest.importorskip("distributed", reason="needs the extra dmfpeer[cluster]")
pytestmark = [
    pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server"),
    pytest.mark.xdist_group("fit-cluster"),
]

SETTINGS = ("--lambda", 5, "--epochs", 100)
DEADLINE_S = 90


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Services:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.cluster = distributed.LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            processes=True,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        self.workers, self.servers = [], {free_port(): None for _ in range(2)}

    def start(self, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.processes.append(subprocess.Popen(list(map(str, command)), cwd=self.folder, **quiet))
        return self.processes[-1]

    def mend(self):
        """Start whatever is not running."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            options = (
                "--host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0"
            )
            command = sys.executable, "-m", "distributed.cli.dask_worker", self.cluster.scheduler_address
            self.workers.append(self.start(*command, *options.split(), "--local-directory", self.folder))
        for port, server in self.servers.items():
            if server is None or server.poll() is not None:
                self.servers[port] = self.start(
                    "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""
                )
        wait_for(lambda: len(self.cluster.scheduler.workers) == 2 and all(map(listening, self.servers)))

    @property
    def options(self):
        servers = [f"--parameter-server=redis://127.0.0.1:{port}" for port in self.servers]
        return "--scheduler", self.cluster.scheduler_address, *servers

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self.cluster.close()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    services = Services(tmp_path_factory.mktemp("cluster"))
    yield services
    services.close()


@pytest.fixture
def services(running):
    running.mend()
    return running


def kill_after_checkpoint(process, commands):
    def kill():
        wait_for(commands.model.with_name("rtt.model.checkpoint").exists)
        process.kill()
        process.wait()

    killer = threading.Thread(target=kill)
    killer.start()
    return killer


def test_two_workers_match_one_machine_and_clean_up(services, commands, log, client_edges):
    commands.fit(log, *SETTINGS)
    local = commands.error(client_edges[1])
    assert commands.fit(log, *SETTINGS, *services.options)["workers"] == 2
    assert commands.error(client_edges[1]) == pytest.approx(local, rel=0.1)
    for port in services.servers:
        with redis.Redis("127.0.0.1", port) as server:
            assert server.info("commandstats")["cmdstat_set"]["calls"] > 100
            assert server.dbsize() == 0


def test_edges_go_to_the_workers_and_not_through_the_scheduler(services, commands, log, monkeypatch):
    monkeypatch.delitem(services.cluster.scheduler.handlers, "proxy")
    assert commands.fit(log, "--lambda", 5, "--epochs", 2, *services.options)["workers"] == 2


@pytest.mark.parametrize("scheme", ["redis://", ""])
@pytest.mark.parametrize("password", ["hun/ter", "12/ter", "/ter", "12#ter", "12?ter"])
def test_a_password_that_breaks_the_address_is_told_to_be_encoded(commands, log, scheme, password):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(DmfpeerError, match=f"{address} is not an address.*percent-encode") as raised:
        commands.fit(log, "--scheduler", address, "--parameter-server", f"{scheme}:{password}@{address}")
    assert "ter" not in str(raised.value)


def test_the_run_outlives_a_killed_worker(services, commands, log, client_edges):
    killer = kill_after_checkpoint(services.workers[0], commands)
    report = commands.fit(log, *SETTINGS, *services.options)
    killer.join()
    assert report["workers_lost"] == 1
    assert commands.error(client_edges[1]) < 0.07


def test_without_redis_it_stops_and_later_resumes(services, commands, log, client_edges):
    port, server = next(iter(services.servers.items()))
    killer = kill_after_checkpoint(server, commands)
    with pytest.raises(DmfpeerError, match=f"parameter server redis://127.0.0.1:{port} failed.*resume"):
        commands.fit(log, *SETTINGS, *services.options)
    killer.join()
    assert not commands.model.exists()
    services.mend()
    assert commands.fit(log, *SETTINGS, *services.options)["resumed"]
    assert commands.error(client_edges[1]) < 0.07


def test_a_password_stays_out_of_the_message(commands, log):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(DmfpeerError, match=address) as raised:
        commands.fit(log, "--scheduler", address, "--parameter-server", f"redis://:hunter2@{address}")
    assert "hunter2" not in str(raised.value)
