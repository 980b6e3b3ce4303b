"""The sd_notify protocol. Outside systemd every call does nothing."""

import logging
import os
import socket
import time
from collections.abc import Mapping

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        path = environ.get("NOTIFY_SOCKET", "")
        self._path = "\0" + path[1:] if path.startswith("@") else path
        ours = environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        watchdog_s = int(environ.get("WATCHDOG_USEC", "0")) / 1e6 if ours else 0.0
        # A third of the limit, so that one late beat is not fatal.
        self.beat_every_s = watchdog_s / 3 or float("inf")
        self._last_beat = float("-inf")

    def ready(self, status: str) -> None:
        self._send(f"READY=1\nSTATUS={status}")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def beat(self, now: float) -> None:
        """Feed the watchdog. Call it at least every `beat_every_s`."""
        if self.beat_every_s != float("inf") and now - self._last_beat >= self.beat_every_s / 2:
            self._last_beat = now
            self._send("WATCHDOG=1")

    def _send(self, message: str) -> None:
        if not self._path:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sock:
                sock.sendto(message.encode(), self._path)
        except OSError as error:
            log.warning("cannot notify systemd: %s", error)
