"""The installer and the unit under a booted systemd."""

import os
import re
import shutil

import pytest

from dmfpeer.daemon.transport.keys import generate_key
from tests.daemon.harness import until
from tests.deploy.machine import booted

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, ("systemd-nspawn", "debootstrap", "nsenter"))),
    reason="needs root, systemd-nspawn and debootstrap",
)

INSTALL = "/clone/deploy/install"
# Compiling numpy and aiohttp ahead is half of the time of an upgrade.
UPGRADE = f"PIP_COMPILE=0 {INSTALL}"
KEY = "/etc/dmfpeer/cluster.key"
CONFIG = "/etc/dmfpeer/dmfpeer.toml"
TRACES = "find /opt /etc /usr/local /var/lib -iname '*dmfpeer*' -prune -print"


def test_a_host_from_install_to_removal(tmp_path):
    """One test, since each step needs the host as the last one left it."""
    with booted(tmp_path) as machine:
        try:
            refuses_to_join_without_a_key(machine)
            installs_with_a_new_key(machine)
            is_confined(machine)
            pings_as_the_dynamic_user(machine)
            reloads_keys_and_tags(machine)
            refuses_to_reload_a_wrong_file(machine)
            restarts_a_hung_daemon_on_its_state(machine)
            overwrites_no_setting_or_key(machine)
            undoes_an_upgrade_that_does_not_start(machine)
            upgrades(machine)
            removes(machine)
        finally:
            print(machine.journal)


def refuses_to_join_without_a_key(machine):
    done = machine.attempt(f"{INSTALL} --join 127.0.0.2")
    assert (done.returncode, "--key-file" in done.stderr) == (2, True)
    assert machine.run(TRACES) == ""


def installs_with_a_new_key(machine):
    said = machine.run(f"umask 077; {INSTALL} --tag role=db --tag 'note=a \"b\" \\c' --metrics :9470 2>&1")
    # With no wait: the installer returns once the daemon has told systemd that it is ready.
    assert machine.ask("/v1/status")["tags"] == {"role": "db", "note": 'a "b" \\c'}
    assert "fra-1" in machine.run("dmfpeer status")
    assert "process_resident_memory_bytes" in machine.run("curl -sf 127.0.0.1:9470/metrics")
    assert "<title>" in machine.run("curl -sf 127.0.0.1:7471/")
    assert machine.show("UnitFileState") == "enabled"
    assert machine.run(f"stat -c '%U %a' {KEY}") == "root 600"
    assert "peers on" in machine.journal
    assert machine.run(f"cat {KEY}") not in said + machine.journal


def is_confined(machine):
    if machine.systemd_version >= 250:
        machine.run("systemd-analyze verify --recursive-errors=no --man=no dmfpeer.service")
    assert "dmfpeer.service:" not in machine.run("systemd-analyze verify --man=no dmfpeer.service 2>&1")
    verdict = machine.run("systemd-analyze security dmfpeer.service").splitlines()[-1]
    print(f"systemd {machine.systemd_version}: {verdict}")
    assert float(re.search(r"dmfpeer.service: ([\d.]+)", verdict)[1]) <= 2
    assert machine.run("stat -c %a /run/dmfpeer /run/dmfpeer/cluster.key").split() == ["700", "600"]
    status = machine.run(f"cat /proc/{machine.show('MainPID')}/status")
    assert 61184 <= int(re.search(r"Uid:\s+(\d+)", status)[1]) <= 65519  # systemd's range for dynamic users
    assert int(re.search(r"CapEff:\s+(\w+)", status)[1], 16) == 1 << 13  # CAP_NET_RAW


def pings_as_the_dynamic_user(machine):
    machine.run("echo 1 0 > /proc/sys/net/ipv4/ping_group_range")  # the kernel's default: no ping sockets
    machine.run("systemctl restart dmfpeer")
    machine.start_other_peer(machine.run(f"cat {KEY}"))
    pinged = r'dmfpeer_probes_total{method="icmp",result="ok"} [1-9]'
    until(lambda: re.search(pinged, machine.run("curl -sf 127.0.0.1:7471/metrics")))
    status = machine.ask("/v1/status")
    assert (status["probe_method"], status["icmp_sockets"]["ipv4"], status["problems"]) == ("icmp", "raw", [])


