"""How fast one daemon answers DNS among synthetic members. routing.py runs it in a new network namespace.

dns_speed.py MEMBERS
"""

import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dns.edns
import dns.message
import numpy as np
from emulated_fleet import cpu_s, say
from generated_cluster import member_name
from interfaces import Bench, running, wait_for
from recipes import DNS_PORT

DOMAIN = "dmfpeer.internal"
VARIED_QUERIES = 3000  # more than a daemon keeps replies for
SLOW_ROUNDS, SLOW_GAP_S = 40, 1.1  # longer than a tick, so that no ranking is still at hand
# The name and the type of each, for a number from 0 to 4.
QUESTIONS = {
    "A, service on 1% of the members": ("db{}.service", "A"),
    "SRV, the same": ("_db{}._tcp.service", "SRV"),
    "A, service on all members": ("top1{}.web.service", "A"),
    "A, tag of a region": ("r{}.region.tag", "A"),
    "A, host": (member_name(1)[:9] + "{}.example.host", "A"),
}
NAMES_A_QUESTION = 5
# What the machine itself adds shows in a program that only sends each packet back.
ECHO, ECHO_PORT = "a bare UDP echo", 8607
ECHO_CODE = f"""
import socket
link = socket.socket(type=socket.SOCK_DGRAM)
link.bind(("127.0.0.1", {ECHO_PORT}))
while True:
    link.sendto(*link.recvfrom(512))
"""


def varied_query(name, kind):
    """In random letter case and with a cookie of its own, so that no two are the same bytes."""
    spelled = "".join(random.choice((letter, letter.upper())) for letter in name)
    cookie = dns.edns.GenericOption(dns.edns.COOKIE, random.randbytes(8))
    return dns.message.make_query(spelled, kind, options=[cookie], payload=4096).to_wire()


def write_queries(path, names, kind, varied):
    """As `dnsperf -B` reads them."""
    if varied:
        queries = [varied_query(name, kind) for name in names * (VARIED_QUERIES // len(names))]
    else:
        queries = [dns.message.make_query(name, kind, use_edns=0).to_wire() for name in names]
    path.write_bytes(b"".join(len(query).to_bytes(2) + query for query in queries))
    return path


def dnsperf(queries, port, seconds, *flags):
    return ["dnsperf", "-s127.0.0.1", f"-p{port}", "-B", f"-d{queries}", f"-l{seconds}", *flags]


def answered(command):
    """Runs dnsperf. Gives the answers in all and in a second, and with `-v` the time of each in ms."""
    said = subprocess.check_output(command, text=True, errors="replace")
    if not (count := re.search(r"Response codes: +NOERROR (\d+) \(100.00%\)", said)):
        raise SystemExit(f"some queries failed:\n{said[-1000:]}")
    times_ms = 1000 * np.array(re.findall(r"^> NOERROR .* ([\d.]+)$", said, re.M), float)
    return int(count[1]), float(re.search(r"Queries per second: +(\S+)", said)[1]), times_ms


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    say("\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines))


def spread(times_ms):
    return "{:.2f} / {:.2f} ms".format(*np.quantile(times_ms, [0.5, 0.99]))


class DnsBench(Bench):
    services = ("web=1", *(f"db{number}={100 + number}" for number in range(NAMES_A_QUESTION)))

    def report(self, what, figure):
        """The warm-up's own figures are not of DNS."""

    def run(self):
        self.warm_up()
        os.environ["DMFPEER_DNS"] = f"127.0.0.1:{DNS_PORT}"
        with self.cluster(1), self.daemon(1) as daemon, running(sys.executable, "-c", ECHO_CODE):
            wait_for(lambda: self.client.status()["members"]["alive"] == self.members)
            seldom = self.seldom()
            rows = [[label, *self.often(daemon.pid, label), spread(seldom[label])] for label in QUESTIONS]
            assert self.client.status()["members"]["alive"] == self.members
        say(f"One daemon among {self.members:,} members; each query has random letter case and a new cookie.")
        heads = "question", "queries a second", "CPU each", "p50 / p99, one client", "p50 / p99, asked seldom"
        table(heads, [*rows, [ECHO, "", "", "", spread(seldom[ECHO])]])

    def often(self, pid, label):
        name, kind = QUESTIONS[label]
        queries = write_queries(self.folder / "queries", [f"{name.format(0)}.{DOMAIN}"], kind, varied=True)
        before_s = cpu_s(pid)
        count, rate, _ = answered(dnsperf(queries, DNS_PORT, 2))
        cpu_us = (cpu_s(pid) - before_s) * 1e6 / count
        times_ms = answered(dnsperf(queries, DNS_PORT, 2, "-q1", "-v"))[2]
        return f"{rate:,.0f}", f"{cpu_us:.0f} µs", spread(times_ms)

    def seldom(self):
        """Each name is asked once in a while. Its first query is left out: that one builds indexes."""
        questions = QUESTIONS | {ECHO: ("echo", "A")}
        names = [
            (label, f"{name.format(number)}.{DOMAIN}", kind)
            for number in range(NAMES_A_QUESTION)
            for label, (name, kind) in questions.items()
        ]
        times_ms = {label: [] for label in questions}
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            link.settimeout(10)
            for label, name, kind in names * (SLOW_ROUNDS + 1):
                query = varied_query(name, kind)
                time.sleep(SLOW_GAP_S / len(names))
                began = time.perf_counter()
                link.sendto(query, ("127.0.0.1", ECHO_PORT if label == ECHO else DNS_PORT))
                reply = link.recv(65535)
                times_ms[label].append(1000 * (time.perf_counter() - began))
                assert label == ECHO or dns.message.from_wire(reply).answer, name
        return {label: times[NAMES_A_QUESTION:] for label, times in times_ms.items()}


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        DnsBench(int(sys.argv[1]), Path(folder), None).run()
