"""Accuracy on synthetic fleets at each level, from a rack to the planet, as a third peer answers.

A block is all pairs between two racks, zones or regions, or within one rack; its error is their median.
With several observers, each figure is the worst of theirs, and the coverage is their range.
"""

import argparse
import itertools
import time

import numpy as np
from accuracy import print_table

from dmfpeer.datasets.fleet import LEVELS, SHAPES, synthetic_fleet, with_wrong_tags
from dmfpeer.sim.links import Conditions
from dmfpeer.sim.scenario import Scenario
from dmfpeer.sim.scores import errors, interval_coverage, named_nearest_ms, relative_errors, scorable
from dmfpeer.sim.simulation import Simulation

CANDIDATE_SHARE = 0.1
CANDIDATE_DRAWS = 20  # every host asks about each
HEADER = ["pairs", "p50 error", "p90", "p99", "90% interval holds", "worst block", "which block"]


def levels(fleet, pairs):
    """For each level, from the inside out: its pairs, and each host's site one level further in."""
    region, zone, rack = (np.array([tags[key] for tags in fleet.tags.values()]) for key in LEVELS)
    for label, shared, sites in (("a rack", rack, rack), ("a zone", zone, rack), ("a region", region, zone)):
        inside = pairs & (shared[:, None] == shared)
        pairs = pairs & ~inside
        yield label, inside, sites
    yield "nothing", pairs, region


def worst_block(truth_ms, answers, pairs, sites):
    names, site = np.unique(sites, return_inverse=True)
    a, b = np.sort(site[np.argwhere(pairs)], axis=1).T
    block, error = a * len(names) + b, relative_errors(truth_ms, answers.rtt_ms, pairs)
    order = np.lexsort((error, block))
    blocks, starts, counts = np.unique(block[order], return_index=True, return_counts=True)
    medians = error[order][starts + counts // 2]
    worst = medians.argmax()
    return medians[
        worst
    ], f"{' to '.join(names[list(divmod(blocks[worst], len(names)))])} ({counts[worst]} pairs)"


def far_nearest_share(truth_ms, answered_ms, pairs, seed):
    """The share of queries among a few random hosts whose answer is over twice as far as the best."""
    rng, hosts, far = np.random.default_rng(seed), len(pairs), []
    for _ in range(CANDIDATE_DRAWS):
        among = rng.choice(hosts, max(2, round(CANDIDATE_SHARE * hosts)), replace=False)
        named_ms, best_ms = named_nearest_ms(truth_ms[:, among], answered_ms[:, among], pairs[:, among])
        far.append(named_ms > 2 * best_ms)
    return np.concatenate(far).mean()


def level_row(truth_ms, views, label, pairs, sites):
    found = [errors(truth_ms, view.rtt_ms, pairs) for view in views]
    held = [interval_coverage(truth_ms, view, pairs) for view in views]
    block_error, block = max(worst_block(truth_ms, view, pairs, sites) for view in views)
    quantiles = [f"{max(getattr(each, name) for each in found):.1%}" for name in ("p50", "p90", "p99")]
    coverage = " to ".join(f"{share:.1%}" for share in sorted({min(held), max(held)}))
    return [label, f"{found[0].pairs:,}", *quantiles, coverage, f"{block_error:.1%}", block]


def run(args, shape, hosts, seed):
    fleet = synthetic_fleet(hosts, seed, shape)
    tags = {} if args.wrong_tags is None else with_wrong_tags(fleet.tags, args.wrong_tags, seed)
    conditions = Conditions(args.jitter, args.spikes, args.loss)
    began = time.process_time()
    simulation = Simulation(
        fleet.matrix, ticks=args.ticks, seed=seed, conditions=conditions, scenario=Scenario(tags)
    )
    simulation.run_until(args.ticks)
    cpu_s = time.process_time() - began

    links, outcome = simulation.links, simulation.outcome()
    truth_ms, pairs = links.truth_ms, scorable(links)
    observers = range(min(args.observers, hosts))  # all but the first are in random places
    views = [simulation.observed(host) for host in observers]
    rows = [level_row(truth_ms, views, *level) for level in levels(fleet, pairs) if level[1].any()]
    own = far_nearest_share(truth_ms, outcome.answered_ms, pairs, seed)
    third = max(far_nearest_share(truth_ms, view.rtt_ms, pairs, seed) for view in views)
    print_table([f"{shape}, {hosts:,} hosts, seed {seed}: the hosts share", *HEADER], rows)
    print(
        f"The host named nearest is over twice as far as the best in {own:.2%} of a host's own queries,\n"
        f"and in {third:.2%} of a third peer's.\n"
        f"In {args.ticks} ticks, the busiest host sent {links.probes.max()} probes, "
        f"and the average host {outcome.bytes_sent.mean() / args.ticks:,.0f} bytes a tick.\n"
        f"The simulation took {cpu_s:.0f} s of CPU.\n",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["regions"])
    parser.add_argument("--hosts", nargs="+", type=int, default=[300])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--ticks", type=int, default=600)
    parser.add_argument("--observers", type=int, default=3, help="how many peers are asked about every pair")
    for name in ("--jitter", "--spikes", "--loss"):
        parser.add_argument(name, type=float, default=0.0, metavar="SHARE", help="as in `dmfpeer simulate`")
    parser.add_argument(
        "--wrong-tags", type=float, metavar="SHARE", help="give the peers tags, with this share of them wrong"
    )
    args = parser.parse_args()
    for shape, hosts, seed in itertools.product(args.shapes, args.hosts, args.seeds):
        run(args, shape, hosts, seed)
