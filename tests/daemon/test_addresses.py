"""DNS, address families, NAT and firewalls, in network namespaces."""

import contextlib
import ipaddress
import socket
import struct
import threading
import time

import pytest

from tests.daemon.harness import DMFPEER, until, wait_measured


class NameServer:
    """Answers A and AAAA queries from `records`, after `delay_s`; a name that it lacks fails."""

    def __init__(self, folder):
        self.records = {}
        self.delay_s = 0
        self._sock = socket.socket(type=socket.SOCK_DGRAM)
        self._sock.bind(("127.0.0.1", 53))
        self._sock.settimeout(0.1)
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\noptions attempts:1\n")
        (folder / "nsswitch.conf").write_text("hosts: dns\n")
        mounts = "".join(f"mount --bind {folder}/{f} /etc/{f}; " for f in ("resolv.conf", "nsswitch.conf"))
        self.launcher = ["unshare", "--mount", "sh", "-ec", mounts + 'exec "$@"', "sh", *DMFPEER]
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._sock.close()

    def _serve(self):
        while self._sock.fileno() >= 0:
            with contextlib.suppress(OSError):
                query, source = self._sock.recvfrom(512)
                time.sleep(self.delay_s)
                self._sock.sendto(self._answer(query), source)

    def _answer(self, query):
        end = query.index(0, 12)
        name, kind = query[13 : 13 + query[12]].decode(), query[end + 2]
        addresses = [ipaddress.ip_address(text).packed for text in self.records.get(name, [])]
        found = [packed for packed in addresses if len(packed) == (4 if kind == 1 else 16)]
        header = query[:2] + struct.pack("!5H", 0x8180 if addresses else 0x8182, 1, len(found), 0, 0)
        answers = (struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(packed)) + packed for packed in found)
        return header + query[12 : end + 5] + b"".join(answers)


@pytest.fixture
def dns(namespace, tmp_path):
    with contextlib.closing(NameServer(tmp_path)) as server:
        yield server


def test_scenario_22_dns_is_down_at_start_and_records_change_later(mesh, dns):
    a, b, c = (mesh.start(name, port=7470) for name in "abc")
    flags = ("--join=seeds.test", "--target=db=db.test")
    late = mesh.start("late", *flags, port=7470, launcher=dns.launcher)
    until(lambda: "cannot resolve seeds.test" in late.problems() and "cannot resolve db.test" in late.log)
    assert (late.http("/healthz")[0], late.http("/readyz")[0]) == (200, 503)

    dns.records = {"seeds": [late.host, mesh.new_host(), a.host, b.host], "db": ["127.0.0.8"]}
    until(lambda: set(late.states()) == {"a", "b", "late", "db"} and late.measured_ms("db"))
    dns.records = {"seeds": [c.host], "db": ["127.0.0.9"]}
    until(lambda: "c" in late.states() and late.status()["targets"] == {"db": "127.0.0.9"})
    until(lambda: not late.problems())


def test_scenario_15_slow_dns_does_not_enter_the_rtt(mesh, dns):
    dns.records, dns.delay_s = {"db": ["127.0.0.8"]}, 0.4
    a = mesh.start("a", "--target=db=db.test", launcher=dns.launcher)
    assert until(lambda: a.measured_ms("db")) < 5


def test_an_advertised_name_is_followed(mesh, dns):
    a = mesh.start("a", "--listen=:7470", "--advertise=me.test", launcher=dns.launcher)
    until(lambda: "cannot resolve me.test" in a.problems())
    dns.records = {"me": ["127.0.0.8"]}
    until(lambda: a.status()["address"] == "127.0.0.8:7470")


def test_scenario_23_broken_ipv6_gives_way_to_ipv4(mesh, namespace, dns):
    namespace.firewall("input", "meta nfproto ipv6 drop")
    dns.records = {"both": ["::1", "127.0.0.1"]}
    mesh.start("a", "--listen=:7470")
    b = mesh.start("b", "--join=both.test", "--target=db=both.test", launcher=dns.launcher)
    until(lambda: b.measured_ms("a") and b.measured_ms("db"))
    assert (b.status()["families"], b.status()["targets"]) == ({"ipv4": 1}, {"db": "127.0.0.1"})


@pytest.mark.parametrize(
    ("family", "first", "second"),
    [("ipv4", "192.0.2.1/24", "192.0.2.2/24"), ("ipv6", "2001:db8::1/64", "2001:db8::2/64")],
)
def test_scenario_23_one_family_alone_with_learned_addresses(mesh, new_namespace, family, first, second):
    here, there = new_namespace(), new_namespace()
    if family == "ipv4":
        for namespace in (here, there):
            namespace.run("echo 1 | tee /proc/sys/net/ipv6/conf/*/disable_ipv6")
    here.link(there, [first], [second])
    a = mesh.start("a", "--listen=:7470", host=first.split("/")[0], port=7470, namespace=here)
    b = mesh.start("b", "--listen=:7470", host=second.split("/")[0], port=7470, namespace=there, join=a)
    wait_measured(a, b)
    for daemon in (a, b):
        until(lambda daemon=daemon: daemon.metric("probes_total", method="icmp", result="ok"))
        until(lambda daemon=daemon: daemon.metric("probes_total", method="udp", result="ok"))
        assert (daemon.status()["families"], daemon.status()["address"]) == ({family: 1}, daemon.address)


