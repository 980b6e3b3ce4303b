"""The parts of a peer, each built from those that it reads. No part knows of one below it here."""

from dmfpeer.core.context import Context
from dmfpeer.core.gossip.calls import Calls
from dmfpeer.core.gossip.digests import Digests
from dmfpeer.core.gossip.exchange import Exchanges
from dmfpeer.core.gossip.messages import Messages
from dmfpeer.core.gossip.publishing import Publisher
from dmfpeer.core.gossip.seeds import Seeds
from dmfpeer.core.gossip.spreading import Spreading
from dmfpeer.core.learning.learner import Learner
from dmfpeer.core.learning.targets import Targets
from dmfpeer.core.members.identity import Identity
from dmfpeer.core.members.suspicion import Suspicion
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.accuracy import Accuracy
from dmfpeer.core.paths.neighbors import Neighbors
from dmfpeer.core.paths.probing import Probing
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.records.table import Records


class Parts:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.members = members = Members(context)
        self.identity = identity = Identity(context, members)
        self.suspicion = suspicion = Suspicion(context, members)
        self.records = records = Records(context)

        self.paths = paths = Paths(context, members, records)
        self.neighbors = Neighbors(context, members, records, paths)
        self.accuracy = Accuracy(context, records, paths)
        self.probing = probing = Probing(context, members, paths, self.neighbors, self.accuracy)

        self.learner = learner = Learner(context, members, records, paths)
        self.targets = Targets(context, members, records)

        self.publisher = publisher = Publisher(context, members, records, paths)
        self.digests = Digests(context, members, records, paths)
        self.spreading = spreading = Spreading(context, members, records, self.digests)
        self.seeds = Seeds(context)
        self.calls = calls = Calls(context, members, records, paths, suspicion)
        self.messages = Messages(
            context, members, identity, suspicion, records, paths,
            probing=probing, learner=learner, calls=calls, spreading=spreading, publisher=publisher,
        )  # fmt: skip
        self.exchanges = Exchanges(context, self.messages)
