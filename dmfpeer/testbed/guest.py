"""How a peer's container starts under Compose.

As root with NET_ADMIN, it gets a link from the router and brings it up. It then gives up every privilege for
good and becomes `supervisor`. The container has no other network, so its traffic is shaped or there is none.
"""

import os
import signal
import socket
import sys
import time
from pathlib import Path

from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed import supervisor, wiring

SHARED_DIRECTORY = Path("/dev/shm")  # shared through Compose's `ipc`: unlike a volume, it leaves nothing
SOCKET_PATH = SHARED_DIRECTORY / "testbed.sock"
DAEMON_USER = 65534  # nobody
RETRY_S = 0.2


def attach() -> socket.socket:
    router = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    while router.connect_ex(str(SOCKET_PATH)):
        time.sleep(RETRY_S)
    socket.send_fds(router, [socket.gethostname().encode()], [os.open("/proc/self/ns/net", os.O_RDONLY)])
    place = supervisor.receive(router)
    if "host" not in place:
        raise DmfpeerError(place.get("error", "the testbed service stopped: see its log"))
    wiring.run_batch([], "ip", wiring.host_commands(place["host"]))
    print(f"This is {place['name']}, on {place['network']}.", flush=True)
    return router


def become_supervisor(router: socket.socket) -> None:
    os.dup2(router.fileno(), 0)
    user = [f"--reuid={DAEMON_USER}", f"--regid={DAEMON_USER}", "--clear-groups"]
    no_way_back = ["--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"]
    os.execvp("setpriv", ["setpriv", *user, *no_way_back, sys.executable, "-IS", supervisor.__file__])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # a first process has no default action
    try:
        become_supervisor(attach())
    except DmfpeerError as error:
        sys.exit(f"dmfpeer: {error}")