def reloads_keys_and_tags(machine):
    def fingerprints():
        return machine.ask("/v1/status")["key_fingerprints"]

    def other_is(state):
        return {peer["name"]: peer["state"] for peer in machine.ask("/v1/peers")["peers"]}["other"] == state

    pid, (old,), new_key = machine.show("MainPID"), fingerprints(), generate_key()
    machine.run(f"cat >> {KEY}; sed -i s/role=db/role=web/ {CONFIG}; systemctl reload dmfpeer", new_key)
    until(lambda: len(fingerprints()) == 2)
    assert machine.ask("/v1/status")["tags"]["role"] == "web"

    machine.run("systemctl stop dmfpeer-other")
    until(lambda: other_is("left"))
    # Replaced by a rename this time, as editors and configuration management do.
    machine.run(f"umask 077; cat > {KEY}.tmp; mv {KEY}.tmp {KEY}; systemctl reload dmfpeer", new_key)
    until(lambda: old not in fingerprints())
    machine.start_other_peer(new_key)
    until(lambda: other_is("alive"))
    assert machine.show("MainPID") == pid
    assert new_key not in machine.journal


def refuses_to_reload_a_wrong_file(machine):
    pid, keys = machine.show("MainPID"), machine.ask("/v1/status")["key_fingerprints"]
    for path, line, cause in (
        (KEY, "oops", "not a cluster key"),
        (CONFIG, "jion = []", "did you mean 'join'"),
    ):
        machine.run(f"cp {path} /root/good; printf '\\n{line}\\n' >> {path}")
        assert machine.attempt("systemctl reload dmfpeer").returncode != 0
        assert cause in machine.journal
        machine.run(f"cp /root/good {path}")
    assert (machine.show("MainPID"), machine.ask("/v1/status")["key_fingerprints"]) == (pid, keys)


def restarts_a_hung_daemon_on_its_state(machine):
    assert machine.show("WatchdogUSec") == "30s"
    drop_in = "/etc/systemd/system/dmfpeer.service.d"
    machine.run(f"mkdir {drop_in}; cat > {drop_in}/quick.conf", "[Service]\nWatchdogSec=3\nRestartSec=0\n")
    machine.run("systemctl daemon-reload; systemctl restart dmfpeer")
    until(lambda: machine.ask("/v1/status")["uptime_s"] > 4)
    assert machine.show("NRestarts") == "0"

    # With the other peer stopped, only the state file can tell of it.
    machine.run("systemctl kill --signal=STOP dmfpeer-other dmfpeer")
    until(lambda: machine.show("NRestarts") == "1" and machine.show("SubState") == "running")
    assert "Watchdog timeout" in machine.journal
    assert "other" in [peer["name"] for peer in machine.ask("/v1/peers")["peers"]]
    machine.run(f"systemctl stop dmfpeer-other; rm {drop_in}/quick.conf; systemctl daemon-reload")


def overwrites_no_setting_or_key(machine):
    before = machine.run(f"cat {KEY} {CONFIG}")
    for flags, cause in (("--name other", CONFIG), ("--key-file -", KEY)):
        done = machine.attempt(f"{INSTALL} {flags}", generate_key())
        assert (done.returncode, f"{cause} exists" in done.stderr) == (2, True)
    assert machine.run(f"cat {KEY} {CONFIG}") == before


def undoes_an_upgrade_that_does_not_start(machine):
    before = machine.run("ls /opt/dmfpeer; readlink /opt/dmfpeer/current")
    service = "/clone/dmfpeer/daemon/service.py"
    machine.run(
        f"cp {service} /root/good; cat > {service}",
        'print("\\n." * 30, flush=True)\nraise SystemExit("a bad release")',
    )
    done = machine.attempt(UPGRADE)
    assert (done.returncode, "a bad release" in done.stderr) == (1, True), done.stderr
    assert machine.run("ls /opt/dmfpeer; readlink /opt/dmfpeer/current") == before
    assert machine.ask("/v1/status")["name"] == "fra-1"
    machine.run(f"cp /root/good {service}")


def upgrades(machine):
    before = machine.run(f"cat {KEY} {CONFIG}")
    machine.run("""sed -i 's/^__version__.*/__version__ = "99.0"/' /clone/dmfpeer/__init__.py""")
    machine.run(f"{UPGRADE} --metrics :9470 --key-file - < {KEY}")
    assert machine.ask("/v1/status")["version"] == "99.0"
    assert machine.run(f"cat {KEY} {CONFIG}") == before
    assert len(machine.run("ls -d /opt/dmfpeer/release-*").split()) == 1


def removes(machine):
    machine.run(f"{INSTALL} --remove")
    assert machine.ask("/v1/status") == {}
    machine.run(f"test -s {KEY}; test -s /var/lib/dmfpeer/fra-1.state; test ! -e /opt/dmfpeer")
    machine.run(f"{INSTALL} --remove --purge")
    assert machine.run(TRACES) == ""
