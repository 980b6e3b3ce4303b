"""The files in deploy/dns/, each run by its real program, on an emulated network that has no way out."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess

import pytest
import recipes
from recipes import DNS_PORT, PROXY_PORTS, RECIPES, find_program

from dmfpeer.testbed.cluster import Cluster
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.local import Namespaces
from tests.core.fleet import matrix_of
from tests.daemon.harness import INTERVAL_S, until
from tests.testbed.support import needs_namespaces

CLIENT, NEAR, FAR = range(3)
WEB_PORT = 8000
NAME = "web.service.dmfpeer.internal"
RESOLVERS = {"unbound": 5301, "dnsmasq": 5302, "coredns": 5303, "systemd-resolved": 53}

pytestmark = needs_namespaces


def needs(*programs):
    for program in programs:
        if not find_program(program):
            pytest.skip(f"needs the {program} program: see .ci/run")


def dig(network, *arguments):
    command = network.command(CLIENT, ["dig", "-r", *arguments])
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def nearest(network, name=NAME):
    return dig(network, "@127.0.0.1", f"-p{DNS_PORT}", "+short", name).split()


def serve(network, host):
    block = f"server {{ listen {WEB_PORT}; return 200 {host}; }}"
    return network.spawn(host, recipes.nginx(network.directory / f"replica-{host}", block))


def unbound(folder):
    (folder / "unbound.conf").write_text(
        f'include: "{RECIPES}/unbound.conf"\nserver:\nport: {RESOLVERS["unbound"]} do-ip6: no\n'
        'username: "" chroot: "" pidfile: "" use-syslog: no\n'
        'local-zone: "." refuse local-zone: "dmfpeer.internal" transparent\n'
        "use-caps-for-id: yes private-address: 198.18.0.0/16\n"
    )
    return [find_program("unbound"), "-d", "-c", folder / "unbound.conf"]


def systemd_resolved():
    """It gets an /etc and a /run of its own, in a mount namespace that nothing else shares."""
    script = """
        mount -t tmpfs none /etc; mount -t tmpfs none /run
        mkdir -p /etc/systemd/resolved.conf.d /run/systemd
        cp "$1" /etc/systemd/resolved.conf.d/dmfpeer.conf
        printf '[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\n' >/etc/systemd/resolved.conf
        echo systemd-resolve:x:0:0::/: >/etc/passwd
        exec "$0"
    """
    private = ["unshare", "--mount", "--propagation=private"]
    return [*private, "sh", "-ec", script, find_program("systemd-resolved"), RECIPES / "resolved.conf"]


@pytest.fixture(scope="module")
def fleet():
    needs("dig", "nginx")
    with Namespaces(Links(matrix_of([[0, 2, 30], [2, 0, 30], [30, 30, 0]]))) as network:
        cluster = Cluster(network, [f"--interval={INTERVAL_S}"])
        cluster.start(CLIENT, [f"--dns=:{DNS_PORT}"])
        servers = {host: serve(network, host) for host in (NEAR, FAR)}
        for host in servers:
            cluster.start(host, [f"--service=web={WEB_PORT}/"])
        both = [network.address(NEAR), network.address(FAR)]
        # Until they have RTTs the two count as equally near, and may come in this order by chance.
        until(lambda: nearest(network, f"top2.{NAME}") == both and nearest(network) == both[:1])
        yield network, servers, cluster.processes[CLIENT]
        print(network.log_path(CLIENT).read_text())


@pytest.fixture
def run(fleet):
    """Starts a program on the client's host, for the length of the test."""
    with contextlib.ExitStack() as stack:

        def start(command):
            process = fleet[0].spawn(CLIENT, list(map(str, command)))
            stack.callback(process.wait)
            stack.callback(process.kill)

        yield start


@pytest.mark.parametrize("transport", ["+notcp", "+tcp"])
def test_dig_is_answered_from_whichever_address_it_asks(fleet, transport):
    network = fleet[0]
    for at in ("127.0.0.9", network.address(CLIENT), *["::1"] * socket.has_dualstack_ipv6()):
        said = dig(
            network, f"@{at}", f"-p{DNS_PORT}", transport, "+cookie", "+noall", "+answer", NAME.title()
        )
        assert said.split() == [f"{NAME.title()}.", "5", "IN", "A", network.address(NEAR)]


@pytest.mark.parametrize("program", RESOLVERS)
def test_a_resolver_forwards_the_domain(fleet, run, tmp_path, program):
    needs(program)
    network, port, at = fleet[0], RESOLVERS[program], "@127.0.0.1"
    if program == "unbound":
        run(unbound(tmp_path))
    elif program == "dnsmasq":
        flags = ["--no-daemon", "--no-resolv", "--no-hosts", f"--port={port}"]
        run([find_program(program), *flags, f"--conf-file={RECIPES}/dnsmasq.conf"])
    elif program == "coredns":
        run([find_program(program), f"-dns.port={port}", f"-conf={RECIPES}/Corefile"])
    elif os.geteuid():
        pytest.skip("needs root, for systemd-resolved")
    else:
        run(systemd_resolved())
        at = "@127.0.0.53"

    def ask(*arguments):
        return dig(network, at, f"-p{port}", *arguments)

    until(lambda: ask("+short", NAME) == network.address(NEAR))
    instances = sorted(ask("+short", "SRV", "_web._tcp.service.dmfpeer.internal").splitlines())
    assert instances == [
        f"0 100 {WEB_PORT} {NEAR}.host.dmfpeer.internal.",
        f"1 0 {WEB_PORT} {FAR}.host.dmfpeer.internal.",
    ]
    assert "status: NXDOMAIN" in ask("db.service.dmfpeer.internal")
    assert "status: NOERROR" in ask("AAAA", NAME)


def test_the_proxies_follow_dns_and_need_none_to_fail_over(fleet, run, tmp_path):
    """One test for both, so that they wait out the TTL together."""
    needs("haproxy")
    network, servers, daemon = fleet

    def get(port):
        with contextlib.closing(http.client.HTTPConnection("web")) as connection:
            connection.sock = network.connect(CLIENT, port)
            connection.request("GET", "/")
            response = connection.getresponse()
            return int(response.read()) if response.status == 200 else None

    def all_go_to(host):
        return all(get(port) == host for port in [*PROXY_PORTS.values()] * 4)

    def kill_near():
        servers[NEAR].kill()
        servers[NEAR].wait()

    kill_near()
    until(lambda: nearest(network) == [network.address(FAR)])
    run(recipes.haproxy())
    run(recipes.nginx(tmp_path))
    until(lambda: all_go_to(FAR))
    servers[NEAR] = serve(network, NEAR)
    until(lambda: all_go_to(NEAR))

    daemon.send_signal(signal.SIGSTOP)
    try:
        kill_near()
        until(lambda: all_go_to(FAR))
    finally:
        daemon.send_signal(signal.SIGCONT)
        servers[NEAR] = serve(network, NEAR)
    until(lambda: nearest(network) == [network.address(NEAR)])
