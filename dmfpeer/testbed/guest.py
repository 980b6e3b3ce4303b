"""The first process of a peer's container under Compose.

As root with NET_ADMIN, it gets a link from the router and brings it up. It then gives up every privilege for
good, and starts and signals the daemon on the router's behalf. The container has no other network, so its
traffic is shaped or there is none.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed import wiring

SHARED_DIRECTORY = Path("/dev/shm")  # shared through Compose's `ipc`: unlike a volume, it leaves nothing
SOCKET_PATH = SHARED_DIRECTORY / "testbed.sock"
DAEMON_USER = 65534  # nobody
MAX_MESSAGE_BYTES = 65_536
RETRY_S = 0.2


def send(connection: socket.socket, **message: object) -> None:
    connection.send(json.dumps(message).encode())


def receive(connection: socket.socket) -> dict[str, Any]:
    """The next message; an empty one if the other end has gone."""
    message: dict[str, Any] = json.loads(connection.recv(MAX_MESSAGE_BYTES) or "{}")
    return message


def attach() -> socket.socket:
    router = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    while router.connect_ex(str(SOCKET_PATH)):
        time.sleep(RETRY_S)
    socket.send_fds(router, [socket.gethostname().encode()], [os.open("/proc/self/ns/net", os.O_RDONLY)])
    place = receive(router)
    if "host" not in place:
        raise DmfpeerError(place.get("error", "the testbed service stopped: see its log"))
    wiring.run_batch([], "ip", wiring.host_commands(place["host"]))
    print(f"This is {place['name']}, on {place['network']}.", flush=True)
    return router


def drop_privileges(router: socket.socket) -> None:
    """Become this program again as an ordinary user, with the connection as standard input."""
    os.dup2(router.fileno(), 0)
    user = [f"--reuid={DAEMON_USER}", f"--regid={DAEMON_USER}", "--clear-groups"]
    no_way_back = ["--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"]
    os.execvp("setpriv", ["setpriv", *user, *no_way_back, *sys.orig_argv])


def supervise(router: socket.socket) -> None:
    def report_exit(process: subprocess.Popen[bytes]) -> None:
        with contextlib.suppress(OSError):
            send(router, exit=process.wait())

    daemon = None
    try:
        while order := receive(router):
            if "run" in order:
                daemon = subprocess.Popen(order["run"], stdin=subprocess.DEVNULL)
                threading.Thread(target=report_exit, args=[daemon]).start()
            elif daemon:
                daemon.send_signal(order["signal"])
        raise DmfpeerError("the testbed service stopped, and the network with it: run 'docker compose up'")
    finally:
        if daemon:
            daemon.terminate()
            daemon.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        if os.getuid() == 0:
            drop_privileges(attach())
        supervise(socket.socket(fileno=0))
    except DmfpeerError as error:
        sys.exit(f"dmfpeer: {error}")
