"""Run dmfpeer, Serf and Consul side by side, on the same hosts of one emulated network.

    python scripts/bench rivals DATA/multicloud69.npz [--consul PATH]              # 9 minutes
    python scripts/bench rivals DATA/multicloud69.npz --peers 16 --throughput     # 1.5 minutes

The first records error over time, nearest-peer regret, CPU, memory, bytes and the time to notice a dead peer.
The second times nearest-peer queries, and wants an idle machine. Needs serf, consul, nftables and wrk.
"""

import concurrent.futures
import functools
import json
import math
import os
import random
import re
import shutil
import statistics
import subprocess
import time

import numpy as np
from emulated_fleet import (
    argument_parser,
    cpu_s,
    format_seconds,
    open_network,
    resident_mib,
    say,
    seconds_until,
)
from rival_systems import START_TIMEOUT_S, Consul, Dmfpeer, Serf

from dmfpeer.sim.scores import nearest_regret_ms, relative_errors
from dmfpeer.testbed import wiring
from dmfpeer.testbed.cluster import SEEDS

SYSTEMS = (
    "dmfpeer",
    "consul",
    "serf-lan",
    "serf-wan",
)  # slowest to start first: it disturbs the others least
ASKED_PEERS = 3  # each is scored by itself, and the mean is reported
SHOWN_AT = (1 / 20, 1 / 10, 1 / 5, 2 / 5, 3 / 5, 1)  # shares of the run
USAGE_FROM = 3 / 5  # by which a dmfpeer of 48 hosts has settled
GOOD_ERROR = 0.1
DEATH_TIMEOUT_S = 180
WRK_ROUNDS, WRK_SECONDS, WRK_CONNECTIONS = 3, 2, 16


def sleep_until(moment):
    time.sleep(max(0, moment - time.monotonic()))


def count_bytes(network, systems):
    """Count what each host sends to the others, by system: IP packets, with their headers."""
    rules = "; ".join(
        f'ip daddr {wiring.HOST_SUBNET} {match} counter name "{system.name}"'
        for system in systems
        for match in system.traffic()
    )
    counters = "".join(f"counter {system.name} {{ }}; " for system in systems)
    table = f"table ip bench {{ {counters}chain sent {{ type filter hook output priority 0; {rules}; }}; }}"
    for host in range(len(network.names)):
        subprocess.run(network.command(host, ["nft", table]), check=True)


def sent_bytes(system, host):
    command = system.network.command(host, ["nft", "--json", "list", "counter", "ip", "bench", system.name])
    return json.loads(subprocess.check_output(command))["nftables"][-1]["counter"]["bytes"]


