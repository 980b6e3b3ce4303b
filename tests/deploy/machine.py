"""A booted Debian with systemd, in a container that has no network but its own loopback."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

from tests.daemon.harness import until

REPOSITORY = Path(__file__).parents[2]
ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": "/wheels",
}


class Machine:
    def __init__(self, leader):
        self._leader = leader

    def attempt(self, script, stdin=""):
        command = ["nsenter", f"--target={self._leader}", "--all", "sh", "-ec", script]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=ENVIRONMENT, timeout=300
        )

    def run(self, script, stdin=""):
        done = self.attempt(script, stdin)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def ask(self, path):
        """The service's answer, or an empty one while it is down."""
        return json.loads(self.attempt(f"curl -sf '127.0.0.1:7471{path}'").stdout or "{}")

    def show(self, name):
        return self.run(f"systemctl show dmfpeer --value --property={name}")

    def start_other_peer(self, key):
        self.run("umask 077; cat > /root/other.key", key)
        self.run(
            "systemd-run --collect --unit=dmfpeer-other dmfpeer run --name=other --key-file=/root/other.key "
            "--listen=127.0.0.2:7480 --api=127.0.0.2:7481 --join=127.0.0.1 --state-dir=/root --interval=0.2"
        )

    @property
    def systemd_version(self):
        return int(self.run("systemctl --version").split()[1])

    @property
    def journal(self):
        return self.run("journalctl --sync; journalctl --output=cat --unit='dmfpeer*'")


@contextlib.contextmanager
def booted(folder):
    """The machine has a copy of the sources in /clone."""
    cached = subprocess.check_output([REPOSITORY / "scripts/debian-root"], text=True).strip()
    root = folder / "root"
    subprocess.run(["cp", "--archive", cached, root], check=True)
    for name in ("dmfpeer", "deploy"):
        shutil.copytree(REPOSITORY / name, root / "clone" / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, root / "clone")

    (root / "etc/hostname").write_text("fra-1\n")

    options = ["--boot", "--private-network", "--register=no", "--keep-unit", "--link-journal=no"]
    with (folder / "console").open("w") as console:
        nspawn = subprocess.Popen(
            ["systemd-nspawn", *options, f"--directory={root}", "--console=read-only"],
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
        )

    def find_systemd():
        assert nspawn.poll() is None, (folder / "console").read_text()
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for pid in Path(f"/proc/{nspawn.pid}/task/{nspawn.pid}/children").read_text().split():
                if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                    return pid

    try:
        machine = Machine(until(find_systemd))
        until(lambda: machine.attempt("systemctl is-active multi-user.target").returncode == 0)
        yield machine
    finally:
        nspawn.terminate()  # which powers the container off
        nspawn.wait(120)
        shutil.rmtree(root)
