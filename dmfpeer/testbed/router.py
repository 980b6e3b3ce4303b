"""The router's two ways to delay and drop packets for each pair: netem, and a user-space relay."""

import json
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence

from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed import wiring
from dmfpeer.testbed.links import Links

RATE = "rate 10gbit"  # no limit in effect; on netem it also stops jitter from reordering packets
NETEM_LIMIT_PACKETS = 10_000  # the limit counts packets that are only being delayed


def python_command(module: str) -> list[str]:
    """Run a module of this very installation, whatever the working directory holds."""
    return [sys.executable, "-P", "-m", module]


class Router(ABC):
    """Shapes traffic as `links` says, in the namespace that the command prefix `enter` leads to."""

    shaping: str
    description: str

    def __init__(self, enter: Sequence[str], links: Links) -> None:
        self._enter = enter
        self._links = links
        self._lock = threading.RLock()
        wiring.run_batch(enter, "ip", wiring.router_commands())

    def plug(self, host: int, namespace_path: str) -> None:
        """Run a link to a host's namespace. The host then brings up its own end."""
        wiring.run_batch(self._enter, "ip", wiring.plug_commands(host, namespace_path))

    def unplug(self, host: int) -> None:
        wiring.run_batch(self._enter, "ip", [f"link delete {wiring.router_link(host)}"])

    @abstractmethod
    def apply(self) -> None:
        """Put a change of the links into effect."""

    @abstractmethod
    def close(self) -> None: ...


class NetemRouter(Router):
    """On the link to each host: HTB, with one filter, one class and one netem queue for each sender."""

    shaping = "netem"
    description = "tc-netem"

    def __init__(self, enter: Sequence[str], links: Links) -> None:
        super().__init__(enter, links)
        self._applied: dict[int, set[str]] = {}

    @staticmethod
    def check(enter: Sequence[str]) -> None:
        """Raise unless the kernel has all three parts."""
        trial = [*_tree("lo", 1), "qdisc add dev lo parent 1:1 netem"]
        try:
            wiring.run_batch(enter, "tc", trial)
        finally:
            wiring.run_batch(enter, "tc", ["qdisc replace dev lo root pfifo", "qdisc delete dev lo root"])

    def plug(self, host: int, namespace_path: str) -> None:
        with self._lock:
            super().plug(host, namespace_path)
            wiring.run_batch(self._enter, "tc", _tree(wiring.router_link(host), len(self._links.names)))
            self._applied[host] = set()
            self._shape(host)

    def unplug(self, host: int) -> None:
        with self._lock:
            self._applied.pop(host, None)
            super().unplug(host)

    def apply(self) -> None:
        with self._lock:
            for host in self._applied:
                self._shape(host)

    def close(self) -> None:
        """The queues go with the namespace."""

    def _shape(self, host: int) -> None:
        links = self._links
        wanted = {
            f"qdisc replace dev {wiring.router_link(host)} parent 1:{sender + 1:x} handle {sender + 2:x}: "
            f"netem limit {NETEM_LIMIT_PACKETS} delay {delay_us:.0f}us {delay_us * links.jitter:.0f}us "
            f"loss {links.loss[sender, host]:%} {RATE}"
            for sender, delay_us in enumerate(links.rtt_ms[:, host] * 1000 / 2)
        }
        if changed := wanted - self._applied[host]:
            wiring.run_batch(self._enter, "tc", changed)
        self._applied[host] = wanted


def _tree(link: str, senders: int) -> list[str]:
    """What matches no filter, which is the router's own traffic, passes HTB undelayed."""
    commands = [f"qdisc add dev {link} root handle 1: htb"]
    for sender in range(senders):
        leaf = f"1:{sender + 1:x}"
        commands += [
            f"class add dev {link} parent 1: classid {leaf} htb {RATE} burst 1m cburst 1m quantum 1514",
            f"filter add dev {link} parent 1: protocol ip prio 1 "
            f"u32 match ip src {wiring.host_address(sender)}/32 flowid {leaf}",
        ]
    return commands


class RelayRouter(Router):
    """The kernel forwards nothing between hosts; `relay` does."""

    shaping = "userspace"
    description = "a user-space delay"

    def __init__(self, enter: Sequence[str], links: Links) -> None:
        super().__init__(enter, links)
        wiring.run_batch(enter, "ip", [f"rule add from {wiring.HOST_SUBNET} blackhole"])
        # In a group of its own, so that Ctrl-C reaches only the testbed. It ends when its input closes.
        self._relay = subprocess.Popen(
            [*enter, *python_command("dmfpeer.testbed.relay")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,
        )
        self.apply()

    def apply(self) -> None:
        assert self._relay.stdin
        assert self._relay.stdout
        links = self._links
        with self._lock:
            table = {"rtt_ms": links.rtt_ms.tolist(), "loss": links.loss.tolist(), "jitter": links.jitter}
            if self._relay.poll() is None:
                self._relay.stdin.write(json.dumps(table).encode() + b"\n")
            if not self._relay.stdout.readline():
                raise DmfpeerError("the user-space delay has stopped: start the testbed again")

    def close(self) -> None:
        self._relay.communicate()


def make_router(enter: Sequence[str], links: Links, shaping: str = "auto") -> Router:
    """`shaping` is `netem`, `userspace`, or `auto` for netem where the kernel has it."""
    if shaping == "userspace":
        return RelayRouter(enter, links)
    try:
        NetemRouter.check(enter)
    except DmfpeerError as error:
        if shaping == "netem":
            raise DmfpeerError(f"netem is not available ({error}): use --network userspace") from None
        router = RelayRouter(enter, links)
        router.description += ", because this kernel has no tc-netem"
        return router
    return NetemRouter(enter, links)
