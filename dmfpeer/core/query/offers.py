"""Which members offer which services. Dead members count, as they do for tags."""

import numpy as np

from dmfpeer.core.columns import Mask
from dmfpeer.core.members.table import Members
from dmfpeer.core.query.tags import Unknown, hint


class UnknownService(Unknown):
    code = "unknown_service"


class Offers:
    def __init__(self, members: Members) -> None:
        self._members = members
        self._health: dict[str, dict[int, bool]] = {}  # by name, then by row
        self._names: dict[int, list[str]] = {}  # by row

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._health

    def changed(self, row: int) -> None:
        for name in self._names.pop(row, ()):
            del self._health[name][row]
            if not self._health[name]:
                del self._health[name]
        for name, offer in self._members.cards[row].services.items():
            self._health.setdefault(name, {})[row] = offer.healthy
            self._names.setdefault(row, []).append(name)

    def healthy(self, name: str) -> Mask:
        """The rows whose service of this name, in any letter case, is healthy. Raises UnknownService."""
        if (health := self._health.get(name.lower())) is None:
            raise UnknownService(
                f"no member offers the service {name[:200]!r}; {hint(name, sorted(self._health))}"
            )
        chosen = np.zeros(len(self._members.cards), np.bool_)
        chosen[np.fromiter(health, np.intp, len(health))] = np.fromiter(
            health.values(), np.bool_, len(health)
        )
        return chosen
