"""One real daemon on each host of a network.

with Namespaces(Links(synthetic_world(8))) as network:
    cluster = Cluster(network, ["--interval", "0.2"])
    cluster.start_all()
    with cluster.client(0) as client:
        print(client.nearest())
"""

import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dmfpeer.client import Client
from dmfpeer.datasets.fleet import Tags
from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed.injected import Injected
from dmfpeer.testbed.network import Network, Process
from dmfpeer.testbed.router import python_command

SEEDS = 3  # a peer can still join with two of them killed
START_TIMEOUT_S = 600.0  # hundreds of interpreters starting on two cores take minutes
STOP_TIMEOUT_S = 30.0
POLL_S = 0.1


class Cluster:
    """`settings` are further flags of `dmfpeer run`, and `tags` go by the matrix's names.

    The daemons end with the network.
    """

    def __init__(self, network: Network, settings: Sequence[str] = (), tags: Tags | None = None) -> None:
        self.network = network
        self.names = network.names
        self.processes: dict[int, Process] = {}
        self.started_at = time.monotonic()
        self.faults: list[Injected] = []
        self._settings = list(settings)
        self._tags = tags or {}
        self._apis: dict[int, str] = {}
        self._lock = threading.Lock()
        key = subprocess.check_output([*python_command("dmfpeer"), "keygen"], text=True)
        self.key_file = network.write_secret("cluster.key", key)

    def start_all(self, on_progress: Callable[[int], None] = lambda answering: None) -> None:
        """Start every daemon, and wait until each one's API answers. The cluster's age counts from then."""
        hosts = range(len(self.names))
        for host in hosts:
            self.start(host)
        for host in hosts:
            self.wait_for(host)
            on_progress(host + 1)
        self.started_at = time.monotonic()

    def start(self, host: int, settings: Sequence[str] = ()) -> None:
        """Start the host's daemon, on the state that an earlier one saved. `settings` override the rest."""
        network, name = self.network, self.names[host]
        listen = network.listen_address(host)
        reachable = np.flatnonzero(np.isfinite(network.links.matrix_ms[host]))
        flags = [
            f"--name={name}",
            f"--listen={network.address(host)}:{network.peer_port}",
            f"--api={listen}:{network.api_port}",
            f"--metrics={network.address(host)}:{network.metrics_port}",
            f"--key-file={self.key_file}",
            f"--state-dir={network.directory / f'{name}.state'}",
            *(f"--tag={key}={value}" for key, value in self.tags(host).items()),
            *(f"--join={network.address(seed)}:{network.peer_port}" for seed in reachable[:SEEDS]),
        ]
        command = [*python_command("dmfpeer"), "run", *flags, *self._settings, *settings]
        self.processes[host] = network.spawn(host, command)

    def tags(self, host: int) -> dict[str, str]:
        """`site` comes last: of tags that are the same hosts, an incident is named by the first."""
        tags = dict(self._tags.get(self.network.links.labels[host], {}))
        tags.setdefault("site", re.sub(r"-[0-9]+$", "", self.names[host]))
        return tags

    def note_fault(self, kind: str, hosts: Sequence[int], others: Sequence[int] | None = None) -> Injected:
        """Remember a fault that begins now, so that a report can say whether it was named."""
        those = None if others is None else [self.names[host] for host in others]
        self.faults.append(fault := Injected(kind, [self.names[host] for host in hosts], those))
        return fault

    def wait_for(self, host: int) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.status(host) is None:
            if not self.is_running(host):
                raise DmfpeerError(f"{self.names[host]} did not start: {self.network.last_words(host)}")
            if time.monotonic() > deadline:
                raise DmfpeerError(f"{self.names[host]} did not answer in time: try fewer peers")
            time.sleep(POLL_S)

    def stop(self, host: int, how: signal.Signals = signal.SIGTERM) -> None:
        """SIGTERM lets the daemon say goodbye; SIGKILL is a crash."""
        if not self.is_running(host):
            return
        process = self.processes[host]
        process.send_signal(how)
        try:
            process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise DmfpeerError(f"{self.names[host]} ignored {how.name}: kill it") from None

    def is_running(self, host: int) -> bool:
        return host in self.processes and self.processes[host].poll() is None

    def api(self, host: int) -> str:
        """`127.0.0.1:PORT` on this machine, which leads to the host's API whatever the faults."""
        with self._lock:
            if host not in self._apis:
                self._apis[host] = self.network.expose(host, self.network.api_port)
            return self._apis[host]

    def client(self, host: int) -> Client:
        return Client(self.api(host))

    def status(self, host: int) -> dict[str, Any] | None:
        """The daemon's `/v1/status`, or None if it does not answer."""
        try:
            with self.client(host) as client:
                return client.status()
        except DmfpeerError:
            return None
