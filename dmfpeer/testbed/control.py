"""The socket through which `dmfpeer testbed report` and its siblings reach a running testbed.

It is an abstract Unix socket, so a crash leaves no file. Those have no permissions: both ends check the user.
"""

import json
import os
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any

from dmfpeer.errors import DmfpeerError, InputError
from dmfpeer.testbed.forward import Server

CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


def listen(name: str) -> socket.socket:
    address = _address(name)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(address)
    except OSError:
        listener.close()
        raise DmfpeerError(
            f"the testbed {name!r} is already running: run 'dmfpeer testbed stop', or pass another --name"
        ) from None
    listener.listen()
    return listener


def serve(listener: socket.socket, perform: Callable[..., Any]) -> Server:
    """Answer each request with `perform(**request)`."""

    def handle(connection: socket.socket) -> None:
        if not _is_same_user(connection):
            return
        try:
            reply = {"result": perform(**_receive(connection))}
        except DmfpeerError as error:
            reply = {"error": str(error), "input": isinstance(error, InputError)}
        connection.sendall(json.dumps(reply).encode() + b"\n")

    return Server(listener, handle)


def request(name: str, action: str, **arguments: Any) -> Any:
    """The result of the named testbed's action. `stop` has none: it returns once the testbed has ended."""
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(_address(name)) or not _is_same_user(connection):
            raise DmfpeerError(
                f"no testbed {name!r} is running: start one with 'dmfpeer testbed start --keep', "
                "or for Compose put 'docker compose exec testbed' before this command"
            )
        try:
            connection.sendall(json.dumps({"action": action, **arguments}).encode() + b"\n")
            reply = _receive(connection)
        except ConnectionError:
            reply = {}
    if "error" in reply:
        raise (InputError if reply["input"] else DmfpeerError)(reply["error"])
    if not reply and action != "stop":
        raise DmfpeerError(f"the testbed {name!r} ended without replying: see its output")
    return reply.get("result")


def _receive(connection: socket.socket) -> dict[str, Any]:
    with connection.makefile() as lines:
        message: dict[str, Any] = json.loads(lines.readline() or "{}")
    return message


def _address(name: str) -> str:
    if sys.platform != "linux":
        raise DmfpeerError("the testbed needs Linux: run 'docker compose up' in a clone of dmfpeer instead")
    return f"\0dmfpeer-testbed/{os.getuid()}/{name}"


def _is_same_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return bool(CREDENTIALS.unpack(credentials)[1] == os.getuid())
