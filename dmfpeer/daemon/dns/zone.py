"""The records of each name, for one asker. They are plain data: `messages` puts them in a message."""

from collections.abc import Callable
from typing import NamedTuple

from dmfpeer.core.query.routing import Routing
from dmfpeer.core.query.view import View
from dmfpeer.daemon.address import unzoned
from dmfpeer.daemon.dns.names import Labels, Meaning, Names

TTL_S = 5
# So many addresses fit in a packet of 512 bytes.
MAX_AS_NEAR = 12
MAX_INSTANCES = 32
MAX_TOP = 100


class Host(NamedTuple):
    address: str
    tier: int = 0
    labels: Labels = ()  # with the port, for an SRV record
    port: int = 0


class Entry(NamedTuple):
    """What a name holds. `lack` says why a name that could hold hosts has none."""

    hosts: tuple[Host, ...] = ()
    srv: bool = False
    lack: str = ""


# None if there is no such name. A text says why this daemon does not see the fleet, and so cannot say that.
Found = Entry | str | None


class Zone:
    def __init__(self, view: View, why_not_ready: Callable[[], str | None], now: Callable[[], float]) -> None:
        self._view, self._why_not_ready, self.now = view, why_not_ready, now
        self._names, self._routing = Names(view), Routing(view)

    def host_labels(self, row: int) -> Labels:
        return self._names.host_labels(row)

    def look_up(self, labels: Labels, origin: int, dialed: str) -> Found:
        """A daemon that has yet to learn its address is at `dialed`, or else where it checks its services."""
        dialed = "127.0.0.1" if dialed == "::1" else dialed
        meaning = self._names.meaning(labels)
        if meaning and not meaning.what:
            return Entry()
        hosts = self._hosts(meaning, origin, dialed) if meaning else ()
        if not hosts and (why := self._why_not_ready()):
            return why
        if meaning is None:
            return None
        lack = f"no {meaning.what} is in reach" if len(meaning.rows) else f"there is no {meaning.what}"
        return Entry(hosts, bool(meaning.service), "" if hosts else lack)

    def _hosts(self, meaning: Meaning, origin: int, dialed: str) -> tuple[Host, ...]:
        tiers = [meaning.rows.tolist()] if not meaning.ranked else []
        if meaning.ranked and len(meaning.rows):
            most = MAX_INSTANCES if meaning.service else min(meaning.top, MAX_TOP) or MAX_AS_NEAR
            every_tier = bool(meaning.service or meaning.top)
            tiers = self._routing.tiers(origin, meaning.rows, most, self.now(), every_tier)
        hosts = []
        for tier, rows in enumerate(tiers):
            for row in rows:
                card = self._view.cards[row]
                address = unzoned(card.host or dialed)
                if meaning.service:
                    labels, port = self._names.host_labels(row), card.services[meaning.service].port
                    hosts.append(Host(address, tier, labels, port))
                else:
                    hosts.append(Host(address, tier))
        return tuple(hosts)
