"""Five simultaneous faults on real daemons, and the alerts of a real Prometheus with the shipped rules.

The exit status is 3 unless there are five alerts, each of which names its fault and fires to the end.
"""

import argparse
import contextlib
import http.client
import json
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from emulated_fleet import say
from pages import CHECK_FAILED

from dmfpeer.datasets.fleet import synthetic_fleet
from dmfpeer.incident_text import incident_line
from dmfpeer.sim.scenario import Fault, Scenario
from dmfpeer.testbed.cluster import Cluster
from dmfpeer.testbed.injected import outcomes
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.local import Namespaces

RULES = Path(__file__).resolve().parents[2] / "deploy/prometheus/alerts.yml"
POLL_S = 5
FEWEST_PEERS = 18  # nine regions: eight for the faults, and one that has none


def choose_faults(tags):
    """Each in regions of its own. Also gives a host that none of them involves."""

    def groups(key, hosts):
        found = {}
        for host in hosts:
            found.setdefault(tags[host][key], []).append(host)
        return sorted(map(tuple, found.values()), key=len, reverse=True)

    regions = iter(groups("region", tags))
    zones = groups("zone", next(regions))
    if len(zones) < 2:  # in a small fleet, a region is one zone
        zones.append(next(regions))
    faults = (
        Fault(0, "cut", zones[0], zones[1]),
        Fault(0, "slow", next(regions), next(regions), ms=60),
        Fault(0, "loss", next(regions), next(regions), percent=10),
        Fault(0, "slow", next(regions)[:1], ms=40),
        Fault(0, "loss", next(regions)[:1], percent=8),
    )
    return faults, next(regions)[0]


@contextlib.contextmanager
def prometheus(network):
    """Gives a function that lists the firing alerts. The scrapes pass no fault, as under Compose."""
    targets = [
        {"targets": [network.expose(host, network.metrics_port)], "labels": {"instance": name}}
        for host, name in enumerate(network.names)
    ]
    config = {
        "global": {"scrape_interval": "15s", "evaluation_interval": "15s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "dmfpeer", "static_configs": targets}],
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "{}:{}".format(*free.getsockname())

    def firing():
        with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as link:
            link.request("GET", "/api/v1/alerts")
            return [
                alert
                for alert in json.load(link.getresponse())["data"]["alerts"]
                if alert["state"] == "firing"
            ]

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "prometheus.yml").write_text(json.dumps(config))
        flags = ["--config.file=prometheus.yml", f"--web.listen-address={address}", "--log.level=warn"]
        with subprocess.Popen(["prometheus", *flags], cwd=folder) as process:
            try:
                yield firing
            finally:
                process.kill()


def watch(firing, duration_s):
    """Every alert that fires, as last seen. One that resolves and fires again counts again."""
    seen, began = {}, time.monotonic()
    while time.monotonic() - began < duration_s:
        time.sleep(POLL_S)
        for alert in firing():
            key = json.dumps([alert["labels"], alert["activeAt"]], sort_keys=True)
            if key not in seen:
                say(f"{time.monotonic() - began:4.0f} s  {alert_line(alert)}")
            seen[key] = alert
    return list(seen.values())


def alert_line(alert):
    return f"{alert['labels']['alertname']}: {alert['annotations']['summary']}"


def count_named(cluster, incidents, alerts):
    """The faults that have an incident with their kind and pairs, and an alert with its culprit."""
    where = {incident["id"]: incident["where"] for incident in incidents}
    alert_of = {alert["labels"].get("id"): alert for alert in alerts}
    named = 0
    for fault in outcomes(cluster.faults, incidents, cluster.names):
        alert = fault["incident"] and alert_of.get(fault["incident"])
        is_named = bool(alert) and where[fault["incident"]] in alert_line(alert)
        named += is_named
        say(f"{fault['kind']}, {' '.join(fault['hosts'])} to {' '.join(fault['others'] or ['everyone'])}")
        say(
            f"    listed after {fault['named_after_s']} s; {alert_line(alert)}"
            if is_named
            else "    NO ALERT NAMES IT"
        )
    return named


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0, help="picks the fleet")
    parser.add_argument("--settle", type=float, default=120, metavar="SECONDS", help="before the faults")
    parser.add_argument("--duration", type=float, default=720, metavar="SECONDS", help="of the faults")
    options = parser.parse_args()
    if not shutil.which("prometheus"):
        parser.error("prometheus is not installed")
    if options.peers < FEWEST_PEERS:
        parser.error(f"five separate faults take at least {FEWEST_PEERS} peers")

    matrix, tags = synthetic_fleet(options.peers, options.seed)
    faults, bystander = choose_faults(tags)
    with Namespaces(Links(matrix)) as network, prometheus(network) as firing:
        say(f"{options.peers} hosts of a synthetic fleet, seed {options.seed}, in {network.description}")
        cluster, find = Cluster(network, tags=tags), network.links.find
        cluster.start_all()
        time.sleep(options.settle)
        effects = Scenario(faults=faults).effects(0, matrix.names)
        with network.faults() as links:
            links.impose(effects.added_ms, effects.loss)
        for fault in faults:
            cluster.note_fault(fault.kind, find(*fault.hosts), fault.others and find(*fault.others))
        say(f"The faults are in place for {options.duration:.0f} s. These alerts fire, after so long:")
        alerts = watch(firing, options.duration)
        with cluster.client(*find(bystander)) as client:
            incidents = client.incidents()
        say("\n".join([f"\nIncidents, as {bystander} lists them:", *map(incident_line, incidents), ""]))
        named = count_named(cluster, incidents, firing())
    say(f"\n{len(alerts)} alerts fired; {named} of the {len(faults)} faults have one that names them.")
    return 0 if len(alerts) == named == len(faults) else CHECK_FAILED
