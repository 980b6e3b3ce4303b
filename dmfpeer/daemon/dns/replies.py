"""From a DNS query to its reply, both as bytes.

Reading and writing a message costs many times a round trip on loopback. So a reply is kept for as long as
the zone gives the same records, and a repeated question needs only its own id and letter case put in.
"""

import re

from dmfpeer.core.query.view import View
from dmfpeer.daemon.address import unmapped
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.dns.lookups import MAX_KEPT, Lookups
from dmfpeer.daemon.dns.messages import Answer, Messages
from dmfpeer.daemon.dns.names import Labels
from dmfpeer.daemon.dns.zone import Found, Zone
from dmfpeer.recent import Recent

HEADER_BYTES = 12
# One name and the options of any resolver take less.
MAX_QUERY_BYTES = 1024
_IS_REPLY = 0x80  # in the third byte
# A header that counts one question, the name, and its type and class. Then perhaps EDNS: the record's fixed
# fields, the length of its options, and the options.
_USUAL = re.compile(rb"..(..\0\x01\0\0\0\0\0.)([^\0]*\0)(....)(?:(\0\0\x29......)(..)(.*))?", re.S)

_Key = tuple[bytes, int, str, bool]  # the plain query, the origin, the address dialed, and whether by TCP
_Asked = tuple[bytes, str, str, bool]  # likewise, with the asker's address for the origin


class Replies:
    def __init__(self, zone: Zone, view: View, domain: str, counters: Counters) -> None:
        self._lookups = Lookups(zone, view)
        self._view, self._results, self._messages = view, counters.dns, Messages(domain, zone.host_labels)
        self._kept: Recent[_Key, Answer] = Recent(MAX_KEPT)
        self.due: Recent[_Key, None] = Recent(MAX_KEPT)  # these were answered from an old ranking
        self._checked: dict[_Asked, Answer] = {}  # those found to be right in this generation of the view
        self._checked_in = view.generation

    def reply(self, packet: bytes, asker: str, dialed: str, stream: bool) -> bytes | None:
        """None for what is no query: two servers must never answer each other's answers."""
        if not HEADER_BYTES <= len(packet) <= MAX_QUERY_BYTES or packet[2] & _IS_REPLY:
            self._results["dropped"] += 1
            return None
        query, name = _plain(packet)
        if self._checked_in != self._view.generation or len(self._checked) > MAX_KEPT:
            self._checked, self._checked_in = {}, self._view.generation
        if (kept := self._checked.get(asked := (query, asker, dialed, stream))) is None:
            origin = self._view.member_at(unmapped(asker))
            kept = self._checked[asked] = self._answer((query, origin, dialed, stream), hurry=True)
        self._results[kept.result] += 1
        reply = next(kept.replies)
        if not name.islower() and reply.startswith(name.lower(), HEADER_BYTES):
            return packet[:2] + reply[2:HEADER_BYTES] + name + reply[HEADER_BYTES + len(name) :]
        return packet[:2] + reply[2:]

    def renew_one(self) -> None:
        """Do the work that a query was spared."""
        self._answer(self.due.popitem(last=False)[0], hurry=False)
        self._checked.clear()

    def _answer(self, key: _Key, hurry: bool) -> Answer:
        query, origin, dialed, stream = key

        def look_up(labels: Labels) -> Found:
            found, old = self._lookups.get((labels, origin, dialed), hurry)
            if old:
                self.due.setdefault(key, None)
            return found

        kept = self._kept.get(key)
        if not kept or (kept.labels is not None and kept.found is not look_up(kept.labels)):
            kept = self._kept[key] = self._messages.answer(query, look_up, stream)
        return kept


def _plain(packet: bytes) -> tuple[bytes, bytes]:
    """The query without what changes no answer: its id, its letter case, and options such as a cookie.

    Also gives the name as it was spelled. A label's length is never the code of a letter.
    """
    if usual := _USUAL.fullmatch(packet):
        header, name, kind, edns, length, options = usual.groups(b"")
        if int.from_bytes(length) == len(options):
            return b"\0\0" + header + name.lower() + kind + (edns and edns + b"\0\0"), name
    return b"\0\0" + packet[2:], b""
