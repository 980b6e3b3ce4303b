"""A virtual CPU that is older than x86-64-v2, on which the newest numpy dies as it is imported."""

import os
import shutil

import pytest

from dmfpeer.daemon import cpu
from dmfpeer.daemon.transport.keys import generate_key
from tests.daemon.harness import command, until
from tests.deploy.machine import booted

# pip does not look at the CPU, and takes minutes when it is emulated.
EMULATED_PYTHON = """#!/bin/bash
case "$*" in
*"-m pip "* | *"-m venv "* | *ensurepip* | */pip/*) exec -a "$0" /usr/bin/python3.11-native "$@" ;;
*) exec /clone/qemu -cpu kvm64 -0 "$0" /usr/bin/python3.11-native "$@" ;;
esac
"""


@pytest.mark.parametrize(
    ("line", "old"),
    [
        ("flags\t\t: fpu sse sse2 pni cx16 hypervisor lahf_lm", True),
        ("flags\t\t: fpu sse sse2 pni ssse3 cx16 sse4_1 sse4_2 popcnt hypervisor lahf_lm", False),
        ("Features\t: fp asimd", False),
    ],
)
def test_only_an_x86_without_version_2_counts_as_old(tmp_path, line, old):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\n{line}\n")
    assert cpu.is_old(tmp_path / "cpuinfo") == old


@pytest.mark.parametrize(
    "death",
    [
        "import os, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nos.kill(os.getpid(), 4)",
        "raise RuntimeError('NumPy was built with baseline optimizations: (X86_V2)')",
    ],
    ids=["illegal instruction", "refusal"],
)
def test_the_check_names_the_cure_for_a_numpy_that_cannot_run(tmp_path, death):
    (tmp_path / "numpy.py").write_text(death)
    (tmp_path / "key").write_text(generate_key())
    path = os.pathsep.join([str(tmp_path), os.getcwd()])
    done = command("run", "--check", "--key-file", tmp_path / "key", PYTHONPATH=path)
    assert (done.returncode, done.stderr.count("\n"), "numpy<2.4" in done.stderr) == (1, 1, True), done.stderr


@pytest.mark.skipif("QEMU" not in os.environ, reason="slow: run scripts/check-platforms kvm64")
def test_the_installer_gets_a_daemon_that_runs_on_kvm64(tmp_path):
    with booted(tmp_path) as machine:
        shutil.copy(os.environ["QEMU"], tmp_path / "root/clone/qemu")
        python = "/usr/bin/python3.11"
        machine.run(f"mv {python} {python}-native; cat > {python}; chmod 755 {python}", EMULATED_PYTHON)
        # The emulator writes the code that it runs, and sets limits on itself.
        drop_in = "/etc/systemd/system/dmfpeer.service.d"
        relaxed = "[Service]\nMemoryDenyWriteExecute=no\nSystemCallFilter=\n"
        machine.run(f"mkdir {drop_in}; cat > {drop_in}/qemu.conf", relaxed)

        assert "numpy does not run on this CPU" in machine.run("/clone/deploy/install")
        assert "kvm64" in machine.run(f"tr '\\0' ' ' < /proc/{machine.show('MainPID')}/cmdline")
        machine.start_other_peer(machine.run("cat /etc/dmfpeer/cluster.key"))
        until(lambda: machine.ask("/v1/distance?to=other").get("source") == "measured", 120)
        assert machine.show("NRestarts") == "0"

        machine.run("/opt/dmfpeer/current/bin/python -m pip install --no-compile --upgrade numpy")
        done = machine.attempt("dmfpeer run --check --key-file /etc/dmfpeer/cluster.key")
        assert (done.returncode, "numpy<2.4" in done.stderr) == (1, True), done.stderr
