"""A small cluster on the virtual network, and what the scenarios ask of it."""

from collections import Counter

import numpy as np

from dmfpeer.core.columns import SELF
from dmfpeer.core.orders import Frame
from dmfpeer.core.query.estimator import SOURCES
from dmfpeer.core.records.layout import RECORD
from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.sim.links import Links
from dmfpeer.sim.network import Mesh
from dmfpeer.tuning import Tuning

# For tests that wait until a member is forgotten.
FORGETFUL = Tuning(tombstone_ticks=270)


def parts(peer):
    """For the few tests that plant a fault inside a peer, or check what it keeps."""
    return peer._parts


def own_card(peer):
    return peer.view.cards[SELF]


def own_record(peer):
    return parts(peer).records.packed[SELF].view(RECORD).copy()


def matrix_of(rtt_ms):
    rtt_ms = np.array(rtt_ms, float)
    np.fill_diagonal(rtt_ms, 0)
    return LatencyMatrix(tuple(map(str, range(len(rtt_ms)))), rtt_ms[None])


class Fleet(Mesh):
    def __init__(self, hosts=12, *, neighbors=128, seed=0, conditions=None, **options):
        matrix = synthetic_world(hosts, seed) if isinstance(hosts, int) else matrix_of(hosts)
        super().__init__(Links(matrix, 1, conditions, seed), neighbors, seed, **options)
        self.ticks = 0
        self.exchanges = Counter()  # full ones that each host began and completed

    def _return(self, host, peer, call, reply):
        self.exchanges[host] += isinstance(reply, Frame) and bool(reply.body) and not call.contact.light
        super()._return(host, peer, call, reply)

    def run(self, ticks):
        for _ in range(ticks):
            self.links.advance(self.ticks)
            self.step(self.ticks)
            self.ticks += 1
        return self

    def until(self, condition, within):
        for _ in range(within):
            if condition():
                return
            self.run(1)
        assert condition(), f"not within {within} ticks"

    def leave(self, host):
        for call in self.peers[host].leave(self.now):
            self.send(host, self.peers[host], call)
        self.run(1).links.killed.add(host)

    def cut(self, side, other_side, value=True):
        self.links.cut[np.ix_(side, other_side)] = self.links.cut[np.ix_(other_side, side)] = value

    def distance(self, asked, a, b):
        """As users see it: the source by name, and None for no value."""
        view = self.peers[asked].view
        found = view.distance(view.resolve(self.name(a)), view.resolve(self.name(b)), self.now)
        return found._make(x if x == x else None for x in found)._replace(source=SOURCES[found.source])

    def nearest(self, asked, limit=10_000):
        view = self.peers[asked].view
        rows, _ = view.nearest(SELF, limit, view.select({}), self.now)
        return [int(view.cards[row].name.removeprefix("host-")) for row in rows]

    def states(self, asked):
        view = self.peers[asked].view
        return {view.cards[row].name: view.status.of_host(row, self.now)["state"] for row in view.hosts()}

    def running(self):
        return [host for host in self.peers if self.runs(host)]

    def seen_as(self, host):
        """The states that the other running peers give this host; None where they do not list it."""
        return {self.states(asked).get(self.name(host)) for asked in self.running() if asked != host}

    def all_alive(self):
        return all(self.seen_as(host) == {"alive"} for host in self.running())

    def errors(self, asked=0, rows=None, columns=None):
        """Relative errors of one peer's answers for pairs of hosts; 1 where it has no number."""
        view = self.peers[asked].view
        rows = self.running() if rows is None else rows
        pairs = np.array([(a, b) for a in rows for b in (rows if columns is None else columns) if a != b])
        row_of = {host: view.resolve(self.name(host)) for host in np.unique(pairs).tolist()}
        a, b = np.vectorize(row_of.get)(pairs).T
        truth_ms = self.links.truth_ms[pairs[:, 0], pairs[:, 1]]
        return np.abs(np.nan_to_num(view.distances(a, b, self.now).rtt_ms) - truth_ms) / truth_ms
