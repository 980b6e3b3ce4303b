"""What the labels of a DNS name stand for: hosts, tags and services."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from dmfpeer.core.columns import Rows
from dmfpeer.core.members.cards import member_id
from dmfpeer.core.query.view import View

Labels = tuple[str, ...]

_TOP = re.compile(r"top([1-9][0-9]*)")
_BY_ID = re.compile(r"id-([0-9a-f]{16})")
_HOST_NAME = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*", re.A)
_NOT_PLAIN = re.compile(r"[^\w-]", re.A)
_NOBODY = np.empty(0, np.intp)


class Meaning(NamedTuple):
    """The hosts that a name chooses among. A name that only has others below it has none, and no `what`."""

    rows: Rows = _NOBODY
    what: str = ""  # one of them, in words
    ranked: bool = True
    top: int = 0  # how many are wanted; 0 for those that are as near as the nearest
    service: str = ""  # if the name is that of its SRV records


class Names:
    def __init__(self, view: View) -> None:
        self._view = view
        self._indexes: dict[str, dict[str, list[str]]] = {}
        self._indexed_at = view.relabelings

    def meaning(self, labels: Labels) -> Meaning | None:
        """`labels` are those before the domain, in lower case. None if there is no such name."""
        match labels:
            case () | ("service" | "tag" | "host",) | ("_tcp", "service"):
                return Meaning()
            case (*name, "host"):
                return self._host(".".join(name))
            case (name, "_tcp", "service") if name.startswith("_"):
                found = self._service(name[1:])
                return found and found._replace(service=name[1:])
            case (name, "service"):
                return self._service(name)
            case (*tag, "tag") if found := self._tag(tag):
                return found
            case (first, *rest) if (top := _TOP.fullmatch(first)) and not _TOP.fullmatch("".join(rest[:1])):
                found = self.meaning(tuple(rest))
                if found and found.what and not found.service:
                    return found._replace(top=int(top[1]))
        return None

    def host_labels(self, row: int) -> Labels:
        """A name that is no host name goes by its id, since programs refuse it in an answer."""
        name = self._view.cards[row].name.lower()
        plain = _HOST_NAME.fullmatch(name) and name.isascii() and not _BY_ID.fullmatch(name)
        return (*(name if plain else f"id-{member_id(self._view.cards[row].name):016x}").split("."), "host")

    def _service(self, name: str) -> Meaning | None:
        if name not in self._view.offers:
            return None
        return Meaning(self._view.select({}, service=name), f"healthy instance of {name}")

    def _host(self, name: str) -> Meaning | None:
        by_id = _BY_ID.fullmatch(name)
        if (row := self._view.member_called(int(by_id[1], 16) if by_id else member_id(name))) is not None:
            return Meaning(np.array([row]), "address of this member", ranked=False)
        dotted = (card.name for card in self._view.cards if "." in card.name)
        return Meaning() if name in self._index("", dotted, _endings) else None

    def _tag(self, labels: list[str]) -> Meaning | None:
        """A key or a value may hold dots, so the key is tried at each length."""
        view, found = self._view, None
        keys = self._index("=", view.tags.all_keys(), _spellings)
        for split in reversed(range(len(labels))):
            value, spelled_key = ".".join(labels[:split]), ".".join(labels[split:])
            rows = []
            for key in _matches(keys, spelled_key):
                carriers = view.tags.carriers(key)
                values = self._index(key, carriers, _spellings)
                rows += [view.select({key: each}) for each in _matches(values, value)] if split else []
            if rows:
                return Meaning(rows[0] if len(rows) == 1 else np.unique(np.concatenate(rows)), "live member")
            if spelled_key in keys and (not split or self._ends_a_value(keys[spelled_key], value)):
                found = Meaning()
        return found or (Meaning() if ".".join(labels) in self._index("==", keys, _endings) else None)

    def _ends_a_value(self, keys: list[str], text: str) -> bool:
        return any(text in self._index(f"={key}", self._view.tags.carriers(key), _endings) for key in keys)

    def _index(
        self, name: str, texts: Iterable[str], forms: Callable[[str], Iterable[str]]
    ) -> dict[str, list[str]]:
        """The texts by each of their forms. `name` is a tag's key, or a word that no key can be."""
        if self._indexed_at != self._view.relabelings:
            self._indexes, self._indexed_at = {}, self._view.relabelings
        if name not in self._indexes:
            index = self._indexes[name] = {}
            for text in texts:
                for form in forms(text):
                    index.setdefault(form, []).append(text)
        return self._indexes[name]


def _spellings(text: str) -> set[str]:
    return {text.lower(), _NOT_PLAIN.sub("-", text.lower())}


def _matches(index: dict[str, list[str]], spelled: str) -> list[str]:
    """A text that is spelled just so comes before those that only take this form."""
    found = index.get(spelled, [])
    return [text for text in found if text.lower() == spelled] or found


def _endings(text: str) -> list[str]:
    labels = text.lower().split(".")
    return [".".join(labels[start:]) for start in range(1, len(labels))]
