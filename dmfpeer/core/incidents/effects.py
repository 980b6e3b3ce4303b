"""Which pairs the lasting incidents lie on, and what they add to each.

The vectors go on describing the network without its faults. An answer is theirs plus what is here, so it is
right as soon as an incident is known, and again as soon as that closes.
"""

import numpy as np

from dmfpeer.core.columns import SELF, Mask, Table, column
from dmfpeer.core.incidents.incident import NORMAL, Incident
from dmfpeer.core.incidents.ledger import Ledger
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.ends import Each, End, Many, One


class Effects(Table):
    # A bit for each of `incidents`: whether the host is on its one side, and on its other.
    one_side = column(0, np.int64)
    other_side = column(0, np.int64)

    def __init__(self, ledger: Ledger, paths: Paths) -> None:
        super().__init__()
        self.incidents: list[Incident] = []
        self._ledger, self._paths = ledger, paths

    def renew(self) -> bool:
        """After a change of the incidents or of the members. True if paths have become slow for good."""
        if not self.incidents and not self._ledger.lasting:
            return False
        was_open = {incident.id for incident in self.incidents if incident.ended is None}
        self.incidents = self._ledger.lasting
        self.one_side[:] = self.other_side[:] = 0
        for bit, incident in enumerate(self.incidents):
            one, other = self._ledger.sides(incident)
            self.one_side[one] |= 1 << bit
            self.other_side[other] |= 1 << bit
        open_ms, settled_ms = np.zeros((2, len(self.one_side)))
        for incident, hit in self.on(SELF, np.arange(len(open_ms)), Many):
            if incident.phase != NORMAL:
                open_ms += hit * incident.fault.delay_ms
            elif incident.id in was_open:
                settled_ms += hit * incident.fault.delay_ms
        self._paths.expect(open_ms, settled_ms)
        return bool(settled_ms.any())

    def forget(self, row: int) -> None:
        self._clear(row)

    def on(self, a: End, b: End, ops: type[One] = One) -> list[tuple[Incident, Each]]:
        """Each incident, with whether it lies on the pair or pairs."""
        at, one, other = ops.at, self.one_side, self.other_side
        bits = (at(one, a) & at(other, b)) | (at(other, a) & at(one, b))
        return [(incident, bits & (1 << bit) != 0) for bit, incident in enumerate(self.incidents)]

    def own(self, row: int, *families: str) -> list[Incident]:
        """The incidents of these families on this peer's path to a host."""
        return [each for each, hit in self.on(SELF, row) if hit and each.fault.family in families]

    def own_paths(self, incident: Incident) -> Mask:
        rows = np.arange(len(self.one_side))
        mask: Mask = next(hit for each, hit in self.on(SELF, rows, Many) if each.id == incident.id)
        return mask
