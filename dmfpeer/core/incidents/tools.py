"""The parts of a peer that cases, findings, watches and deaths all work with."""

from dataclasses import dataclass

from dmfpeer.core.context import Context
from dmfpeer.core.incidents.effects import Effects
from dmfpeer.core.incidents.extents import Extents
from dmfpeer.core.incidents.ledger import Ledger
from dmfpeer.core.incidents.past import Past
from dmfpeer.core.incidents.post import Post
from dmfpeer.core.members.suspicion import Suspicion
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.table import Records


@dataclass(frozen=True)
class Tools:
    context: Context
    members: Members
    suspicion: Suspicion
    records: Records
    paths: Paths
    extents: Extents
    ledger: Ledger
    effects: Effects
    past: Past
    post: Post
