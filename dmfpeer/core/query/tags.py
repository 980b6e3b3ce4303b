"""Which members have which tags. Dead members count: their tags are known, though nobody answers to them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, islice

import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import Mask, Rows
from dmfpeer.core.members.table import Members
from dmfpeer.recent import Recent
from dmfpeer.spelling import closest, suggestion


class Unknown(LookupError):
    """A query names something that is not there. The message says so, for the user."""

    code: str


class UnknownTag(Unknown):
    code = "unknown_tag"


class Tags:
    def __init__(self, members: Members) -> None:
        self._members = members
        self._keys: list[str] | None = None
        self._carriers: Recent[str, dict[str, Rows]] = Recent(2 * limits.MAX_TAGS)

    def changed(self) -> None:
        self._keys = None
        self._carriers.clear()

    def common_keys(self) -> list[str]:
        """As many keys as one member may have, the most used first."""
        return self.all_keys()[: limits.MAX_TAGS]

    def all_keys(self) -> list[str]:
        if self._keys is None:
            counts = Counter(chain.from_iterable(card.tags for card in self._members.cards))
            self._keys = sorted(counts, key=lambda key: (-counts[key], key))
        return self._keys

    def carriers(self, key: str) -> dict[str, Rows]:
        """The members that have each value of a key."""
        if key not in self._carriers:
            found: dict[str, list[int]] = {}
            for row, card in enumerate(self._members.cards):
                if key in card.tags:
                    found.setdefault(card.tags[key], []).append(row)
            self._carriers[key] = {value: np.array(found[value], np.intp) for value in sorted(found)}
        return self._carriers[key]

    def having(self, tags: Mapping[str, str]) -> Mask:
        """The rows that have all of these. Raises UnknownTag."""
        chosen = np.ones(len(self._members.cards), np.bool_)
        for key, value in tags.items():
            if (rows := self.carriers(key).get(value)) is None:
                raise UnknownTag(
                    f"no member has the tag {f'{key}={value}'[:200]!r}; {self._hint(key, value)}"
                )
            tagged = np.zeros_like(chosen)
            tagged[rows] = True
            chosen &= tagged
        return chosen

    def check_key(self, key: str) -> None:
        if not self.carriers(key):
            raise UnknownTag(
                f"no member has a tag with the key {key[:200]!r}; {hint(key, self.common_keys())}"
            )

    def _hint(self, key: str, value: str) -> str:
        keys = self.common_keys()
        meant = key if self.carriers(key) else closest(key, keys)
        if meant and (close := closest(value, self.carriers(meant))) is not None:
            return f"did you mean {f'{meant}={close}'!r}?"
        if other := next((other for other in keys if value in self.carriers(other)), None):
            return f"did you mean {f'{other}={value}'!r}?"
        return _some(f"{meant}={each}" for each in self.carriers(meant)) if meant else _some(keys)


def hint(text: str, known: list[str]) -> str:
    """What to tell a user whose text is none of these."""
    return suggestion(text, known, _some(known))


def _some(known: Iterable[str]) -> str:
    listed = [repr(each) for each in islice(known, 7)]
    listed[6:] = ["..."] * len(listed[6:])
    return f"known are {', '.join(listed)}" if listed else "none is known yet"
