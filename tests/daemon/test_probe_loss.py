"""What the prober tells the core about loss, dead routes and black holes, on real sockets."""

import asyncio
import contextlib
import os
import re
import socket
from unittest.mock import MagicMock

import pytest

from dmfpeer.core.orders import Orders, Probe
from dmfpeer.daemon.address import Address
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.node import Node
from dmfpeer.daemon.probe import echo, member, methods, ports, timing
from dmfpeer.daemon.probe.icmp import Pinger
from dmfpeer.daemon.probe.prober import Prober
from dmfpeer.daemon.sockets import bind
from dmfpeer.daemon.transport.keys import Key, Keyring

PORT = 7470
HERE, THERE = "127.0.0.1", "127.0.0.2"
KEYRING = Keyring([Key(bytes(32))])
REQUESTS = f"ip daddr {THERE} udp dport {PORT}"
PINGS = "icmp type echo-request"
ONLY_THE_PEER_PORT = f"{REQUESTS} udp sport != {PORT} drop"
FILTERS = {
    "icmp": [f"{PINGS} drop"],
    "icmp rate": [f"{PINGS} limit rate over 1/hour burst 1 packets drop"],
    "udp": [f"{REQUESTS} drop"],
    "udp rejected": [f"{REQUESTS} reject"],
    "other ports": [ONLY_THE_PEER_PORT],
    "other ports and icmp": [ONLY_THE_PEER_PORT, f"{PINGS} drop"],
}


class Pair:
    """A prober, and the echo of the member that it probes."""

    def __init__(self, here=HERE, there=THERE, far_namespace=None):
        self.counters, self.far_counters = Counters(), Counters()
        self._stopwatch, self._far = timing.Stopwatch(self.counters), timing.Stopwatch(self.far_counters)
        self._address = Address(there, PORT)
        own = _echo("a", Address(here, PORT), self._stopwatch, self.counters)
        self._prober = Prober(Pinger(self._stopwatch, here), own, None, {})
        with far_namespace or contextlib.nullcontext():
            self.start_member()

    def start_member(self):
        self.member = _echo("b", self._address, self._far, self.far_counters)

    def stop_member(self):
        self._far.release(self.member._sock)

    async def probe(self, **kind):
        return await self._prober.measure_member(Probe("b", *self._address, **kind), self._address)

    async def probes(self, count, **kind):
        """One after another's start, as a fast tick would order them."""
        tasks = []
        for _ in range(count):
            tasks.append(asyncio.create_task(self.probe(**kind)))
            await asyncio.wait(tasks[-1:], timeout=0.003)
        return [verdict(reading) for reading in await asyncio.gather(*tasks)]

    @property
    def packets(self):
        return self.counters.probes.total()

    def close(self):
        self._stopwatch.close()
        self._far.close()


def _echo(name, address, stopwatch, counters):
    return echo.Echo(
        bind(address, socket.SOCK_DGRAM, ""), name, KEYRING, lambda _: True, print, stopwatch, counters
    )


def verdict(reading):
    if reading is None:
        return "discarded"
    return "lost" if reading.rtt_ms is None else "retried" if reading.retried else "ok"


def counted(namespace):
    return int(re.search(r"packets (\d+)", namespace.run("nft list ruleset"))[1])


@pytest.fixture
def run(namespace, monkeypatch):
    monkeypatch.setattr(timing, "PROBE_TIMEOUT_S", 0.25)
    monkeypatch.setattr(member, "overdue_s", lambda rtt_ms: 0.06 + rtt_ms / 500)

    def run(test, *arguments):
        async def main():
            with contextlib.closing(Pair(*arguments)) as pair:
                await test(pair)

        asyncio.run(main())

    return run


def test_a_healthy_path_costs_one_packet_a_probe_and_leaves_no_socket_open(run):
    async def test(pair):
        descriptors = len(os.listdir("/proc/self/fd"))
        assert {verdict(await pair.probe()) for _ in range(200)} == {"ok"}
        assert pair.packets <= 203
        assert pair.counters.probes["udp", "ok"] > 190
        assert len(os.listdir("/proc/self/fd")) <= descriptors

    run(test)


@pytest.mark.parametrize("losses", [1, 2])
def test_a_routine_probe_tells_that_its_first_packet_was_lost(run, namespace, losses):
    async def test(pair):
        await pair.probe()
        namespace.firewall("input", f"{REQUESTS} udp sport != {PORT} numgen inc mod 99 < {losses} drop")
        assert [verdict(await pair.probe()) for _ in range(2)] == ["retried", "ok"]

    run(test)


