"""Measure placement, detours and targets in the simulator, and print Markdown tables.

Each matrix runs with the budget of the accuracy benchmark. With --targets, so many of its hosts run no
daemon and are probed as targets. A sample of 32 hosts also runs on its own, where every pair is measured.

With --sets it scores placed sets of 3 and 5 instead, on 60 hosts of each matrix, and times them among 1,000.
A matrix may then also be fleet:SHAPE, a synthetic fleet whose zones the sets are spread over.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
from accuracy import load, print_table
from generated_cluster import Crowd

from dmfpeer.core.query import groups
from dmfpeer.core.query.decisions import OBJECTIVES, Placement, detour, rank
from dmfpeer.core.query.sets import SetPlacement
from dmfpeer.daemon import clock
from dmfpeer.daemon.http.place import MAX_GROUP_CLIENTS
from dmfpeer.datasets.fleet import synthetic_fleet
from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.sim.links import Links
from dmfpeer.sim.network import Mesh

CLIENTS, PLACEMENTS = 5, 2000
PAIRS, WORTHWHILE = 4000, 0.8  # a detour is worthwhile at this share of the direct RTT
PROBERS = 16
SMALL_CLUSTER = 32
SET_HOSTS, SET_CLIENTS, SET_SIZES, TIMED_HOSTS = 60, 20, (3, 5), 1000
DRAWN_ZONES = 12  # for a matrix without tags: each host is in that of the nearest of so many random hosts


class Run:
    def __init__(self, matrix, ticks, neighbors, seed, targets=0):
        self.rng = rng = np.random.default_rng(seed)
        order = rng.permutation(len(matrix.names))
        self.targets, self.members = order[:targets].tolist(), order[targets:]
        self.probers = {
            target: rng.choice(self.members, PROBERS, replace=False).tolist() for target in self.targets
        }
        links = Links(matrix.symmetric(), ticks, None, seed)
        self.mesh = Mesh(links, neighbors, seed, targets=self.probers)
        for tick in range(ticks):
            links.advance(tick)
            self.mesh.step(tick)
        self.truth_ms = links.truth_ms

    def ask(self, host, *about):
        view = self.mesh.peers[host].view
        return view, [view.resolve(Mesh.name(other)) for other in about]

    @staticmethod
    def host(view, row):
        return int(view.cards[row].name.removeprefix("host-"))

    def placement(self, objective):
        """The mean of the chosen host's true cost over the best one's, asking a random peer."""
        ratios = []
        for _ in range(PLACEMENTS):
            asked, *clients = self.rng.choice(self.members, 1 + CLIENTS, replace=False).tolist()
            view, rows = self.ask(asked, *clients)
            placement = Placement(view, view.select({}))
            for row in rows:
                placement.add_client(row, self.mesh.now)
            best = placement.best(objective, 1, self.mesh.now)
            chosen = self.host(view, best[0].row)
            true_ms = self.truth_ms[np.ix_(clients, self.members)]
            costs = dict(rank(self.members, true_ms, objective, len(self.members)))
            if chosen in costs:
                ratios.append(costs[chosen] / min(costs.values()))
        return np.mean(ratios)

    def placed_set(self, objective, count, zones, clients):
        """The true cost of a random peer's set over the best one's. With `zones`, one host a zone."""
        asked, *clients = self.rng.choice(self.members, 1 + clients, replace=False).tolist()
        view, rows = self.ask(asked, *range(len(self.members)))
        rows, labels = np.array(rows), np.arange(len(rows)) if zones is None else zones
        spread = [groups.Group(str(label), rows[labels == label]) for label in np.unique(labels)]
        search = SetPlacement(view, rows, spread, count, self.mesh.now)
        found, _ = finish(set_steps(search, rows[clients].tolist(), objective))
        chosen = [self.host(view, host.row) for host in found.hosts]
        truth_ms = np.nan_to_num(self.truth_ms)  # 0 ms from a host to itself
        if objective != "quorum":
            cost_ms = getattr(np, objective)(truth_ms[np.ix_(clients, chosen)].min(axis=1))
            return cost_ms / best_caches_ms(truth_ms[clients], labels, count, getattr(np, objective))
        access_ms = truth_ms[clients].sum(axis=0) / max(len(clients), 1)
        cost_ms = access_ms[chosen[0]] + np.sort(truth_ms[chosen[0], chosen])[count // 2]
        # Whoever leads, the majority is its nearest host in each of the nearest zones, its own included.
        to_zones_ms = np.array([truth_ms[:, labels == label].min(axis=1) for label in np.unique(labels)])
        return cost_ms / (access_ms + np.sort(to_zones_ms, axis=0)[count // 2]).min()

    def detours(self, third_peer):
        """Good first offers among pairs with a worthwhile relay, and bad ones among all first offers."""
        found, slower = [], []
        for _ in range(PAIRS):
            a, b, third = self.rng.choice(self.members, 3, replace=False).tolist()
            direct_ms, via_ms = self.truth_ms[a, b], self.truth_ms[a] + self.truth_ms[b]
            view, rows = self.ask(third if third_peer else a, a, b)
            relays = detour(view, *rows, {}, 1, self.mesh.now)[1]
            offered_ms = via_ms[self.host(view, relays[0].row)] if relays else np.inf
            if np.isnan(direct_ms + offered_ms):
                continue
            if np.nanmin(via_ms[self.members]) <= WORTHWHILE * direct_ms:
                found.append(offered_ms < direct_ms)
            if relays:
                slower.append(offered_ms > direct_ms)
        return f"{np.mean(found):.0%} of {len(found)}", f"{np.mean(slower):.1%}"

    def target_errors(self):
        """Median errors on unmeasured pairs: from members to targets, and between members."""
        errors = np.abs(
            self.mesh.outcome().predicted_ms / np.where(self.truth_ms > 0, self.truth_ms, np.nan) - 1
        )
        errors[np.isnan(errors) & (self.truth_ms > 0)] = 1
        errors[self.mesh.links.measured] = np.nan
        return [
            np.nanmedian(errors[np.ix_(self.members, columns)]) for columns in (self.targets, self.members)
        ]


def set_steps(search, clients, objective):
    return search.voters(clients) if objective == "quorum" else search.caches(clients, objective)


def finish(steps):
    """The result, and the CPU seconds of each step."""
    spent_s = []
    while True:
        began = time.process_time()
        try:
            next(steps)
        except StopIteration as end:
            return end.value, [*spent_s, time.process_time() - began]
        spent_s.append(time.process_time() - began)


def best_caches_ms(table_ms, labels, count, objective):
    """The least cost of all sets. Each is some first hosts, and three later ones."""
    triples = np.array(list(itertools.combinations(range(len(labels)), 3)))
    triples = triples[(np.diff(np.sort(labels[triples]), axis=1) > 0).all(axis=1)]
    triples_ms, best_ms = np.ascontiguousarray(table_ms[:, triples].min(axis=2)), np.inf
    has = [(labels[triples] == label).any(axis=1) for label in labels]
    for firsts in map(list, itertools.combinations(range(len(labels)), count - 3)):
        if len(set(labels[firsts])) == len(firsts):
            later = slice(triples[:, 0].searchsorted(max(firsts, default=-1) + 1), None)
            firsts_ms = table_ms[:, firsts].min(axis=1, initial=np.inf, keepdims=True)
            costs_ms = objective(np.minimum(triples_ms[:, later], firsts_ms), axis=0)
            for host in firsts:
                costs_ms[has[host][later]] = np.inf
            best_ms = costs_ms.min(initial=best_ms)
    return best_ms


def set_hosts(name, seed):
    """A matrix of up to SET_HOSTS hosts, and their zones. It has every pair, to score any set by."""
    rng = np.random.default_rng(seed)
    if name.startswith("fleet:"):
        fleet = synthetic_fleet(SET_HOSTS, seed, name.removeprefix("fleet:"))
        return fleet.matrix, np.unique([tags["zone"] for tags in fleet.tags.values()], return_inverse=True)[1]
    whole, few = load(name), []
    known = np.isfinite(whole.symmetric().rtt_ms[0])
    for host in rng.permutation(len(known)).tolist():
        if len(few) < SET_HOSTS and known[host, few].all():
            few.append(host)
    matrix = LatencyMatrix(whole.names[: len(few)], whole.rtt_ms[:1, few][:, :, few])
    return matrix, np.nan_to_num(matrix.symmetric().rtt_ms[0, :DRAWN_ZONES]).argmin(axis=0)


def score_sets(args):
    """Each cell: the mean, the share within 1.05x and the worst, of both sizes with and without a spread."""
    kinds = [*((objective, SET_CLIENTS) for objective in OBJECTIVES), ("quorum", 0)]
    rows = []
    for name in args.matrices:
        matrix, zones = set_hosts(name, args.seed)
        run = Run(matrix, args.ticks, 128, args.seed)
        sizes = [(count, None) for count in SET_SIZES]
        sizes += [(count, zones) for count in SET_SIZES if count <= len(set(zones))]
        rows.append([Path(name).stem])
        for objective, clients in kinds:
            ratios = np.array([run.placed_set(objective, *size, clients) for size in sizes * args.sets])
            rows[-1].append(f"{ratios.mean():.3f}x, {(ratios <= 1.05).mean():.0%}, {ratios.max():.2f}x")
    print_table(("set", *OBJECTIVES, "quorum, no clients"), rows)


def time_sets():
    """Every member is a candidate, and as many are clients as the API takes of a group."""
    view, rows = Crowd(TIMED_HOSTS).view, []
    hosts = view.select({})
    clients = groups.sample(view, hosts, MAX_GROUP_CLIENTS).tolist()
    for count, key in itertools.product(SET_SIZES, (None, "zone")):
        rows.append([f"{count} of {len(hosts)}", key or "-"])
        for objective in OBJECTIVES:
            search = SetPlacement(view, hosts, key and groups.apart(view, key, hosts), count, clock.now())
            found, spent_s = finish(set_steps(search, clients, objective))
            assert len(found.hosts) == count
            rows[-1].append(f"{1000 * sum(spent_s):.0f} / {1000 * max(spent_s):.1f}")
    print_table(("CPU ms in all / longest step", "spread", *OBJECTIVES), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", nargs="+", metavar="MATRIX", help="a latency file, or world:N")
    parser.add_argument("--ticks", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--targets", type=int, default=0, help="hosts with no daemon; they slow the run")
    parser.add_argument("--sets", type=int, metavar="N", help="score sets instead, N of each kind")
    args = parser.parse_args()
    if args.sets:
        score_sets(args)
        return time_sets()
    placements, detours, targets = [], [], []
    for name in args.matrices:
        matrix, label = load(name), Path(name).stem
        run = Run(matrix, args.ticks, min(128, len(matrix.names) // 4), args.seed, args.targets)
        placements.append([label, *(f"{run.placement(objective):.3f}x" for objective in OBJECTIVES)])
        if args.targets:
            target, member = run.target_errors()
            targets.append([label, f"{target:.1%}", f"{member:.1%}", f"{target / member:.2f}x"])
        detours.append([label, *run.detours(False), *run.detours(True)])
        few = run.members[:SMALL_CLUSTER]
        sample = LatencyMatrix(matrix.names[:SMALL_CLUSTER], matrix.rtt_ms[:1, few][:, :, few])
        run = Run(sample, args.ticks, 128, args.seed)
        detours.append([f"{SMALL_CLUSTER} hosts of {label}", *run.detours(False), *run.detours(True)])
    print_table(("set", *OBJECTIVES), placements)
    print_table(("set", "found, asking one end", "slower", "found, asking a third peer", "slower"), detours)
    if targets:
        print_table(("set", "targets' p50", "members' p50", "ratio"), targets)
