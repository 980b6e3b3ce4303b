"""Time every route, every command, a scrape, the page, a restart and a tick, on one real daemon.

    python scripts/bench interfaces [--members 16 1000 10000] [--seconds 2] [--only TEXT]
    python scripts/bench interfaces --settled --members 48     # CPU, memory and bytes at rest: 3 minutes

The other members are synthetic (generated_cluster.py), and each query names hosts drawn at random.
Everything runs in a new network namespace. Needs wrk, iproute2 and nftables.
"""

import argparse
import concurrent.futures
import contextlib
import http.client
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from generated_cluster import DAEMON, FIRST_ADDRESS, PORT, World, member_name

from dmfpeer.client import API_PORT, Client
from dmfpeer.daemon.http.routes import MAX_MATRIX_HOSTS
from dmfpeer.daemon.transport.keys import generate_key
from dmfpeer.errors import DmfpeerError

DMFPEER = str(Path(sys.executable).with_name("dmfpeer"))
BARE_PORT = 7400
WARM_UP_INTERVAL_S = 0.02
SETTLED_WINDOW_S = 120
BARE_HANDLER = f"""
import uvloop
from aiohttp import web
async def handle(request):
    return web.json_response({{"from": request.query["from"], "to": request.query["to"], "rtt_ms": 1.5}})
app = web.Application()
app.router.add_get("/v1/distance", handle)
loop = uvloop.new_event_loop()
web.run_app(app, host="127.0.0.1", port={BARE_PORT}, access_log=None, print=None, loop=loop)
"""
# The daemon, with a stopwatch around its tick, which includes the state snapshots that it starts.
TIMED_DAEMON = """
import atexit, json, os, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from dmfpeer.cli import main
from dmfpeer.core import peer
from dmfpeer.daemon.node import Node
spent = {}
def watch(owner, name, label):
    call = getattr(owner, name)
    def timed(*arguments):
        start = time.thread_time()
        result = call(*arguments)
        spent.setdefault(label, []).append(time.thread_time() - start)
        return result
    setattr(owner, name, timed)
watch(Node, "tick", "one tick")
watch(peer.Peer, "serve", "serving an exchange")
watch(peer.Peer, "save", "state snapshot")
atexit.register(lambda: print(json.dumps({label: times[-200:] for label, times in spent.items()})))
main()
"""
# The daemon, which goes through its first quarter of an hour in half a minute, and so is at rest.
AGED_TICKS, AGED_TICK_S = 960, 0.03
AGED_DAEMON = f"""
import asyncio, os
os.environ["OPENBLAS_NUM_THREADS"], os.environ["SSL_CERT_FILE"] = "1", os.devnull
from dmfpeer.cli import main
from dmfpeer.daemon.service import Service
tick_forever = Service._tick_forever
async def hurry_first(service, node):
    for _ in range({AGED_TICKS}):
        node.tick()
        await asyncio.sleep({AGED_TICK_S})
    print("aged", flush=True)
    await tick_forever(service, node)
Service._tick_forever = hurry_first
main()
"""
WRK_SCRIPT = """
local requests, n = {}, 0
function init(args) for path in io.lines(args[1]) do requests[#requests + 1] = wrk.format("GET", path) end end
function request() n = n % #requests + 1; return requests[n] end
function done(summary, latency)
  io.write(string.format("%f %d %d %d\\n", summary.requests / summary.duration * 1e6,
    latency:percentile(50), latency:percentile(99), summary.errors.status))
end
"""


