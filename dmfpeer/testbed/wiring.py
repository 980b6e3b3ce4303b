"""The shape of the emulated network: a star of routed links around one router, where all shaping is done.

Each host has one veth, `wan0`, whose other end is in the router's namespace. Every end has the same MAC
address and a permanent neighbor entry, so no ARP lookup delays a first packet and the neighbor table that all
namespaces share does not fill. Traffic between the router itself and a host is never shaped: that is how the
testbed reaches a peer's API during a fault.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence

from dmfpeer.errors import DmfpeerError

SUBNET = "198.18.0.0/16"  # reserved for benchmarks by RFC 2544
HOST_SUBNET = "198.18.0.0/24"
ROUTER_ADDRESS = "198.18.1.1"
MAC_ADDRESS = "02:00:c6:12:00:01"
HOST_LINK = "wan0"
PACKAGES = {"ip": "iproute2", "tc": "iproute2", "nsenter": "util-linux", "unshare": "util-linux"}


def host_address(host: int) -> str:
    return f"198.18.0.{host + 1}"


def router_link(host: int) -> str:
    return f"host{host}"


def router_commands() -> list[str]:
    # Under Compose the router has a default route, and a packet for an absent host must not take it.
    return ["link set lo up", f"address add {ROUTER_ADDRESS}/32 dev lo", f"route add blackhole {SUBNET}"]


def plug_commands(host: int, namespace_path: str) -> list[str]:
    """For `ip` in the router. With one segment a frame, loss hits single packets, as on a wire."""
    link, address, end = router_link(host), host_address(host), f"address {MAC_ADDRESS} gso_max_segs 1"
    return [
        f"link add {link} {end} type veth peer name {HOST_LINK} {end} netns {namespace_path}",
        f"link set {link} addrgenmode none",
        f"link set {link} up",
        f"neighbor add {address} lladdr {MAC_ADDRESS} dev {link} nud permanent",
        f"route add {address}/32 dev {link} src {ROUTER_ADDRESS}",
    ]


def host_commands(host: int) -> list[str]:
    """For `ip` in the host, once it is plugged in."""
    return [
        "link set lo up",
        f"link set {HOST_LINK} addrgenmode none",
        f"address add {host_address(host)}/32 dev {HOST_LINK}",
        f"link set {HOST_LINK} up",
        f"neighbor add {ROUTER_ADDRESS} lladdr {MAC_ADDRESS} dev {HOST_LINK} nud permanent",
        f"route add {SUBNET} via {ROUTER_ADDRESS} dev {HOST_LINK} onlink",
    ]


def find_program(name: str) -> str:
    # An ordinary user's PATH often lacks sbin.
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    if path is None:
        raise DmfpeerError(f"'{name}' is not installed: install the package {PACKAGES[name]}")
    return path


def run_batch(enter: Sequence[str], program: str, commands: Iterable[str]) -> None:
    """Give `commands` to `ip` or `tc`, in the namespace that the command prefix `enter` leads to."""
    script = "".join(f"{command}\n" for command in commands)
    done = subprocess.run(
        [*enter, find_program(program), "-batch", "-"], input=script, text=True, capture_output=True
    )
    if done.returncode:
        raise DmfpeerError(f"{program} failed: {' '.join(done.stderr.split())}")
