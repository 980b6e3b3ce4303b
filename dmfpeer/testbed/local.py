"""Networks of processes on this machine: in network namespaces, or failing that on loopback addresses.

with Namespaces(Links(synthetic_world(8))) as network:
    subprocess.run(network.command(0, ["ping", "-c1", network.address(1)]))
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed import wiring
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.network import Network
from dmfpeer.testbed.router import make_router, python_command


class NoNamespacesError(DmfpeerError):
    """This machine or this user cannot have network namespaces."""


class LocalNetwork(Network):
    """Processes in the group of a `keeper`, which kills them if this process dies."""

    _keeper: subprocess.Popen[str]
    _processes: list[subprocess.Popen[Any]]

    def command(self, host: int, arguments: Sequence[str]) -> list[str]:
        return list(arguments)

    def spawn(self, host: int, arguments: Sequence[str], **options: Any) -> subprocess.Popen[Any]:
        """`options` are Popen's; output goes to `log_path(host)` by default. The pid is the command's own."""
        with self.log_path(host).open("ab") as log:
            defaults: dict[str, Any] = {
                "stdin": subprocess.DEVNULL,
                "stdout": log,
                "stderr": log,
                # This shell's settings are meant for a real daemon, not for these.
                "env": {name: value for name, value in os.environ.items() if not _is_daemon_setting(name)},
            }
            process = subprocess.Popen(
                self.command(host, arguments), process_group=self._keeper.pid, **defaults | options
            )
        self._processes = [*(old for old in self._processes if old.poll() is None), process]
        return process

    def log_path(self, host: int) -> Path:
        return self.directory / f"{self.names[host]}.log"

    def log_location(self, host: int) -> str:
        return str(self.log_path(host))

    def last_words(self, host: int) -> str:
        return self.log_path(host).read_text(errors="replace").strip().rpartition("\n")[2]

    def _start_keeper(self, prefix: Sequence[str], namespaces: int) -> list[str]:
        """Returns the paths of that many new network namespaces."""
        self.directory = Path(tempfile.mkdtemp(prefix="dmfpeer-testbed-"))
        self._processes = []
        self._keeper_lock = threading.Lock()
        self._keeper_socket, theirs = socket.socketpair()
        with theirs:
            self._keeper = subprocess.Popen(
                [*prefix, *python_command("dmfpeer.testbed.keeper"), str(self.directory), str(namespaces)],
                stdin=theirs.fileno(),
                stderr=subprocess.PIPE,
                text=True,
                process_group=0,
            )
        self._cleanup.callback(self._end_processes)
        with self._keeper_socket.makefile() as replies:
            reply = replies.readline()
        if not reply:
            assert self._keeper.stderr
            raise DmfpeerError(" ".join(self._keeper.stderr.read().split()))
        paths: list[str] = json.loads(reply)
        return paths

    def _end_processes(self) -> None:
        os.killpg(self._keeper.pid, signal.SIGKILL)
        self._keeper.communicate()
        for process in self._processes:
            process.kill()  # in case it left the group
            process.wait()
        self._keeper_socket.close()
        shutil.rmtree(self.directory, ignore_errors=True)


def _is_daemon_setting(variable: str) -> bool:
    return variable.startswith("DMFPEER_") or variable in ("NOTIFY_SOCKET", "STATE_DIRECTORY")


class Namespaces(LocalNetwork):
    """One network namespace a host, inside a user namespace unless this is root."""

    def __init__(self, links: Links, shaping: str = "auto") -> None:
        super().__init__(links)
        try:
            self._build(shaping)
        except BaseException:
            self.close()
            raise

    def command(self, host: int, arguments: Sequence[str]) -> list[str]:
        return [*self._enter[host], *arguments]

    def _build(self, shaping: str) -> None:
        is_root = os.geteuid() == 0
        try:
            wiring.find_program("ip")
            nsenter = [wiring.find_program("nsenter")]
            prefix = [] if is_root else [wiring.find_program("unshare"), "--user", "--map-root-user"]
            paths = self._start_keeper(prefix, len(self.names) + 1)
        except DmfpeerError as error:
            fix = "" if is_root else "; run as root, or allow unprivileged user namespaces"
            raise NoNamespacesError(f"network namespaces are not available ({error}){fix}") from None
        if not is_root:
            nsenter += [f"--user=/proc/{self._keeper.pid}/ns/user", "--preserve-credentials"]
        *self._enter, enter_router = ([*nsenter, f"--net={path}", "--"] for path in paths)
        self.router = make_router(enter_router, self.links, shaping)
        self._cleanup.callback(self.router.close)
        self.description = f"network namespaces, with {self.router.description}"
        for host, enter in enumerate(self._enter):
            self.router.plug(host, paths[host])
            wiring.run_batch(enter, "ip", wiring.host_commands(host))

    def _router_socket(self) -> socket.socket:
        with self._keeper_lock:
            self._keeper_socket.sendall(b".")
            _, descriptors, _, _ = socket.recv_fds(self._keeper_socket, 1, 1)
        if not descriptors:
            raise ConnectionError("the testbed has stopped")
        return socket.socket(fileno=descriptors[0])


class Loopback(LocalNetwork):
    """One loopback address a host. Nothing is delayed, so the matrix gives only the names."""

    description = "loopback addresses, with NO emulated delay"

    def __init__(self, links: Links) -> None:
        super().__init__(links)
        # The usual ports may belong to a real daemon.
        with contextlib.ExitStack() as held:
            self.peer_port, self.api_port, self.metrics_port = (
                held.enter_context(socket.create_server((self.address(0), 0))).getsockname()[1]
                for _ in range(3)
            )
        self._start_keeper([], 0)

    def address(self, host: int) -> str:
        return f"127.74.0.{host + 1}"

    def listen_address(self, host: int) -> str:
        return self.address(host)


def open_network(links: Links, kind: str = "auto") -> LocalNetwork:
    """`kind` is `netem`, `userspace`, `loopback`, or `auto` for the first of these that works."""
    if kind == "loopback":
        return Loopback(links)
    try:
        return Namespaces(links, kind)
    except NoNamespacesError as error:
        if kind != "auto":
            raise
        network = Loopback(links)
        network.description += f", because {error}"
        return network
