"""The zones of link-local IPv6 addresses. A zone names an interface of this host, so it never leaves it."""

from dmfpeer.daemon.address import unzoned
from dmfpeer.recent import Recent

MAX_REMEMBERED_ZONES = 1024


class Zones:
    def __init__(self) -> None:
        self._zones: Recent[str, str] = Recent(MAX_REMEMBERED_ZONES)
        self._latest = ""

    def detach(self, ip: str) -> str:
        """The address as the core and other hosts know it."""
        host, mark, zone = ip.partition("%")
        if zone:
            self._latest = self._zones[host] = mark + zone
        return host

    def attach(self, ip: str) -> str:
        """The address as this host can send to it. A new one is taken to be on the link seen last."""
        host = unzoned(ip)
        return host + self._zones.get(host, self._latest) if host.startswith("fe80:") else host
