"""Measuring, on real sockets."""

import asyncio
import itertools
import re
import shutil
import socket
import statistics
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dmfpeer.daemon.address import Address
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.probe import timing
from dmfpeer.daemon.probe.echo import Echo
from dmfpeer.daemon.probe.icmp import Pinger
from dmfpeer.daemon.probe.timing import Stopwatch
from dmfpeer.daemon.sockets import bind, local_address
from dmfpeer.daemon.transport.keys import Key, Keyring
from tests.daemon.harness import DMFPEER, patched, until, wait_measured
from tests.daemon.relay import Relay

NO_NET_RAW = ["setpriv", "--bounding-set=-net_raw", *DMFPEER]
DROP_PINGS = "icmp type echo-request drop"
IMPATIENT = "from dmfpeer.daemon.probe import timing\ntiming.PROBE_TIMEOUT_S = 0.5\n"


def with_stopwatch(test):
    async def main():
        counters = Counters()
        stopwatch = Stopwatch(counters)
        try:
            return await test(stopwatch, counters)
        finally:
            stopwatch.close()

    return asyncio.run(main())


def new_echo(name, stopwatch, counters, host="127.0.0.1"):
    sock = bind(Address(host, 0), socket.SOCK_DGRAM, "--listen")
    echo = Echo(sock, name, Keyring([Key(bytes(32))]), lambda _: True, print, stopwatch, counters)
    return echo, local_address(sock)


@pytest.mark.parametrize("method", ["raw", "ping", "udp"])
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_scenario_12_a_stalled_loop_does_not_move_the_rtt(namespace, method, host):
    if not shutil.which("ping"):
        pytest.skip("needs the ping program")
    if method == "ping":
        namespace.run("echo 0 0 > /proc/sys/net/ipv4/ping_group_range")
    system_ms = statistics.median(
        map(float, re.findall(r"time=(\S+)", namespace.run(f"ping -c9 -i0.01 {host}")))
    )

    async def measure(stopwatch, counters):
        pinger = Pinger(stopwatch, "")
        assert pinger.socket_kind(socket.AF_INET) == ("ping" if method == "ping" else "raw")
        (a, _), (_, address) = (new_echo(name, stopwatch, counters, host) for name in "ab")
        samples = []
        for _ in range(7):
            flight = a.ping("b", address) if method == "udp" else pinger.ping(host)
            time.sleep(0.05)
            samples.append((await flight).rtt_ms)
        return statistics.median(filter(None, samples))

    assert with_stopwatch(measure) == pytest.approx(system_ms, abs=0.2)


def test_scenario_12_heavy_scraping_does_not_move_the_rtt(trio):
    a = trio[0]
    goal = a.metric("probes_total", result="ok") + 12

    def scrape(_):
        while a.metric("probes_total", result="ok") < goal:
            pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(scrape, range(4)))
    assert min(a.measured_ms("Bee"), a.measured_ms("c")) < 1  # a scrape alone takes longer


@pytest.mark.parametrize("step_s", [-86400, -0.005, 0.005, 86400])
def test_scenario_13_a_clock_step_costs_one_sample(monkeypatch, step_s):
    async def measure(stopwatch, counters):
        (a, _), (_, address) = (new_echo(name, stopwatch, counters) for name in "ab")
        # Only the gap between the two clocks can be seen, so moving the monotonic one is the same step.
        flight, monotonic_ns = a.ping("b", address), time.monotonic_ns
        monkeypatch.setattr(time, "monotonic_ns", lambda: monotonic_ns() - int(step_s * 1e9))
        return [(await flight).result, (await a.ping("b", address)).result]

    assert with_stopwatch(measure) == ["discarded", "ok"]


def test_scenario_13_peers_whose_clocks_differ_by_a_day(mesh, namespace):
    tomorrow = patched(
        "import time\nseconds, nanoseconds = time.time, time.time_ns\n"
        "time.time = lambda: seconds() + 86400\ntime.time_ns = lambda: nanoseconds() + 86400 * 10**9"
    )
    a = mesh.start("a")
    b = mesh.start("b", join=a, launcher=tomorrow)
    wait_measured(a, b)
    assert max(a.measured_ms("b"), b.measured_ms("a")) < 5
    assert a.states() == b.states() == {"a": "alive", "b": "alive"}


def test_scenario_14_a_failed_send_is_neither_a_sample_nor_a_dead_peer(mesh, namespace):
    namespace.firewall("output", "meta l4proto { icmp, udp } drop")
    a = mesh.start("a")
    mesh.start("b", join=a)
    until(lambda: "no probe of a member succeeds" in a.problems())
    assert a.metric("probes_total", result="error") >= 20
    assert a.metric("probes_total", result="ok") == a.metric("probes_total", result="timeout") == 0
    assert a.ask("distance", "a", "b")["source"] == "unknown"
    assert a.states()["b"] == "alive"
    assert 1 <= a.log.count("cannot send a probe") <= 5


