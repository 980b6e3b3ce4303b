"""The process that holds a testbed's namespaces, and cleans up if the testbed dies.

Usage: keeper DIRECTORY NAMESPACES, with a socket to the testbed as standard input. The namespaces have no
name and no mount, so the kernel frees them with their last process. All that the hosts run is in the keeper's
process group, which the keeper kills when the socket closes, even if that is because of SIGKILL.
"""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

CLONE_NEWNET = 0x40000000
IPV4_SETTINGS = Path("/proc/sys/net/ipv4")


def enter_new_namespace() -> int:
    """Move into a new network namespace, and return a descriptor that keeps it."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        sys.exit(f"unshare: {os.strerror(ctypes.get_errno())}")
    # As on most hosts, allow ping sockets. Where /proc/sys is read-only, the daemons use raw ones.
    with contextlib.suppress(OSError):
        (IPV4_SETTINGS / "ping_group_range").write_text(f"{os.getgid()} {os.getgid()}")
    return os.open("/proc/self/ns/net", os.O_RDONLY)


def serve(testbed: socket.socket, namespaces: int) -> None:
    """Report the namespaces' paths, then answer each byte with a TCP socket of the last, the router's."""
    paths = [f"/proc/{os.getpid()}/fd/{enter_new_namespace()}" for _ in range(namespaces)]
    if namespaces:
        try:
            (IPV4_SETTINGS / "ip_forward").write_text("1")
        except OSError as error:
            sys.exit(f"{error.filename}: {error.strerror}")
    testbed.sendall(json.dumps(paths).encode() + b"\n")
    while testbed.recv(1):
        with socket.socket() as inside:
            socket.send_fds(testbed, [b"."], [inside.fileno()])


def clean_up(directory: str) -> None:
    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setsid()  # outlive the group, to delete the files once nothing writes to them
    os.killpg(group, signal.SIGKILL)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # sent to an orphaned group that has a stopped member
    with contextlib.suppress(ConnectionError):
        serve(socket.socket(fileno=0), int(sys.argv[2]))
    clean_up(sys.argv[1])
