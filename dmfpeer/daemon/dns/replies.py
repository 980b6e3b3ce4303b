"""From a DNS query to its reply, both as bytes.

Reading and writing a message costs many times a round trip on loopback. So a reply is kept for as long as
the zone gives the same records, and a repeated question needs only its own id and letter case put in.
"""

import re

from dmfpeer.core.query.view import View
from dmfpeer.daemon.counters import Counters
from dmfpeer.daemon.dns.lookups import MAX_KEPT, Lookups
from dmfpeer.daemon.dns.messages import Answer, Messages
from dmfpeer.daemon.dns.zone import Zone
from dmfpeer.recent import Recent

HEADER_BYTES = 12
# One name and the options of any resolver take less.
MAX_QUERY_BYTES = 1024
_IS_REPLY = 0x80  # in the third byte
# A header that counts one question, the name, and its type and class. Then perhaps EDNS: the record's fixed
# fields, the length of its options, and the options.
_USUAL = re.compile(rb"..(..\0\x01\0\0\0\0\0.)([^\0]*\0)(....)(?:(\0\0\x29......)(..)(.*))?", re.S)


class Replies:
    def __init__(self, zone: Zone, view: View, domain: str, counters: Counters) -> None:
        self.lookups = Lookups(zone, view)
        self._view, self._results, self._messages = view, counters.dns, Messages(domain, zone.host_labels)
        self._kept: Recent[tuple[bytes, int, str, bool], Answer] = Recent(MAX_KEPT)

    def reply(self, packet: bytes, asker: str, dialed: str, stream: bool) -> bytes | None:
        """None for what is no query: two servers must never answer each other's answers."""
        if not HEADER_BYTES <= len(packet) <= MAX_QUERY_BYTES or packet[2] & _IS_REPLY:
            self._results["dropped"] += 1
            return None
        (query, name), origin, look_up = _plain(packet), self._view.member_at(asker), self.lookups.get
        kept = self._kept.get(key := (query, origin, dialed, stream))
        if not kept or (kept.labels is not None and kept.found is not look_up((kept.labels, origin, dialed))):
            kept = self._messages.answer(query, lambda labels: look_up((labels, origin, dialed)), stream)
            self._kept[key] = kept
        self._results[kept.result] += 1
        reply = next(kept.replies)
        if reply.startswith(name.lower(), HEADER_BYTES):
            return packet[:2] + reply[2:HEADER_BYTES] + name + reply[HEADER_BYTES + len(name) :]
        return packet[:2] + reply[2:]


def _plain(packet: bytes) -> tuple[bytes, bytes]:
    """The query without what changes no answer: its id, its letter case, and options such as a cookie.

    Also gives the name as it was spelled. A label's length is never the code of a letter.
    """
    if usual := _USUAL.fullmatch(packet):
        header, name, kind, edns, length, options = usual.groups(b"")
        if int.from_bytes(length) == len(options):
            return b"\0\0" + header + name.lower() + kind + (edns and edns + b"\0\0"), name
    return b"\0\0" + packet[2:], b""
