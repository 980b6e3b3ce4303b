"""Route requests by DNS through real HAProxy and nginx, beside round robin and Consul, and time DNS itself.

    scripts/routing-programs consul
    python scripts/bench routing [--only fleet|scale]       # 7 minutes

Needs haproxy, dnsperf, and the programs that the first line installs.
"""

import argparse
import collections
import contextlib
import http.client
import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import dns.message
import dns.query
import numpy as np
import recipes
from dns_speed import DOMAIN, VARIED_QUERIES, answered, dnsperf, table, write_queries
from emulated_fleet import cpu_s, format_seconds, say, seconds_until
from prometheus_client.parser import text_string_to_metric_families
from recipes import DNS_PORT, PROXY_PORTS, find_program
from rival_systems import START_TIMEOUT_S, Consul

from dmfpeer.datasets.fleet import synthetic_fleet
from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.testbed.cluster import Cluster
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.local import Namespaces

ZONES_BY_REGION, ZONE_HOSTS = (3, 2), 3
WEB_PORT, CONSUL_DNS_PORT = 8000, 8601
ROUTES = {
    "HAProxy, dmfpeer": PROXY_PORTS["haproxy"],
    "nginx, dmfpeer": PROXY_PORTS["nginx"],
    "HAProxy, Consul's `Near`": 8082,
    "HAProxy, round robin": 8083,
}
RIVAL_PROXIES = """
resolvers consul
    nameserver local 127.0.0.1:{dns}
defaults
    mode http
    timeout connect 1s
    timeout client 30s
    timeout server 30s
listen near
    bind :{}
    server near web.query.consul:{web} resolvers consul init-addr none
listen turns
    bind :{}
    balance roundrobin
"""
REQUESTS_S, FLOOD_S, DNSPERF_S, DNSPERF_ROUNDS = 30, 20, 2, 3
LOSS_PERCENT, FAULT_TIMEOUT_S = 8, 150


def small_fleet(seed):
    """A few hosts from each zone of a synthetic fleet's two largest regions, zone after zone."""
    matrix, tags = synthetic_fleet(240, seed)
    regions = collections.Counter(each["region"] for each in tags.values()).most_common(2)
    kept = []
    for (region, _), zones in zip(regions, ZONES_BY_REGION, strict=True):
        for zone in sorted({each["zone"] for each in tags.values() if each["region"] == region})[:zones]:
            kept += [host for host, name in enumerate(tags) if tags[name]["zone"] == zone][:ZONE_HOSTS]
    names = tuple(matrix.names[host] for host in kept)
    return LatencyMatrix(names, matrix.rtt_ms[:, kept][:, :, kept]), tags


