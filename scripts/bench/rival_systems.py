"""dmfpeer, Serf and Consul on each host of an emulated network, behind one small interface."""

import itertools
import json
import math
import re
import subprocess
import time
import urllib.request
from abc import ABC, abstractmethod

import msgpack
import numpy as np
from emulated_fleet import seconds_until

from dmfpeer.testbed.cluster import SEEDS, Cluster

START_TIMEOUT_S = 120


class System(ABC):
    """`processes` is by host. The age of the cluster counts from `started_at`."""

    name: str
    started_at: float

    def __init__(self, network):
        self.network, self.names = network, network.names
        self.hosts = range(len(self.names))
        self.processes = {}

    @abstractmethod
    def start(self): ...

    @abstractmethod
    def traffic(self):
        """nftables matches, which together cover each packet of this system once."""

    @abstractmethod
    def matrix_ms(self, asked):
        """That host's answer for every pair, NaN where it has none."""

    @abstractmethod
    def live(self, asked):
        """The names of the members that this host has not given up on."""

    def _wait_for(self, hosts):
        [seconds] = seconds_until([lambda: all(self.live(host) for host in hosts)], START_TIMEOUT_S)
        if seconds == math.inf:
            last_words = {self.network.last_words(host) for host in hosts}
            raise SystemExit(f"{self.name} did not start: {last_words}")


def on_ports(ports):
    return [f"th sport {ports}", f"th sport != {ports} th dport {ports}"]


def coordinate_matrix_ms(coordinates):
    """Serf's `Coordinate.DistanceTo` for every pair. A host without a coordinate is None."""
    matrix_ms = np.full((len(coordinates),) * 2, np.nan)
    known = [(host, coordinate) for host, coordinate in enumerate(coordinates) if coordinate]
    for (i, a), (j, b) in itertools.combinations(known, 2):
        raw_s = math.dist(a["Vec"], b["Vec"]) + a["Height"] + b["Height"]
        adjusted_s = raw_s + a["Adjustment"] + b["Adjustment"]
        matrix_ms[i, j] = matrix_ms[j, i] = 1000 * (adjusted_s if adjusted_s > 0 else raw_s)
    return matrix_ms


class Dmfpeer(System):
    """At its default settings, unless `settings` has flags of `dmfpeer run`."""

    name = "dmfpeer"

    def __init__(self, network, settings=()):
        super().__init__(network)
        self.cluster = Cluster(network, settings)
        self.processes = self.cluster.processes

    def start(self):
        for host in self.hosts:
            self.cluster.start(host)
        # Many interpreters on few cores start slowly, and the early ones already learn. So the clock starts
        # with the first seed, while a rival's starts only when its last agent is up.
        seconds_until([lambda: any(map(self.cluster.status, self.hosts[:SEEDS]))], START_TIMEOUT_S)
        self.started_at = time.monotonic()
        self._wait_for(self.hosts)

    def traffic(self):
        return ["icmp type { echo-request, echo-reply }", *on_ports(self.network.peer_port)]

    def matrix_ms(self, asked, field="rtt_ms"):
        with self.cluster.client(asked) as client:
            matrix = client.matrix(predicted=field == "predicted_ms")
        known = [self.names.index(name) for name in matrix["names"]]
        matrix_ms = np.full((len(self.names),) * 2, np.nan)
        matrix_ms[np.ix_(known, known)] = np.array(matrix[field], dtype=float)
        return matrix_ms

    def predicted_ms(self, asked):
        """The model's matrix, even where there is a measurement."""
        return self.matrix_ms(asked, "predicted_ms")

    def live(self, asked):
        with self.cluster.client(asked) as client:
            return {peer["name"] for peer in client.peers() if peer["state"] in ("alive", "suspect")}


