"""What a routine probe carries, so that peers with nothing new to say need no exchange.

    greeting = the sender's id (8 bytes) | a checksum of its cards and incidents (4) | RTT (4) | its age (2)

The RTT is the sender's last sample of this path, or 0. A greeting can be replayed, so it decides nothing
about a member: a checksum that differs only leads to an exchange.
"""

import struct

from dmfpeer.core import limits
from dmfpeer.core.columns import SELF
from dmfpeer.core.context import Context
from dmfpeer.core.gossip.calls import Calls
from dmfpeer.core.gossip.digests import Digests
from dmfpeer.core.incidents.ledger import Ledger
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.layout import MAX_AGE_S

GREETING = struct.Struct("<QIfe")


class Greetings:
    def __init__(
        self, context: Context, members: Members, paths: Paths, digests: Digests, ledger: Ledger, calls: Calls
    ) -> None:
        self._context, self._members, self._paths = context, members, paths
        self._digests, self._ledger, self._calls = digests, ledger, calls

    def write(self, row: int) -> bytes:
        rtt_ms, at = self._paths.take_untold(row)
        age_s = min(self._context.now - at, MAX_AGE_S)
        return GREETING.pack(self._members.ids.item(SELF), self.checksum(), rtt_ms, age_s)

    def read(self, greeting: bytes) -> None:
        sender, checksum, rtt_ms, age_s = GREETING.unpack(greeting)
        row = self._members.row_of.get(sender, SELF)
        self.compare(row, checksum, both_ways=True)
        if self._members.callable[row] and limits.MIN_RTT_MS <= rtt_ms <= limits.MAX_RTT_MS and age_s >= 0:
            self._paths.greeted(row, rtt_ms, self._context.now - age_s)

    def compare(self, row: int, checksum: int, *, both_ways: bool) -> None:
        if checksum != self.checksum():
            self._calls.compare_with(row, both_ways)

    def checksum(self) -> int:
        return self._digests.checksum ^ self._ledger.checksum