def test_scenario_27_one_to_one_nat(mesh, new_namespace):
    outside, inside = new_namespace(), new_namespace()
    outside.link(inside, ["192.0.2.1/24"], ["192.0.2.2/24"])
    outside.run("ip route add 198.51.100.2 via 192.0.2.2")
    inside.run(
        "nft 'table ip t {"
        " chain i { type nat hook prerouting priority -100; ip daddr 198.51.100.2 dnat to 192.0.2.2; };"
        " chain o { type nat hook postrouting priority 100; oifname eth0 snat to 198.51.100.2; }; }'"
    )
    a = mesh.start("a", host="192.0.2.1", port=7470, namespace=outside)
    b = mesh.start("b", "--listen=:7470", namespace=inside, join=a)
    wait_measured(a, b)
    until(lambda: a.metric("probes_total", method="udp", result="ok"))
    assert b.status()["address"] == "198.51.100.2:7470"
    assert a.ask("distance", None, "198.51.100.2")["to"] == "b"


@pytest.mark.parametrize("fault", ["outbound only", "wrong advertised address"])
def test_scenario_28_a_host_that_cannot_be_reached_says_so_and_does_not_flap(mesh, namespace, fault):
    namespace.firewall("input", "tcp dport 7999 reject with tcp reset")
    a, b = mesh.pair()
    flags = ["--advertise=127.0.0.77:7001"] if fault == "wrong advertised address" else []
    shy = mesh.start("shy", *flags, join=a, port=7999 if fault == "outbound only" else None)
    until(lambda: "--advertise" in shy.problems() and "--advertise" in shy.log)
    seen = set()
    for _ in range(40):
        seen |= {a.states()["shy"], b.states()["shy"]}
        time.sleep(0.05)
    assert seen <= {"alive", "suspect"} or seen == {"dead"}


@pytest.fixture
def two_hosts(new_namespace):
    here, there = new_namespace(), new_namespace()
    here.link(there, ["192.0.2.1/24", "fe80::1/64"], ["192.0.2.2/24", "fe80::2/64"])
    return here, there


def test_an_advertised_loopback_address_gives_way_to_the_real_one_and_is_reported(mesh, two_hosts):
    flags = ("--listen=:7470", "--advertise=127.0.1.1")
    a = mesh.start("a", *flags, host="192.0.2.1", port=7470, namespace=two_hosts[0])
    b = mesh.start("b", *flags, host="192.0.2.2", port=7470, namespace=two_hosts[1], join=a)
    wait_measured(a, b)
    for daemon in (a, b):
        assert daemon.status()["address"] == daemon.address
        assert "--advertise gives the loopback address 127.0.1.1" in daemon.problems()


def test_an_address_that_every_host_has_gives_no_rtt_of_a_host_to_itself(mesh, two_hosts):
    for namespace in two_hosts:
        namespace.run("ip addr add 198.51.100.1/32 dev lo")
    two_hosts[0].firewall("input", "iifname eth0 meta l4proto { icmp, udp } drop")
    a = mesh.start("a", "--listen=:7470", host="192.0.2.1", port=7470, namespace=two_hosts[0])
    b = mesh.start("b", "--listen=:7470", "--advertise=198.51.100.1", namespace=two_hosts[1], join=a)
    until(lambda: "--advertise" in b.problems() and a.metric("probes_total", method="icmp", result="ok"))
    assert not a.measured_ms("b")
    assert not b.measured_ms("a")


def test_link_local_members_and_targets_are_measured_and_no_zone_leaves_its_host(mesh, two_hosts):
    here, there = two_hosts
    there.run("ip link set eth0 down; ip link set eth0 name other; ip link set other up")
    there.run("ip -6 addr flush other; ip addr add fe80::2/64 dev other nodad")
    flags = ("--listen=:7470", "--advertise=fe80::1%eth0", "--target=gw=fe80::2%eth0")
    a = mesh.start("a", *flags, namespace=here)
    b = mesh.start("b", "--listen=[fe80::2%other]:7470", "--join=fe80::1%other", namespace=there)
    wait_measured(a, b)
    until(lambda: a.measured_ms("gw") and b.ask("distance", "a", "gw")["source"] == "measured")
    for daemon in (a, b):
        until(lambda daemon=daemon: daemon.metric("probes_total", method="udp", result="ok"))
        until(lambda daemon=daemon: daemon.metric("exchanges_total", result="ok") > 5)
        assert {peer["address"] for peer in daemon.ask("peers")} == {"[fe80::1]:7470", "[fe80::2]:7470", None}