class Serf(System):
    """A timing profile is all that Serf lets an operator tune. Each has ports of its own, to run at once."""

    PORTS = (("lan", 7946, 7373), ("wan", 7947, 7374))

    def __init__(self, network, program, profile):
        super().__init__(network)
        self.name, self.program, self.profile = f"serf-{profile}", program, profile
        [(self.port, self.rpc_port)] = [ports for name, *ports in self.PORTS if name == profile]

    def start(self):
        address = self.network.address
        joins = [f"-retry-join={address(seed)}:{self.port}" for seed in self.hosts[:SEEDS]]
        for group in (self.hosts[:1], self.hosts[1:]):
            for host in group:
                flags = [
                    f"-node={self.names[host]}",
                    f"-bind={address(host)}:{self.port}",
                    f"-rpc-addr=0.0.0.0:{self.rpc_port}",
                    f"-profile={self.profile}",
                    "-retry-interval=1s",
                    "-log-level=warn",
                ]
                self.processes[host] = self.network.spawn(host, [self.program, "agent", *flags, *joins])
            self._wait_for(group)
        self.started_at = time.monotonic()

    def traffic(self):
        return on_ports(self.port)

    def matrix_ms(self, asked):
        replies = self._call(asked, "get-coordinate", [{"Node": name} for name in self.names])
        return coordinate_matrix_ms([reply["Coord"] if reply["Ok"] else None for reply in replies])

    def command_ms(self, asked, a, b):
        """What `serf rtt` itself prints."""
        command = [self.program, "rtt", f"-rpc-addr=127.0.0.1:{self.rpc_port}", self.names[a], self.names[b]]
        said = subprocess.check_output(self.network.command(asked, command), text=True)
        return float(re.search(r"rtt: (\S+) ms", said)[1])

    def live(self, asked):
        [reply] = self._call(asked, "members-filtered", [{"Status": "alive"}])
        return {member["Name"] for member in reply["Members"]}

    def _call(self, asked, command, bodies):
        """Serf's RPC, which its commands use: a header and a body each way, but no body after a handshake."""
        with self.network.connect(asked, self.rpc_port) as connection, connection.makefile("rb", 0) as stream:
            calls = [("handshake", {"Version": 1}), *((command, body) for body in bodies)]
            for number, (name, body) in enumerate(calls):
                connection.sendall(msgpack.packb({"Command": name, "Seq": number}) + msgpack.packb(body))
            # Serf sends an address's bytes as text.
            replies = msgpack.Unpacker(stream, unicode_errors="replace")
            return list(itertools.islice(replies, 1 + 2 * len(bodies)))[2::2]


class Consul(System):
    """One server, on the most central host, and a client agent on each of the others.

    `settings` gives further ones for a host.
    """

    name = "consul"
    HTTP_PORT = 8500
    # The probe timeout should cover the RTTs, but must stay within the probe interval of 1 s.
    PROBE_TIMEOUT_MS = (500, 950)

    def __init__(self, network, program, settings=lambda host: {}):
        super().__init__(network)
        self.program, self._settings = program, settings
        self.server = int(np.nanmean(network.links.matrix_ms, axis=1).argmin())
        self._apis = [network.expose(host, self.HTTP_PORT) for host in self.hosts]
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def start(self):
        network = self.network
        timeout_ms = np.clip(1.1 * np.nanmax(network.links.matrix_ms), *self.PROBE_TIMEOUT_MS)
        for group in ([self.server], [host for host in self.hosts if host != self.server]):
            for host in group:
                folder = network.directory / f"{self.names[host]}.consul"
                settings = {
                    "node_name": self.names[host],
                    "data_dir": str(folder),
                    "bind_addr": network.address(host),
                    "client_addr": "0.0.0.0",
                    "ports": {"dns": -1, "serf_wan": -1, "http": self.HTTP_PORT},
                    "disable_update_check": True,
                    "log_level": "warn",
                    "gossip_lan": {"probe_timeout": f"{timeout_ms:.0f}ms"},
                } | self._settings(host)
                if host == self.server:
                    settings |= {"server": True, "bootstrap": True, "performance": {"raft_multiplier": 1}}
                else:
                    settings |= {"retry_join": [network.address(self.server)], "retry_interval": "1s"}
                path = network.write_secret(f"{folder.name}.json", json.dumps(settings))
                self.processes[host] = network.spawn(host, [self.program, "agent", f"-config-file={path}"])
            self._wait_for(group)
        self.started_at = time.monotonic()

    def traffic(self):
        return on_ports("{ 8300, 8301 }")

    def matrix_ms(self, asked):
        """Every agent passes this question to the server, so it is put to the server."""
        nodes = {node["Node"]: node["Coord"] for node in self.get(self.server, "/v1/coordinate/nodes?stale")}
        return coordinate_matrix_ms([nodes.get(name) for name in self.names])

    def live(self, asked):
        return {member["Name"] for member in self.get(asked, "/v1/agent/members") if member["Status"] == 1}

    def get(self, asked, path, posted=None):
        with self._opener.open(f"http://{self._apis[asked]}{path}", posted) as response:
            return json.load(response)