class Fleet:
    """The last host of each zone has a replica. The others are clients, each with proxies of its own."""

    def __init__(self, network, tags):
        self.network, self.cluster = network, Cluster(network, [f"--dns=0.0.0.0:{DNS_PORT}"], tags)
        self.hosts = range(len(network.names))
        self.replicas = self.hosts[ZONE_HOSTS - 1 :: ZONE_HOSTS]
        self.clients = [host for host in self.hosts if host not in self.replicas]
        self.consul = Consul(network, find_program("consul"), self.consul_settings)
        self.servers, self.proxies = {}, []

    def consul_settings(self, host):
        """With one record in an answer, HAProxy has to take Consul's nearest."""
        check = {"tcp": f"127.0.0.1:{WEB_PORT}", "interval": "2s"}
        return {
            "ports": {"dns": CONSUL_DNS_PORT, "serf_wan": -1, "http": Consul.HTTP_PORT},
            "dns_config": {"a_record_limit": 1},
            "services": [{"name": "web", "port": WEB_PORT, "check": check}] * (host in self.replicas),
        }

    def serve(self, host):
        folder = self.network.directory / f"replica-{host}"
        command = recipes.nginx(folder, f"server {{ listen {WEB_PORT}; return 200 {host}; }}")
        self.servers[host] = self.network.spawn(host, command)

    def start(self):
        """Consul goes first, so that its coordinates have had longer to settle."""
        network = self.network
        for host in self.replicas:
            self.serve(host)
        self.consul.start()
        query = json.dumps({"Name": "web", "Service": {"Service": "web", "Near": "_agent"}}).encode()
        wait(lambda: self.consul.get(self.consul.server, "/v1/query", query))
        for host in self.hosts:
            self.cluster.start(host, [f"--service=web={WEB_PORT}/"] * (host in self.replicas))
        self.wait_whole()
        rivals = RIVAL_PROXIES.format(*list(ROUTES.values())[2:], dns=CONSUL_DNS_PORT, web=WEB_PORT)
        rivals += "".join(f"    server {host} {network.address(host)}:{WEB_PORT}\n" for host in self.replicas)
        config = network.write_secret("rivals.cfg", rivals)
        for host in self.clients:
            nginx = recipes.nginx(network.directory / f"proxy-{host}")
            self.proxies += [
                network.spawn(host, each) for each in (recipes.haproxy(), nginx, recipes.haproxy(config))
            ]

    def named(self, asked, name):
        """The hosts in that daemon's answer. No fault touches the question."""
        with self.network.connect(asked, DNS_PORT) as link:
            link.setblocking(False)
            reply = dns.query.tcp(dns.message.make_query(f"{name}.{DOMAIN}", "A"), "", sock=link)
        addresses = {record.address for records in reply.answer for record in records}
        return {host for host in self.replicas if self.network.address(host) in addresses}

    def wait_whole(self):
        wait(lambda: all(self.named(host, "top9.web.service") == {*self.replicas} for host in self.hosts))

    def request(self, client, port):
        """The time in ms, and whether the replica of the client's zone answered; None for a failure."""
        with contextlib.closing(http.client.HTTPConnection("web")) as connection:
            connection.sock = self.network.connect(client, port)
            began = time.perf_counter()
            connection.request("GET", "/")
            response = connection.getresponse()
            body, time_ms = response.read(), 1000 * (time.perf_counter() - began)
        return time_ms, int(body) // ZONE_HOSTS == client // ZONE_HOSTS if response.status == 200 else None

    def requests(self):
        """One at a time, from each client in turn. The routes take turns too, and get equal time."""
        results, spent_ms = {label: [] for label in ROUTES}, dict.fromkeys(ROUTES, 0.0)
        until = time.monotonic() + REQUESTS_S
        while time.monotonic() < until:
            label = min(ROUTES, key=spent_ms.get)
            results[label] += (turn := [self.request(client, ROUTES[label]) for client in self.clients])
            spent_ms[label] += sum(time_ms for time_ms, _ in turn)
        rows = []
        for label, each in results.items():
            times_ms, own = zip(*each, strict=True)
            figures = (f"{ms:.1f} ms" for ms in (np.mean(times_ms), *np.quantile(times_ms, [0.5, 0.9, 0.99])))
            rows.append(
                [label, f"{len(own):,}", own.count(None), f"{own.count(True) / len(own):.1%}", *figures]
            )
        table(["route", "requests", "failed", "to the own zone", "mean", "p50", "p90", "p99"], rows)
        for proxy in self.proxies:
            proxy.kill()

    def throughput(self):
        """Both are asked for the nearest replica, on the host of Consul's server, by turns."""
        host, rows = self.consul.server, []
        systems = (
            (self.cluster.processes[host].pid, DNS_PORT, f"web.service.{DOMAIN}"),
            (self.consul.processes[host].pid, CONSUL_DNS_PORT, "web.query.consul"),
        )

        def run(pid, port, name, varied):
            queries = write_queries(self.network.directory / "queries", [name], "A", varied)
            before_s = cpu_s(pid)
            count, rate, _ = answered(self.network.command(host, dnsperf(queries, port, DNSPERF_S)))
            return rate, (cpu_s(pid) - before_s) * 1e6 / count

        for label, varied in (("the same bytes", False), ("random letter case and cookies", True)):
            rounds = [[run(*system, varied) for system in systems] for _ in range(DNSPERF_ROUNDS)]
            ours, theirs = np.median(rounds, axis=0)
            cells = ["{:,.0f} a second, {:.0f} µs of CPU each".format(*each) for each in (ours, theirs)]
            rows.append([label, *cells, f"{ours[0] / theirs[0]:.1f}"])
        table(["queries", "dmfpeer", "Consul's server", "ratio"], rows)
        for agent in self.consul.processes.values():
            agent.kill()

    def totals(self):
        """The whole fleet's probes and exchanges so far, by whether they went well."""
        counts = collections.Counter()
        for host in self.hosts:
            with contextlib.closing(http.client.HTTPConnection(self.cluster.api(host))) as connection:
                connection.request("GET", "/metrics")
                for family in text_string_to_metric_families(connection.getresponse().read().decode()):
                    for sample in family.samples:
                        counts[family.name, sample.labels.get("result") == "ok"] += sample.value
        return counts

    def watch(self, flooded):
        pid = self.cluster.processes[flooded].pid
        before_s = cpu_s(pid)
        began, before, doubts, rtts_ms = time.monotonic(), self.totals(), 0, []
        while (elapsed_s := time.monotonic() - began) < FLOOD_S:
            for host in self.hosts:
                with self.cluster.client(host) as client:
                    doubts += any(peer["state"] != "alive" for peer in client.peers())
                    if host == flooded + 1:
                        rtts_ms.append(client.distance(None, self.network.names[flooded])["rtt_ms"])
                        incidents = len(client.incidents())
            time.sleep(0.5)
        spent = self.totals() - before
        failed = [
            f"{spent[name, False]:.0f} of {spent[name, False] + spent[name, True]:.0f}"
            for name in ("dmfpeer_probes", "dmfpeer_exchanges")
        ]
        rate = f"{spent['dmfpeer_dns_queries', False] / elapsed_s:,.0f}"
        share = f"{(cpu_s(pid) - before_s) / elapsed_s:.0%} of a core"
        return rate, share, *failed, doubts, incidents, f"{min(rtts_ms):.2f} to {max(rtts_ms):.2f} ms"

    def flood(self, host=0):
        """Names that are all different cost the most, since no reply can be used again."""
        rows = [["at rest", *self.watch(host)]]
        names = [f"top{number + 1}.web.service.{DOMAIN}" for number in range(VARIED_QUERIES)]
        queries = write_queries(self.network.directory / "queries", names, "A", varied=True)
        flood = self.network.spawn(host, dnsperf(queries, DNS_PORT, 2 * FLOOD_S))
        rows.append(["flooded", *self.watch(host)])
        flood.kill()
        heads = "answers a second", "CPU", "failed probes", "failed exchanges", "views with a doubted member"
        table(["one daemon", *heads, "incidents", "RTT to it from its zone"], rows)

    def until_dropped(self, victims, name):
        """For each, the time until no other daemon names it."""

        def dropped(victim):
            return lambda: not any(victim in self.named(host, name) for host in self.hosts if host != victim)

        return seconds_until(list(map(dropped, victims)), FAULT_TIMEOUT_S)

    def faults(self):
        network, seconds = self.network, {}
        for label, how in (("service killed", signal.SIGKILL), ("service hangs", signal.SIGSTOP)):
            for host in self.replicas:
                self.servers[host].send_signal(how)
            seconds[label] = self.until_dropped(self.replicas, "top9.web.service")
            for host in self.replicas:
                self.servers[host].kill()
                self.servers[host].wait()
                self.serve(host)
            self.wait_whole()

        lossy = self.replicas[1]
        with network.faults() as links:
            links.lose([lossy], None, 100 * (1 - math.sqrt(1 - LOSS_PERCENT / 100)))  # each way
        seconds[f"replica loses {LOSS_PERCENT}% of round trips"] = self.until_dropped([lossy], "web.service")
        with network.faults() as links:
            links.heal()

        seconds["host dies"] = []
        for victim in self.replicas[::2]:
            with network.faults() as links:
                links.partition([victim])
            self.cluster.stop(victim, signal.SIGKILL)
            self.hosts = [host for host in self.hosts if host != victim]
            seconds["host dies"] += self.until_dropped([victim], "top9.web.service")
        rows = [[label, format_seconds(each)] for label, each in seconds.items()]
        table(["fault", "until no other daemon names it"], rows)