def test_scenario_15_a_cold_arp_cache_does_not_enter_the_rtt(new_namespace):
    here, there = new_namespace(), new_namespace()
    here.link(there, ["192.0.2.1/24"], ["192.0.2.2/24"])
    here.run("echo 200 > /proc/sys/net/ipv4/neigh/eth0/retrans_time_ms")
    here.run("echo 50 > /proc/sys/net/ipv4/neigh/eth0/mcast_solicit")
    there.run("echo 8 > /proc/sys/net/ipv4/conf/eth0/arp_ignore")

    async def measure(stopwatch, _):
        flight = Pinger(stopwatch, "").ping("192.0.2.2")
        await asyncio.sleep(0.1)
        assert not flight.done()
        there.run("echo 0 > /proc/sys/net/ipv4/conf/eth0/arp_ignore")
        return await flight

    with here:
        assert with_stopwatch(measure).rtt_ms < 50


def test_scenario_18_without_icmp_permission_udp_takes_over(mesh, namespace):
    a, _ = mesh.pair("--target=db=127.0.0.9", launcher=NO_NET_RAW)
    status = a.status()
    assert status["probe_method"] == "udp"
    assert "ping_group_range" in status["probe_reason"]
    assert "target db is not probed" in a.problems()
    assert a.metric("probes_total", method="icmp") == 0


def test_scenario_18_a_firewall_that_drops_only_icmp(mesh, namespace):
    a, _ = mesh.pair()
    assert a.status()["probe_method"] == "icmp"
    namespace.firewall("input", DROP_PINGS)
    until(lambda: a.status()["udp_peers"] == {"b": "ICMP gets no answer"})
    assert a.measured_ms("b") < 5
    namespace.firewall("input")
    until(lambda: a.status()["probe_method"] == "icmp")


def test_scenario_24_a_dropped_echo_id_is_replaced(mesh, namespace):
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as tap:
        a = mesh.start("a", "--target=db=127.0.0.9", launcher=patched(IMPATIENT))
        tap.settimeout(30)
        (echo_id,) = struct.unpack_from("!H", tap.recv(2048), 24)
    namespace.firewall("input", f"icmp id {echo_id} drop")
    until(lambda: a.metric("probes_total", result="timeout"))
    a.wait_probes(3, method="icmp", result="ok")
    until(lambda: a.measured_ms("db"))


def test_scenario_25_duplicate_late_and_foreign_replies_and_sequence_wrap(namespace, monkeypatch):
    monkeypatch.setattr(timing, "PROBE_TIMEOUT_S", 0.3)
    namespace.run("echo 1 > /proc/sys/net/ipv4/icmp_echo_ignore_all")

    def reply(request, source):
        with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as sock:
            sock.bind((source, 0))
            sock.sendto(b"\0" + request[21:], ("127.0.0.1", 0))

    async def measure(stopwatch, counters):
        pinger, results = Pinger(stopwatch, "127.0.0.1"), []
        pinger._sequence = itertools.count(0xFFFF)
        late = None
        for sources in (["127.0.0.2"] * 3, ["127.0.0.3"], [], ["127.0.0.2"]):
            with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as tap:
                flight = pinger.ping("127.0.0.2")
                request = tap.recv(2048)
            if late:
                reply(late, "127.0.0.2")
            for source in sources:
                reply(request, source)
            results.append((await flight).result)
            late = request
        return results, counters.probes.total()

    assert with_stopwatch(measure) == (["ok", "timeout", "timeout", "ok"], 4)


def test_scenario_27_two_peers_behind_a_gateway_that_answers_their_pings(mesh, namespace):
    gateway, a = mesh.new_host(), mesh.start("a")
    near = mesh.start("near", f"--advertise={gateway}:7001", join=a)
    far = mesh.start("far", f"--advertise={gateway}:7002", join=a)
    # Their own probes would bypass the gateway's delay, and tell `a` a second RTT for the same pair.
    outward = f"ip saddr {{ {near.host}, {far.host} }} ip daddr {a.host}"
    namespace.firewall("input", f"{outward} {DROP_PINGS}", f"{outward} udp dport {a.port} drop")
    with (
        Relay((gateway, 7001), (near.host, near.port), udp_delay_s=0.02),
        Relay((gateway, 7002), (far.host, far.port), udp_delay_s=0.15),
    ):
        until(lambda: 20 <= (a.measured_ms("near") or 0) < 150 <= (a.measured_ms("far") or 0))
        assert "nearer than the peer" in a.status()["udp_peers"]["far"]
        far.process.kill()
        until(lambda: a.states() == {"a": "alive", "near": "alive", "far": "dead"})


def test_the_echo_is_answered_from_the_address_asked_and_by_the_named_peer_alone(namespace, monkeypatch):
    monkeypatch.setattr(timing, "PROBE_TIMEOUT_S", 0.3)

    async def measure(stopwatch, counters):
        a, _ = new_echo("a", stopwatch, counters)
        ports = [new_echo("b", stopwatch, counters, wildcard)[1].port for wildcard in ("", "0.0.0.0")]
        flights = [a.ping(name, Address("127.0.0.5", port)) for name in "Bc" for port in ports]
        return [(await flight).result for flight in flights]

    assert with_stopwatch(measure) == ["ok", "ok", "timeout", "timeout"]