def test_loss_is_seen_where_only_ping_works(run, namespace):
    async def test(pair):
        pair.stop_member()
        await pair.probe()
        assert not (await pair.probe()).proven
        namespace.firewall("input", f"{PINGS} numgen inc mod 99 0 drop")
        assert verdict(await pair.probe()) == "retried"

    run(test)


def test_a_late_answer_is_no_loss(run, monkeypatch):
    monkeypatch.setattr(timing, "PROBE_TIMEOUT_S", 2.0)

    async def test(pair):
        await pair.probe()
        answer, loop = pair.member._answer, asyncio.get_running_loop()
        delays = iter([0.15])  # the second packet overtakes the first
        pair.member._answer = lambda *request: loop.call_later(next(delays, 0), answer, *request)
        assert verdict(await pair.probe()) == "ok"

    run(test)


def test_one_dead_route_of_four_is_a_quarter_lost(run, namespace):
    async def test(pair):
        await pair.probe()
        namespace.firewall("input", f"{REQUESTS} jhash udp sport mod 4 seed 1 0 counter drop")
        before = pair.packets
        follow_ups = await pair.probes(200, follow_up=True)
        assert pair.packets - before == 200
        assert 20 <= follow_ups.count("lost") <= min(80, counted(namespace))
        assert 4 <= (await pair.probes(100)).count("retried") <= 50

    run(test)


@pytest.mark.parametrize("rules", FILTERS.values(), ids=FILTERS)
def test_a_filtered_method_is_no_loss(run, namespace, rules):
    namespace.firewall("input", *rules)

    async def first_routine(pair):
        assert verdict(await pair.probe()) == "ok"
        assert set(await pair.probes(20)) == set(await pair.probes(5, follow_up=True)) == {"ok"}

    async def first_follow_ups(pair):
        assert set(await pair.probes(3, follow_up=True)) == {"ok"}
        before = pair.counters.probes["udp", "ok"] + pair.counters.probes["icmp", "ok"]
        assert verdict(await pair.probe(follow_up=True)) == "ok"
        assert pair.counters.probes["udp", "ok"] + pair.counters.probes["icmp", "ok"] == before + 1

    run(first_routine)
    run(first_follow_ups)


@pytest.mark.parametrize("action", ["drop", "reject"])
def test_a_cut_is_lost_also_to_a_member_never_probed(run, namespace, action):
    namespace.firewall("input", f"ip daddr {THERE} {action}")

    async def test(pair):
        assert verdict(await pair.probe(follow_up=True)) == "lost"
        before = pair.packets
        assert await pair.probes(3, follow_up=True) == ["lost"] * 3
        assert pair.packets == before + 3
        namespace.firewall("input")
        assert set(await pair.probes(3, follow_up=True)) == {"ok"}

    run(test)


def test_a_routine_probe_of_a_cut_path_is_retried_and_lost(run, namespace):
    namespace.firewall("input", f"ip daddr {THERE} drop")

    async def test(pair):
        assert await pair.probe() == member.Reading(None, retried=True)
        assert verdict(await pair.probe(follow_up=True)) == "lost"

    run(test)


def test_the_probes_of_a_tick_are_spread_over_the_interval():
    node = MagicMock()
    node.settings.interval_s = 2.0
    node._peer.tick.return_value = Orders([Probe("b", THERE, PORT, follow_up=True)] * 4, [], [])
    Node.tick(node)
    assert [call.args[1] for call in node._probe.call_args_list] == [0, 0.5, 1, 1.5]


def test_a_first_follow_up_that_is_lost_by_chance_is_a_loss(run, namespace):
    namespace.firewall("input", f"{REQUESTS} numgen inc mod 99 0 drop")

    async def test(pair):
        assert [verdict(await pair.probe(follow_up=True)) for _ in range(2)] == ["lost", "ok"]

    run(test)


def test_follow_ups_turn_to_ping_when_a_filter_appears(run, namespace):
    async def test(pair):
        await pair.probe()
        namespace.firewall("input", *FILTERS["udp"])
        await pair.probes(8, follow_up=True)
        assert "ok" in await pair.probes(3, follow_up=True)
        assert verdict(await pair.probe(follow_up=True)) == "ok"

    run(test)


