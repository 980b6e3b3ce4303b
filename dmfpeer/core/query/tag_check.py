"""Whether this peer's own tags agree with its measured place.

Only the host itself counts this as a problem, so that one wrong tag raises one alert.
"""

from dmfpeer.core.columns import SELF
from dmfpeer.core.query.view import View

# The sites of a large cluster take longer to work out, and are looked at more seldom.
CHECK_EVERY_TICKS = 20
MEMBERS_A_TICK = 50


class TagCheck:
    """Hosts disagree for a moment while sites form, so a finding counts once it is made twice in a row."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._waited = 0
        self._last: set[tuple[str, str]] = set()
        self._confirmed: dict[tuple[str, str], str] = {}

    def tick(self) -> None:
        view = self._view
        self._waited += 1
        if not view.cards[SELF].tags or self._waited < max(
            CHECK_EVERY_TICKS, len(view.cards) / MEMBERS_A_TICK
        ):
            return
        found = {
            (key, value): f"this host has the tag {key}={value}, but its RTTs put it among the hosts with "
            f"{key}={expected}; correct the tag, or see `dmfpeer sites`"
            for row, key, value, expected, _ in view.sites().misplaced
            if row == SELF
        }
        self._confirmed = {tag: problem for tag, problem in found.items() if tag in self._last}
        self._waited, self._last = 0, set(found)

    def problems(self) -> list[str]:
        tags = self._view.cards[SELF].tags.items()
        return [problem for tag, problem in self._confirmed.items() if tag in tags]