class Race:
    """Measures one system. All systems get the same hosts to ask and to kill."""

    def __init__(self, system, options, asked, victims):
        self.system, self.asked, self.victims = system, asked, victims
        self.duration_s = options.duration
        self.truth_ms = system.network.links.truth_ms
        self.pairs = (self.truth_ms > 0) & ~np.eye(len(self.truth_ms), dtype=bool)
        self.figures = {}

    def errors(self, answer):
        """The median and p90 over all pairs, where a pair with no answer is 100% wrong."""
        errors = [relative_errors(self.truth_ms, answer(host), self.pairs) for host in self.asked]
        return np.quantile(errors, [0.5, 0.9], axis=1).mean(axis=1)

    def watch_errors(self):
        system, began = self.system, self.system.started_at
        shown = {round(share * self.duration_s) for share in SHOWN_AT}
        good_since_s = math.inf
        for second in range(1, self.duration_s + 1):
            sleep_until(began + second)
            age_s = time.monotonic() - began
            if age_s > second + 1 and second not in shown:
                continue
            median, p90 = self.errors(system.matrix_ms)
            good_since_s = min(good_since_s, age_s) if median < GOOD_ERROR else math.inf
            if second in shown:
                self.figures[f"median / p90 error at {second} s"] = f"{median:.2%} / {p90:.2%}"
        self.figures[f"median error stays under {GOOD_ERROR:.0%} from"] = format_seconds([good_since_s])
        if isinstance(system, Dmfpeer):
            self.figures["the model alone, at the end"] = "{:.2%} / {:.2%}".format(
                *self.errors(system.predicted_ms)
            )
        own_rows = np.array([system.matrix_ms(host)[host] for host in system.hosts])
        self.figures["nearest-peer regret"] = (
            f"{nearest_regret_ms(self.truth_ms, own_rows, self.pairs):.2f} ms"
        )
        if isinstance(system, Serf):
            self.check_against_command()

    def check_against_command(self):
        """The matrix is computed here from Serf's coordinates, so it must agree with `serf rtt`."""

        def agrees():
            said_ms = self.system.command_ms(self.asked[0], 0, 1)
            return abs(said_ms - self.system.matrix_ms(self.asked[0])[0, 1]) < 0.01

        known = np.isfinite(self.system.matrix_ms(self.asked[0])[0, 1])
        if known and seconds_until([agrees], 10) == [math.inf]:
            raise SystemExit("'serf rtt' disagrees with the distance between Serf's coordinates")

    def watch_usage(self):
        """Of the hosts that nobody is asking."""
        system = self.system
        server = system.server if isinstance(system, Consul) else None
        pids = {host: system.processes[host].pid for host in system.hosts if host not in self.asked}

        def read(share):
            sleep_until(system.started_at + share * self.duration_s)
            return np.array(
                [(cpu_s(pid), sent_bytes(system, host), time.monotonic()) for host, pid in pids.items()]
            )

        before = read(USAGE_FROM)
        # It stops early, because at the end every host is asked.
        cpu, sent, spent_s = (read(0.97) - before).T
        peers = np.array([host != server for host in pids])
        usage = {}
        for label, values, shape in (
            ("CPU", cpu / spent_s, "{:.2%}"),
            ("memory", np.array([resident_mib(pid) for pid in pids.values()]), "{:.1f} MiB"),
            ("sent", sent / spent_s, "{:,.0f} B/s"),
        ):
            figures = (np.median(values[peers]), values[peers].max())
            usage[f"{label}, median / most"] = " / ".join(map(shape.format, figures))
            if not peers.all():
                usage[f"{label}, the server"] = shape.format(values[~peers][0])
        return usage

    def watch_deaths(self):
        system, seconds = self.system, []
        survivors = [host for host in system.hosts if host not in self.victims]

        def all_know(victim):
            return not any(system.names[victim] in system.live(host) for host in survivors)

        known = [len(system.live(host)) for host in system.hosts]
        self.figures["fewest live members in any view"] = str(min(known))
        for victim in self.victims:
            system.processes[victim].kill()
            seconds += seconds_until([functools.partial(all_know, victim)], DEATH_TIMEOUT_S)
        self.figures["every peer holds a killed one dead"] = format_seconds(seconds)


def side_by_side(network, systems, options):
    servers = [system.server for system in systems if isinstance(system, Consul)]
    ordinary = [host for host in range(SEEDS, options.peers) if host not in servers]
    chosen = random.Random(options.seed).sample(ordinary, ASKED_PEERS + options.kills)
    races = [Race(system, options, chosen[:ASKED_PEERS], chosen[ASKED_PEERS:]) for system in systems]
    count_bytes(network, systems)
    with concurrent.futures.ThreadPoolExecutor(2 * len(races)) as pool:
        watches = []
        for race in races:
            race.system.start()
            watches.append((pool.submit(race.watch_errors), pool.submit(race.watch_usage)))
        for race, (errors, usage) in zip(races, watches, strict=True):
            errors.result()
            race.figures |= usage.result()
        say(f"load average over the last 5 minutes: {os.getloadavg()[1]:.1f}, on {os.cpu_count()} cores")
        list(pool.map(Race.watch_deaths, races))
    say(f"| | {' | '.join(system.name for system in systems)} |\n|{' --- |' * (len(races) + 1)}")
    for label in dict.fromkeys(label for race in races for label in race.figures):
        say(f"| {label} | {' | '.join(race.figures.get(label, '') for race in races)} |")