def wait_for(check, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        with contextlib.suppress(DmfpeerError, ConnectionError):
            if check():
                return
        time.sleep(0.01)
    raise SystemExit("the daemon did not get there in time")


@contextlib.contextmanager
def running(*argv):
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def fetch(path, body=None, port=API_PORT):
    """Seconds taken, and the answer."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        start = time.perf_counter()
        connection.request("POST" if body else "GET", path, body)
        response = connection.getresponse()
        answer = response.read()
        assert response.status == 200, (path, answer)
        return time.perf_counter() - start, answer


def memory_mib(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def cpu_s(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


class Bench:
    services = ()  # as generated_cluster.py takes them

    def __init__(self, members, folder, options):
        self.members, self.folder, self.options = members, folder, options
        self.rng = random.Random()
        self.world = World(members, np.random.default_rng())  # for its tags, which are not random
        self.client = Client()
        (folder / "key").touch(0o600)
        (folder / "key").write_text(generate_key())
        (folder / "wrk.lua").write_text(WRK_SCRIPT)

    def host(self):
        return member_name(self.rng.randrange(self.members - 1))

    def hosts(self, count):
        return ",".join(self.host() for _ in range(count))

    def tag(self, key):
        return f"{key}={self.world.tags(self.rng.randrange(self.members - 1))[key]}"

    def wanted(self, what):
        return any(text in what for text in self.options.only)

    def report(self, what, figure):
        print(f"{self.members:>7,}  {what:<36} {figure}", flush=True)

    @contextlib.contextmanager
    def cluster(self, interval_s):
        script = Path(__file__).with_name("generated_cluster.py")
        with running(
            sys.executable,
            script,
            str(self.members - 1),
            self.folder / "key",
            str(interval_s),
            *self.services,
        ) as crowd:
            assert crowd.stdout.readline()
            yield

    def daemon(self, interval_s, launcher=(DMFPEER,)):
        flags = {
            "name": DAEMON.name,
            "listen": f"{DAEMON.host}:{DAEMON.port}",
            "join": f"{FIRST_ADDRESS}:{PORT}",
            "key-file": self.folder / "key",
            "state-dir": self.folder,
            "interval": interval_s,
            "log-level": "error",
        }
        return running(*launcher, "run", *(f"--{flag}={value}" for flag, value in flags.items()))

    def warm_up(self):
        """Sync, and measure a full set of neighbors, at 50 times the usual pace; this leaves a state file."""

        def warm():
            time.sleep(0.2)
            status = self.client.status()
            synced = status["members"]["alive"] == self.members
            return synced and len(status["measured"]) >= min(self.members - 1, 128) and status["uptime_s"] > 4

        launcher = (sys.executable, "-c", TIMED_DAEMON)
        with self.cluster(WARM_UP_INTERVAL_S), self.daemon(WARM_UP_INTERVAL_S, launcher) as daemon:
            wait_for(warm)
            daemon.terminate()
            for what, times in json.loads(daemon.stdout.read()).items():
                self.report(
                    what, f"median {statistics.median(times) * 1e3:.2f} ms, most {max(times) * 1e3:.2f} ms"
                )

    def run(self):
        self.warm_up()
        launcher = (sys.executable, "-c", AGED_DAEMON) if self.options.settled else (DMFPEER,)
        with self.cluster(1), self.daemon(1, launcher) as daemon:
            start = time.perf_counter()
            wait_for(lambda: self.client.distance(self.host(), member_name(1))["rtt_ms"])
            self.report("restart to first answer", f"{time.perf_counter() - start:.2f} s")
            if self.options.settled:
                assert daemon.stdout.readline()
                self.at_rest(daemon.pid)
            else:
                self.short_answers()
                self.long_answers()
                self.commands()
                self.report("most memory under these queries", f"{memory_mib(daemon.pid, 'VmHWM'):.1f} MiB")
            assert self.client.status()["members"]["alive"] == self.members

    def wrk(self, path, connections, port=API_PORT):
        (self.folder / "paths").write_text("\n".join(path() for _ in range(20_000)))
        options = ["-t1", f"-c{connections}", f"-d{self.options.seconds}s", "-s", self.folder / "wrk.lua"]
        argv = ["wrk", *options, f"http://127.0.0.1:{port}", "--", self.folder / "paths"]
        rate, median_us, p99_us, errors = map(float, subprocess.check_output(argv).splitlines()[-1].split())
        assert not errors, path()
        return rate, f"p50 {median_us / 1000:.2f} ms, p99 {p99_us / 1000:.2f} ms"

    def short_answers(self):
        def pair():
            return f"from={self.host()}&to={self.host()}"

        with running(sys.executable, "-c", BARE_HANDLER):
            wait_for(lambda: fetch(f"/v1/distance?{pair()}", port=BARE_PORT))
            for what, path in {
                "/v1/distance": lambda: f"/v1/distance?{pair()}",
                "/v1/nearest": lambda: f"/v1/nearest?from={self.host()}",
            }.items():
                if self.wanted(what):
                    bare = self.wrk(lambda: f"/v1/distance?{pair()}", 16, BARE_PORT)[0]
                    rate = self.wrk(path, 16)[0]
                    self.report(
                        what, f"{rate:,.0f} a second, {rate / bare:.0%} of a bare handler's {bare:,.0f}"
                    )
                    self.report(f"{what}, one client", self.wrk(path, 1)[1])
        for what, path in {
            "/v1/distance between zones": lambda: (
                f"/v1/distance?from={self.tag('zone')}&to={self.tag('zone')}"
            ),
            "/v1/nearest by tag": lambda: f"/v1/nearest?from={self.host()}&tag={self.tag('zone')}",
            "/v1/nearest to a zone": lambda: f"/v1/nearest?from={self.tag('zone')}",
            "/v1/place, 5 clients": lambda: f"/v1/place?clients={self.hosts(5)}",
            "/v1/place, 5 clients, quorum": lambda: f"/v1/place?clients={self.hosts(5)}&objective=quorum",
            "/v1/detour": lambda: f"/v1/detour?{pair()}",
            "/v1/status": lambda: "/v1/status",
            "/metrics": lambda: "/metrics",
            "/readyz": lambda: "/readyz",
            "/ (the page)": lambda: "/",
        }.items():
            if self.wanted(what):
                self.report(what, self.wrk(path, 1)[1])

    def long_answers(self):
        pairs = json.dumps({"pairs": [[self.host(), self.host()] for _ in range(10_000)]})
        part = "tag=region=r1" if self.members > MAX_MATRIX_HOSTS else ""
        for what, path, body in (
            ("/v1/distances, 10,000 pairs", "/v1/distances", pairs),
            ("/v1/place, 100 clients", f"/v1/place?clients={self.hosts(100)}", None),
            (f"/v1/matrix {part}", f"/v1/matrix?{part}", None),
            (f"/v1/matrix as CSV {part}", f"/v1/matrix?format=csv&{part}", None),
            ("/v1/place, a region", "/v1/place?clients=region=r0", None),
            *((f"/v1/matrix?by={key}", f"/v1/matrix?by={key}", None) for key in ("site", "zone", "rack")),
            ("/v1/sites", "/v1/sites", None),
            ("/v1/peers", "/v1/peers", None),
            ("/v1/sd", "/v1/sd", None),
        ):
            if not self.wanted(what):
                continue
            seconds = statistics.median(fetch(path, body)[0] for _ in range(3))
            with concurrent.futures.ThreadPoolExecutor() as pool:
                answer, waits = pool.submit(fetch, path, body), [0.0]
                while not answer.done():
                    waits.append(fetch("/healthz")[0])
            rate = f" ({10_000 / seconds:,.0f} pairs a second)" if body else ""
            size = f"{len(answer.result()[1]) / 1000:,.0f} kB"
            self.report(
                what, f"{seconds * 1e3:.1f} ms{rate}, {size}; others wait up to {max(waits) * 1e3:.0f} ms"
            )

    def commands(self):
        hosts = {"rtt": 2, "nearest": 1, "place": 5, "detour": 2}
        for name in (*hosts, "status", "peers", "sites", "matrix --by=region"):
            if self.wanted(f"dmfpeer {name}"):
                times = []
                for _ in range(7):
                    argv, start = [DMFPEER, *name.split()], time.perf_counter()
                    argv += [self.host() for _ in range(hosts.get(name, 0))]
                    subprocess.run(argv, check=True, capture_output=True)
                    times.append(time.perf_counter() - start)
                self.report(f"dmfpeer {name}", f"{statistics.median(times) * 1e3:.0f} ms")

    def at_rest(self, pid):
        assert self.client.status()["settled"]
        self.client.close()
        time.sleep(10)
        counter = f"chain c {{ type filter hook output priority 0; ip saddr {DAEMON.host} counter; }}"
        subprocess.run(["nft", f"flush ruleset; table ip t {{ {counter}; }}"], check=True)
        before = cpu_s(pid)
        time.sleep(SETTLED_WINDOW_S)
        share = (cpu_s(pid) - before) / SETTLED_WINDOW_S
        words = subprocess.check_output(["nft", "list", "ruleset"], text=True).split()
        packets, size = (
            int(words[words.index(word) + 1]) / SETTLED_WINDOW_S for word in ("packets", "bytes")
        )
        sent = f"{size:,.0f} B/s sent in {packets:.1f} IP packets"
        self.report("settled", f"{share:.2%} of a core, {memory_mib(pid):.1f} MiB, {sent}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--members", type=int, nargs="+", default=[16, 1000, 10_000])
    parser.add_argument("--seconds", type=int, default=2, help="length of each wrk run")
    parser.add_argument("--only", nargs="+", default=[""], help="time only what has one of these in its name")
    parser.add_argument("--settled", action="store_true", help="measure a daemon at rest instead")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.in_namespace:
        os.execvp("unshare", ["unshare", "-rn", *sys.orig_argv, "--in-namespace"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for members in options.members:
        with tempfile.TemporaryDirectory() as folder:
            Bench(members, Path(folder), options).run()
