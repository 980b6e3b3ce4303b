"""DNS names, looked up in the background so that no probe or exchange waits for a resolver."""

import asyncio
import logging
import socket
from collections.abc import Iterable

from dmfpeer.daemon.address import is_ip, zoned_host
from dmfpeer.daemon.tasks import Supervisor, in_thread

log = logging.getLogger(__name__)

# getaddrinfo hides a record's TTL, so names are asked for again at a pace that suits short ones.
REFRESH_TICKS = 30
RETRY_TICKS = 3


def look_up(host: str) -> list[str]:
    """Every address of `host`, in the system's order of preference. Blocks; raises OSError."""
    # As bytes, which spares the daemon the IDNA codec and its tables: settings admit ASCII names only.
    found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(zoned_host(entry[4]) for entry in found))


class Resolver:
    """The current addresses of a fixed set of hosts. The last good answer outlives a DNS outage."""

    def __init__(self, hosts: Iterable[str], interval_s: float) -> None:
        self.addresses = {host: [host] if is_ip(host) else [] for host in hosts}
        self._interval_s = interval_s
        self._errors: dict[str, str] = {}

    def start(self, supervisor: Supervisor) -> None:
        for host in self.addresses:
            if not is_ip(host):
                supervisor.spawn("DNS", self._follow(host))

    def problems(self) -> list[str]:
        return [f"cannot resolve {host}: {error}; still trying" for host, error in self._errors.items()]

    async def _follow(self, host: str) -> None:
        while True:
            try:
                found = await in_thread(lambda: look_up(host))
            except OSError as error:
                self._errors[host] = error.strerror or str(error)
                await asyncio.sleep(RETRY_TICKS * self._interval_s)
                continue
            self._errors.pop(host, None)
            # Round-robin DNS reorders its records; that is no reason to probe another machine.
            if set(found) != set(self.addresses[host]):
                log.info("%s resolves to %s", host, ", ".join(found))
                self.addresses[host] = found
            await asyncio.sleep(REFRESH_TICKS * self._interval_s)
