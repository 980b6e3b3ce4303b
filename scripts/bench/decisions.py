"""Measure placement, detours and targets in the simulator, and print Markdown tables.

Each matrix runs with the budget of the accuracy benchmark. With --targets, so many of its hosts run no
daemon and are probed as targets. A sample of 32 hosts also runs on its own, where every pair is measured.
"""

import argparse
from pathlib import Path

import numpy as np
from accuracy import load, print_table

from dmfpeer.core.query.decisions import OBJECTIVES, Placement, detour, rank
from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.sim.links import Links
from dmfpeer.sim.network import Mesh

CLIENTS, PLACEMENTS = 5, 2000
PAIRS, WORTHWHILE = 4000, 0.8  # a detour is worthwhile at this share of the direct RTT
PROBERS = 16
SMALL_CLUSTER = 32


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", nargs="+", metavar="MATRIX", help="a latency file, or world:N")
    parser.add_argument("--ticks", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--targets", type=int, default=0, help="hosts with no daemon; they slow the run")
    args = parser.parse_args()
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