def throughput(network, dmfpeer, consul):
    """Both rank every member, for wrk on the same host as Consul's server."""
    members, host = len(network.names), consul.server
    for system in (dmfpeer, consul):
        system.start()
    pairs = ~np.eye(members, dtype=bool) & np.isfinite(network.links.matrix_ms)
    ready = [
        lambda system=system: np.isfinite(system.matrix_ms(host)[pairs]).all() for system in (dmfpeer, consul)
    ]
    if math.inf in seconds_until(ready, START_TIMEOUT_S):
        raise SystemExit("not every member has coordinates yet")
    routes = [
        (dmfpeer, network.api_port, f"/v1/nearest?limit={members}"),
        (consul, consul.HTTP_PORT, "/v1/catalog/nodes?near=_agent"),
        (consul, consul.HTTP_PORT, "/v1/catalog/nodes?near=_agent&stale"),
    ]
    rounds = [[wrk(system, host, port, path) for system, port, path in routes] for _ in range(WRK_ROUNDS)]
    for (system, _, path), runs in zip(routes, zip(*rounds, strict=True), strict=True):
        rate, cpu_us, size = map(statistics.median, zip(*runs, strict=True))
        say(f"{system.name} {path}: {rate:,.0f} a second, {cpu_us:.0f} us of CPU and {size:.1f} kB each")


def wrk(system, host, port, path):
    """Requests a second; and the server's CPU time in microseconds, and kilobytes, for each."""
    pid = system.processes[host].pid
    command = ["wrk", "-t1", f"-c{WRK_CONNECTIONS}", f"-d{WRK_SECONDS}s", f"http://127.0.0.1:{port}{path}"]
    before_s = cpu_s(pid)
    said = subprocess.check_output(system.network.command(host, command), text=True)
    if "Non-2xx" in said or "Socket errors" in said:
        raise SystemExit(f"{system.name} failed requests:\n{said}")
    requests, size, unit = re.search(r"(\d+) requests in \S+ ([\d.]+)(\w)B read", said).groups()
    size_kb = float(size) * 1024 ** " KMG".index(unit) / 1000
    rate = float(re.search(r"Requests/sec: +(\S+)", said)[1])
    return rate, (cpu_s(pid) - before_s) * 1e6 / int(requests), size_kb / int(requests)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--duration", type=int, default=300, help="seconds before the first kill")
    parser.add_argument("--kills", type=int, default=3, help="peers to kill, one after the other")
    parser.add_argument("--neighbors", type=int, help="dmfpeer's, if not its default")
    parser.add_argument("--throughput", action="store_true", help="time nearest-peer queries instead")
    parser.add_argument("--serf", default="serf", metavar="PATH")
    parser.add_argument("--consul", default="consul", metavar="PATH")
    options = parser.parse_args()
    wanted = SYSTEMS[:2] if options.throughput else [name for name in SYSTEMS if name in options.systems]
    programs = [vars(options)[name.partition("-")[0]] for name in wanted if name != "dmfpeer"]
    for program in (*programs, "wrk" if options.throughput else "nft"):
        if not shutil.which(program):
            parser.error(f"{program} is not installed, or not on the PATH")
    with open_network(options) as network:
        settings = [f"--neighbors={options.neighbors}"] if options.neighbors else []
        builders = {
            "dmfpeer": lambda: Dmfpeer(network, settings),
            "consul": lambda: Consul(network, options.consul),
            "serf-lan": lambda: Serf(network, options.serf, "lan"),
            "serf-wan": lambda: Serf(network, options.serf, "wan"),
        }
        systems = [builders[name]() for name in wanted]
        if options.throughput:
            throughput(network, *systems)
        else:
            side_by_side(network, systems, options)