def wait(condition):
    if seconds_until([condition], START_TIMEOUT_S) == [math.inf]:
        raise SystemExit("the fleet did not get there in time")


def run_fleet(options):
    matrix, tags = small_fleet(options.seed)
    with Namespaces(Links(matrix)) as network:
        say(f"{len(matrix.names)} hosts of a synthetic fleet, seed {options.seed}, in {network.description}")
        fleet = Fleet(network, tags)
        between_ms = np.sort(network.links.matrix_ms[np.ix_(fleet.clients, fleet.replicas)])
        ranges = (f"{each.min():.2f} to {each.max():.2f} ms" for each in between_ms.T[[0, 1, -1]])
        say("True RTT to the nearest replica: {}; to the next: {}; to the farthest: {}".format(*ranges))
        fleet.start()
        time.sleep(options.settle)
        for part in (fleet.requests, fleet.throughput, fleet.flood, fleet.faults):
            part()
            say_load()


def say_load():
    say(f"Load average over the last minute: {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["fleet", "scale"], help="run one of the two parts")
    parser.add_argument("--seed", type=int, default=0, help="picks the fleet")
    parser.add_argument("--settle", type=float, default=60, metavar="SECONDS", help="before the requests")
    parser.add_argument(
        "--members", type=int, default=10_000, help="around the one daemon of the second part"
    )
    options = parser.parse_args()
    for program in ("dnsperf", *["haproxy", "nginx", "consul"] * (options.only != "scale")):
        if not find_program(program):
            parser.error(f"{program} is not installed")
    if options.only != "scale":
        run_fleet(options)
    if options.only != "fleet":
        script = Path(__file__).with_name("dns_speed.py")
        subprocess.run(["unshare", "-rn", sys.executable, script, str(options.members)], check=True)
        say_load()
