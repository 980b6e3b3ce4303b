"""The unprivileged first process of a peer's container: it starts and signals the daemon for the router.

Standard input is the connection to the router. There is one of these for each peer, so it runs as a script,
without site-packages, and imports little.
"""

import json
import os
import signal
import socket
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_MESSAGE_BYTES = 65_536


def send(connection: socket.socket, **message: object) -> None:
    connection.send(json.dumps(message).encode())


def receive(connection: socket.socket) -> "dict[str, Any]":
    """The next message; an empty one if the other end has gone."""
    return dict(json.loads(connection.recv(MAX_MESSAGE_BYTES) or "{}"))


def supervise(router: socket.socket) -> None:
    running: set[int] = set()

    def report_exit(pid: int) -> None:
        _, status = os.waitpid(pid, 0)
        running.remove(pid)
        try:
            send(router, exit=os.waitstatus_to_exitcode(status))
        except OSError:
            return  # the router has gone, which the main thread notices too

    def signal_daemon(number: int) -> None:
        for pid in list(running):
            os.kill(pid, number)

    try:
        while order := receive(router):
            if "run" in order:
                no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
                pid = os.posix_spawnp(order["run"][0], order["run"], os.environ, file_actions=[no_input])
                running.add(pid)
                threading.Thread(target=report_exit, args=[pid]).start()
            else:
                signal_daemon(order["signal"])
        sys.exit("dmfpeer: the testbed service stopped, and the network with it: run 'docker compose up'")
    finally:
        signal_daemon(signal.SIGTERM)  # Python waits for the thread, and so for the daemon to leave


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    supervise(socket.socket(fileno=0))
