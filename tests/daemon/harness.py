"""Real daemons for tests: on loopback addresses, or in network namespaces that have no route out."""

import contextlib
import ctypes
import http.client
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time

from prometheus_client.parser import text_string_to_metric_families

from dmfpeer.client import Client
from dmfpeer.daemon.transport.keys import generate_key
from dmfpeer.errors import DmfpeerError

INTERVAL_S = 0.1
DMFPEER = [sys.executable, "-m", "dmfpeer"]
_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)
_random = random.SystemRandom()


def until(check, timeout_s=40):
    """Poll until `check` gives something true, and return that. A daemon may be starting meanwhile."""
    deadline, last = time.monotonic() + timeout_s, None
    while time.monotonic() < deadline:
        try:
            if last := check():
                return last
        except (DmfpeerError, ConnectionError) as error:
            last = error
        time.sleep(0.05)
    raise AssertionError(f"still {last!r} after {timeout_s} s")


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=20)


def read_all(link):
    return b"".join(iter(lambda: link.recv(65536), b""))


def clean_environment():
    return {key: value for key, value in os.environ.items() if not key.startswith(("DMFPEER_", "NOTIFY_"))}


def command(*arguments, **env):
    return subprocess.run(
        [*DMFPEER, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=clean_environment() | env,
        timeout=60,
    )


class Namespace:
    """An anonymous network namespace. Inside `with`, this thread's new sockets and children are in it."""

    def __init__(self):
        self._outer = []
        with open("/proc/thread-self/ns/net") as home:
            _check(_libc.unshare(_CLONE_NEWNET))
            self._file = open("/proc/thread-self/ns/net")  # noqa: SIM115 (it holds the namespace open)
            _check(_libc.setns(home.fileno(), _CLONE_NEWNET))
        self.run("ip link set lo up")

    def __enter__(self):
        self._outer.append(os.open("/proc/thread-self/ns/net", os.O_RDONLY))
        _check(_libc.setns(self._file.fileno(), _CLONE_NEWNET))
        return self

    def __exit__(self, *_):
        outer = self._outer.pop()
        _check(_libc.setns(outer, _CLONE_NEWNET))
        os.close(outer)

    def close(self):
        self._file.close()

    def run(self, script):
        with self:
            return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout

    def link(self, other, mine, theirs):
        """Join two namespaces by a veth pair, `eth0` at both ends, with these lists of addresses."""
        path = f"/proc/{os.getpid()}/fd/{other._file.fileno()}"
        self.run(f"ip link add eth0 type veth peer name eth0 netns {path}")
        for namespace, addresses in ((self, mine), (other, theirs)):
            for address in addresses:
                namespace.run(f"ip addr add {address} dev eth0 {'nodad' if ':' in address else ''}")
            namespace.run("ip link set eth0 up")

    def firewall(self, hook, *rules):
        """Replace the firewall with these nftables rules."""
        chain = f"chain c {{ type filter hook {hook} priority 0; {''.join(f'{rule}; ' for rule in rules)}}}"
        self.run(f"nft 'flush ruleset; table inet t {{ {chain}; }}'")


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Daemon:
    def __init__(self, name, host, port, api, argv, folder, env, namespace):
        self.name, self.host, self.port, self.api = name, host, port, api
        self.address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self.argv, self.env = argv, env
        self.namespace = namespace or contextlib.nullcontext()
        self.log_file = folder / f"{host}-{port}.log"
        self.state_file = folder / "state" / f"{name}.state"
        self.start()

    def start(self):
        with self.namespace, self.log_file.open("a") as log:
            self.process = subprocess.Popen(self.argv, stderr=log, env=clean_environment() | self.env)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(30)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def ask(self, method, *arguments, **options):
        assert self.process.poll() is None, self.log
        with self.namespace, Client(self.api) as client:
            return getattr(client, method)(*arguments, **options)

    def http(self, target, body=None, headers=None, address=None, method=None):
        """Status, headers and body of one request; a JSON body is decoded, strictly."""
        assert self.process.poll() is None, self.log
        with (
            self.namespace,
            contextlib.closing(http.client.HTTPConnection(address or self.api, timeout=20)) as link,
        ):
            link.request(method or ("GET" if body is None else "POST"), target, body, headers or {})
            response = link.getresponse()
            content = response.read()
        if content and response.headers["Content-Type"] == "application/json":
            content = json.loads(content, parse_constant=_no_such_number)
        return response.status, response.headers, content

    def samples(self):
        families = text_string_to_metric_families(self.http("/metrics")[2].decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name == f"dmfpeer_{name}" and labels.items() <= sample.labels.items()
        )

    def status(self):
        return self.ask("status")

    def problems(self):
        return "\n".join(self.status()["problems"])

    def states(self):
        return {peer["name"]: peer["state"] for peer in self.ask("peers")}

    def measured_ms(self, name):
        answer = self.ask("distance", None, name)
        return answer["rtt_ms"] if answer["source"] == "measured" else None

    def wait_up(self):
        until(self.status)
        return self

    def wait_probes(self, count, **labels):
        goal = self.metric("probes_total", **labels) + count
        until(lambda: self.metric("probes_total", **labels) >= goal)


def _no_such_number(text):
    raise AssertionError(f"{text} is not JSON")


class Mesh:
    """Starts daemons that share a key, each on its own loopback address unless told otherwise."""

    def __init__(self, folder):
        self.folder = folder
        self.key_file = self.new_key_file("cluster")
        self.daemons = []
        self._subnet = f"127.{_random.randrange(1, 255)}.{_random.randrange(256)}"
        self._ports = iter(range(_random.randrange(20_000, 30_000), 32_000))  # below the ephemeral ports
        self._hosts = iter(range(1, 255))

    def new_key_file(self, name):
        path = self.folder / f"{name}.key"
        path.touch(0o600)
        path.write_text(generate_key() + "\n")
        return path

    def new_host(self):
        return f"{self._subnet}.{next(self._hosts)}"

    def new_port(self):
        return next(self._ports)

    def start(
        self, name, *flags, join=None, host=None, port=None, namespace=None, launcher=DMFPEER, env=None
    ):
        """Later flags override the usual ones."""
        host, port = host or self.new_host(), port or self.new_port()
        api = f"{self.new_host()}:{self.new_port()}"
        usual = {
            "name": name,
            "listen": f"[{host}]:{port}",
            "api": api,
            "key-file": self.key_file,
            "state-dir": self.folder / "state",
            "interval": INTERVAL_S,
        }
        if join:
            usual["join"] = join.address
        argv = [*launcher, "run", *(f"--{key}={value}" for key, value in usual.items()), *map(str, flags)]
        self.daemons.append(Daemon(name, host, port, api, argv, self.folder, env or {}, namespace))
        return self.daemons[-1]

    def pair(self, *flags, **options):
        a = self.start("a", *flags, **options)
        b = self.start("b", *flags, join=a, **options)
        wait_measured(a, b)
        return a, b

    def close(self):
        for daemon in self.daemons:
            daemon.stop(signal.SIGKILL)
        for daemon in self.daemons:
            print(f"--- {daemon.name}\n{daemon.log}")


def wait_measured(*daemons):
    for daemon in daemons:
        others = [other.name for other in daemons if other is not daemon]
        until(lambda daemon=daemon, others=others: all(map(daemon.measured_ms, others)))


def tuned(**values):
    """Code for `patched` that changes the daemon's tuning."""
    return f"from dmfpeer.tuning import DEFAULT\nvars(DEFAULT).update({values})"


def patched(code):
    """A launcher that runs `code` in the daemon's process first, to inject a fault."""
    return [sys.executable, "-c", f"{code}\nfrom dmfpeer.cli import main\nmain()"]
