"""The parts of a peer, each built from those that it reads. No part knows of one below it here."""

from dmfpeer.core.context import Context
from dmfpeer.core.gossip.bulletin import Bulletin
from dmfpeer.core.gossip.calls import Calls
from dmfpeer.core.gossip.digests import Digests
from dmfpeer.core.gossip.exchange import Exchanges
from dmfpeer.core.gossip.greetings import Greetings
from dmfpeer.core.gossip.messages import Messages
from dmfpeer.core.gossip.pace import Pace
from dmfpeer.core.gossip.publishing import Publisher
from dmfpeer.core.gossip.seeds import Seeds
from dmfpeer.core.gossip.spreading import Spreading
from dmfpeer.core.incidents.deaths import Deaths
from dmfpeer.core.incidents.effects import Effects
from dmfpeer.core.incidents.extents import Extents
from dmfpeer.core.incidents.follow_up import FollowUp
from dmfpeer.core.incidents.inquiry import Inquiry
from dmfpeer.core.incidents.ledger import Ledger
from dmfpeer.core.incidents.past import Past
from dmfpeer.core.incidents.post import Post
from dmfpeer.core.incidents.tools import Tools
from dmfpeer.core.incidents.watch import Watches
from dmfpeer.core.learning.learner import Learner
from dmfpeer.core.learning.targets import Targets
from dmfpeer.core.members.identity import Identity
from dmfpeer.core.members.outward import Outward
from dmfpeer.core.members.services import Services
from dmfpeer.core.members.suspicion import Suspicion
from dmfpeer.core.members.table import Members
from dmfpeer.core.paths.accuracy import Accuracy
from dmfpeer.core.paths.neighbors import Neighbors
from dmfpeer.core.paths.probing import Probing
from dmfpeer.core.paths.quality import Quality
from dmfpeer.core.paths.table import Paths
from dmfpeer.core.query.tags import Tags
from dmfpeer.core.records.table import Records


class Parts:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.members = members = Members(context)
        self.identity = identity = Identity(context, members)
        self.services = Services(context, identity)
        self.suspicion = suspicion = Suspicion(context, members)
        self.records = records = Records(context)

        self.paths = paths = Paths(context, members, records)
        self.neighbors = Neighbors(context, members, records, paths)
        self.accuracy = Accuracy(context, records, paths)
        self.probing = probing = Probing(context, members, paths, self.neighbors, self.accuracy)

        self.learner = learner = Learner(context, members, records, paths)
        self.targets = Targets(context, members, records)

        self.tags = Tags(members)
        self.extents = extents = Extents(context, members, records, self.tags)
        self.ledger = ledger = Ledger(context, members, extents)
        self.effects = effects = Effects(ledger, paths)
        self.quality = quality = Quality(context, records, effects)
        self.post = post = Post()
        past = Past(context, records, paths, quality, effects)
        tools = Tools(context, members, suspicion, records, paths, extents, ledger, effects, past, post)
        self.inquiry, self.watches, self.deaths = Inquiry(tools), Watches(tools), Deaths(tools)
        self.follow_up = FollowUp(tools, quality, self.inquiry, self.watches)

        self.bulletin = Bulletin(context, members, ledger, post)
        self.publisher = publisher = Publisher(context, members, records, paths, quality)
        self.digests = Digests(context, members, records, paths)
        pace = Pace(context, members, learner)
        self.spreading = spreading = Spreading(context, members, records, self.digests, pace)
        self.seeds = Seeds(context)
        self.outward = outward = Outward(context, members, records, paths, suspicion)
        self.calls = calls = Calls(
            context, members, paths, identity=identity, suspicion=suspicion, outward=outward, probing=probing,
            pace=pace, spreading=spreading, bulletin=self.bulletin, post=post,
        )  # fmt: skip
        self.greetings = Greetings(context, members, paths, self.digests, ledger, calls)
        self.messages = Messages(
            context, members, identity, suspicion, records, paths,
            probing=probing, outward=outward, calls=calls, spreading=spreading, publisher=publisher,
            bulletin=self.bulletin, post=post, follow_up=self.follow_up, greetings=self.greetings,
        )  # fmt: skip
        self.exchanges = Exchanges(context, self.messages)
