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
    def __init__(self, zone: Zone, view: View) -> None:
        self._zone, self._view = zone, view
        self._kept: Recent[Key, _Lookup] = Recent(MAX_KEPT)

    def get(self, key: Key, hurry: bool) -> tuple[Found, bool]:
        """Also says if it is old. In a hurry an old ranking will do, unless a member or a service changed."""
        kept, view = self._kept.get(key), self._view
        if kept and kept.generation == view.generation:
            return kept.found, False
        now = self._zone.now()
        # A resolver asks again a little after the TTL has run out.
        recent = kept and kept.card_changes == view.card_changes and now - kept.at < 2 * TTL_S
        if hurry and kept and recent and isinstance(kept.found, Entry) and kept.found.hosts:
            return kept.found, True
        found = self._zone.look_up(*key)
        if kept and kept.found == found:
            found = kept.found  # the same object is quicker to compare
        self._kept[key] = _Lookup(found, view.generation, view.card_changes, now)
        return found, False
