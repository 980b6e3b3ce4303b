"""What the zone has lately said. In a large fleet, ranking hosts takes longer than a query should wait."""

from typing import NamedTuple

from dmfpeer.core.query.view import View
from dmfpeer.daemon.dns.names import Labels
from dmfpeer.daemon.dns.zone import TTL_S, Entry, Found, Zone
from dmfpeer.recent import Recent

MAX_KEPT = 512

Key = tuple[Labels, int, str]  # as `Zone.look_up` takes them


class _Lookup(NamedTuple):
    found: Found
    generation: int
    card_changes: int
    at: float


class Lookups:
    """While no member or service has changed, a ranking is given once more and made anew afterward."""

    def __init__(self, zone: Zone, view: View) -> None:
        self._zone, self._view = zone, view
        self._kept: Recent[Key, _Lookup] = Recent(MAX_KEPT)
        self.due: Recent[Key, None] = Recent(MAX_KEPT)

    def get(self, key: Key) -> Found:
        if kept := self._kept.get(key):
            found = kept.found
            if kept.generation == self._view.generation:
                return found
            # A resolver asks again a little after the TTL has run out.
            recent = kept.card_changes == self._view.card_changes and self._zone.now() - kept.at < 2 * TTL_S
            if recent and isinstance(found, Entry) and found.hosts:
                self.due.setdefault(key, None)
                return found
        return self._renew(key)

    def renew_one(self) -> None:
        self._renew(next(iter(self.due)))

    def _renew(self, key: Key) -> Found:
        """Equal records stay the same object, which is quicker to compare."""
        self.due.pop(key, None)
        found, view = self._zone.look_up(*key), self._view
        if (kept := self._kept.get(key)) and kept.found == found:
            found = kept.found
        self._kept[key] = _Lookup(found, view.generation, view.card_changes, self._zone.now())
        return found