@pytest.mark.parametrize("follow_up", [False, True])
def test_a_restarting_daemon_is_no_loss_and_gets_the_echo_again(run, monkeypatch, follow_up):
    async def test(pair):
        await pair.probe()
        pair.stop_member()
        assert verdict(await pair.probe(full_size=True)) == "discarded"
        verdicts = [verdict(await pair.probe(follow_up=follow_up)) for _ in range(2)]
        assert verdicts == ["ok", "ok"]
        pair.start_member()
        monkeypatch.setattr(methods, "FALLBACK_LIFE_S", 0)
        assert [(await pair.probe(follow_up=follow_up)).proven for _ in range(4)][-1]

    run(test)


def test_comparisons_are_rationed(run, namespace):
    async def test(pair):
        pair._prober._spare_packets = 0
        namespace.firewall("input", *FILTERS["icmp"])
        assert {verdict(await pair.probe()) for _ in range(128)} == {"ok"}
        assert pair.counters.probes["udp", "ok"] == 128
        await asyncio.sleep(timing.PROBE_TIMEOUT_S)
        assert 1 <= pair.counters.probes["icmp", "timeout"] <= 2

    run(test)


def test_probes_beyond_the_share_of_descriptors_are_discarded(run, namespace, monkeypatch):
    monkeypatch.setattr(ports, "MAX_SOCKETS", 2)

    async def test(pair):
        await pair.probe()
        namespace.firewall("input", f"{REQUESTS} drop")
        readings = await asyncio.gather(*(pair.probe(follow_up=True) for _ in range(4)))
        assert list(map(verdict, readings)) == ["lost", "lost", "discarded", "discarded"]

    run(test)


@pytest.mark.parametrize(("net", "bits"), [("10.0.{}.{}", 24), ("2001:db8:{}::{}", 64)], ids=["ipv4", "ipv6"])
def test_a_black_hole_is_lost_and_path_mtu_discovery_is_not(run, namespace, new_namespace, net, bits):
    router, far = new_namespace(), new_namespace()
    for each in (namespace, router, far):
        each.run("echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad")
    router.link(far, [f"{net.format(2, 1)}/{bits}"], [f"{net.format(2, 2)}/{bits}"])
    router.run("ip link set eth0 down; ip link set eth0 name eth1 up")
    router.run(f"ip addr replace {net.format(2, 1)}/{bits} dev eth1")
    router.link(namespace, [f"{net.format(1, 1)}/{bits}"], [f"{net.format(1, 2)}/{bits}"])
    router.run(
        "ip link set eth0 mtu 9000; cd /proc/sys/net; echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding"
    )
    namespace.run(f"ip link set eth0 mtu 9000; ip route add default via {net.format(1, 1)}")
    far.run(f"ip route add default via {net.format(2, 1)}")

    async def test(pair):
        while not ((reading := await pair.probe()).rtt_ms and pair._prober._echo.takes_padding("b")):
            assert pair.packets < 100, reading  # while the links come up
        await pair.probes(2)
        router.firewall("output", "icmp type destination-unreachable drop", "icmpv6 type packet-too-big drop")
        assert await pair.probes(1, full_size=True) + await pair.probes(1, follow_up=True) == ["lost", "ok"]
        router.firewall("forward", "meta length 1500 counter")
        assert [verdict(await pair.probe(full_size=True)) for _ in range(2)] == ["discarded", "ok"]
        assert counted(router) >= 1

    run(test, net.format(1, 2), net.format(2, 2), far)


@pytest.mark.parametrize("hosts", [(HERE, THERE), ("::1", "2001:db8::2")], ids=["ipv4", "ipv6"])
def test_a_full_size_probe_on_loopback_gets_one_small_reply(run, namespace, hosts):
    namespace.run("ip addr add 2001:db8::2/128 dev lo nodad")

    async def test(pair):
        assert verdict(await pair.probe(full_size=True)) == "ok"  # also as the first contact
        namespace.firewall("input", f"udp sport {PORT} counter", f"udp sport {PORT} udp length != 38 drop")
        assert verdict(await pair.probe(full_size=True)) == "ok"
        assert counted(namespace) == 1

    run(test, *hosts)


def test_an_older_peer_gets_no_full_size_probe(run, monkeypatch):
    pack = echo._pack
    monkeypatch.setattr(echo, "_pack", lambda key, name, kind, *rest: pack(key, name, min(kind, 1), *rest))

    async def test(pair):
        assert verdict(await pair.probe()) == "ok"
        before = pair.packets
        assert verdict(await pair.probe(full_size=True)) == "discarded"
        assert pair.packets == before

    run(test)
