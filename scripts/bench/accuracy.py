"""Measure dmfpeer's accuracy against Serf's Vivaldi in the simulator, and print Markdown tables.

A MATRIX is a latency file, or `world:N` for N hosts of the synthetic world. Both sides are scored on the
pairs that dmfpeer never measured. A lead is Vivaldi's error over dmfpeer's. Figures are means over the seeds.
"""

import argparse
import ast
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
from changes import Changes, asymmetric
from duel import Duel

from dmfpeer.datasets.read import read_matrix
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.errors import DmfpeerError
from dmfpeer.pairs import parse_pairs
from dmfpeer.sim.links import Conditions
from dmfpeer.sim.scores import score
from dmfpeer.sim.simulation import ALGORITHMS, Simulation
from dmfpeer.tuning import Tuning

FIRST_LEAD_TICK = 30
# Scoring a tick costs more than running it. The race is closest early, so readings are densest there.
LEAD_TICKS = (*range(FIRST_LEAD_TICK, 40), *range(40, 100, 5), *range(100, 200, 20), *range(200, 600, 50))
FRAME_READINGS = 6
SETTLED_SHARE = 1 / 6  # the end of a run, over which a settled host's bytes are counted
VERSUS_HEADER = (
    "set",
    "p50 error, dmfpeer / Vivaldi",
    "lead",
    "p90 error, dmfpeer / Vivaldi",
    "lead",
    "stress, dmfpeer / Vivaldi",
    "regret in ms, dmfpeer / Vivaldi",
    "lead",
    "90% interval holds",
)


def load(name):
    if name.startswith("world:"):
        return synthetic_world(int(name.removeprefix("world:")))
    return read_matrix(name)


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)


def each_run(args, run):
    """`run(args, matrix name, seed)` for every matrix and seed: the results by set, then by seed."""
    with ProcessPoolExecutor(args.jobs) as pool:
        jobs = {
            name: [pool.submit(run, args, name, seed) for seed in range(args.seeds)] for name in args.matrices
        }
        results = {}
        for name, futures in jobs.items():
            results[Path(name).stem] = [future.result() for future in futures]
            print(f"{name} done", file=sys.stderr)
    return results


def start(args, matrix, seed, **options):
    tuning = Tuning(**{name: ast.literal_eval(text) for name, text in parse_pairs(args.set).items()})
    return Duel(matrix, seed, ticks=args.ticks, algorithm=args.algorithm, tuning=tuning, **options)


def finish(args, duel):
    duel.run_until(args.ticks)
    return duel.standing()


def print_versus(standings_by_set):
    rows, leads = [], []
    for label, standings in standings_by_set.items():
        p50, p90, stress = (
            np.mean([(getattr(each.ours, name), getattr(each.vivaldi, name)) for each in standings], axis=0)
            for name in ("p50", "p90", "stress")
        )
        regret = np.mean([(each.our_regret_ms, each.vivaldi_regret_ms) for each in standings], axis=0)
        lead = [vivaldi / ours if ours else math.inf for ours, vivaldi in (p50, p90, regret)]
        leads.append(lead)
        covered = [each.coverage for each in standings if each.coverage is not None]
        rows.append(
            [
                label,
                "{:.1%} / {:.1%}".format(*p50),
                f"{lead[0]:.2f}x",
                "{:.1%} / {:.1%}".format(*p90),
                f"{lead[1]:.2f}x",
                "{:.3f} / {:.3f}".format(*stress),
                "{:.3g} / {:.3g}".format(*regret),
                f"{lead[2]:.1f}x",
                f"{fmean(covered):.1%}" if covered else "-",
            ]
        )
    if len(rows) > 1:
        p50, p90, regret = map(geometric_mean, zip(*leads, strict=True))
        rows.append(["geometric mean", "", f"{p50:.2f}x", "", f"{p90:.2f}x", "", "", f"{regret:.1f}x", ""])
    print_table(VERSUS_HEADER, rows)


def run_table(args, name, seed):
    duel = start(args, load(name), seed)
    changes = [Changes(side) for side in duel.sides] if seed < args.changes else []
    ticks = range(FIRST_LEAD_TICK, args.ticks) if args.every_tick else LEAD_TICKS
    course = {}
    for tick in [*(tick for tick in ticks if tick < args.ticks), args.ticks]:
        duel.run_until(tick)
        course[tick] = duel.standing()
    return course, duel.our_cpu_s, list(zip(*(side.run() for side in changes), strict=True))


def table(args):
    """The main table, its cost, the lowest lead from tick 30 on, run time, and recovery from changes."""
    results = each_run(args, run_table)
    finals = {label: [course[args.ticks] for course, _, _ in runs] for label, runs in results.items()}
    print_versus(finals)
    costs, recoveries = [], []
    for label, runs in results.items():
        lowest = [
            min((standing.lead(name), tick) for course, _, _ in runs for tick, standing in course.items())
            for name in ("p50", "p90")
        ]
        costs.append(
            [
                label,
                f"{fmean(final.unmeasured_share for final in finals[label]):.0%}",
                f"{fmean(final.probes_per_host for final in finals[label]):.0f}",
                f"{fmean(final.bytes_per_host_tick for final in finals[label]):,.0f}",
                *(f"{lead:.2f}x at tick {tick}" for lead, tick in lowest),
                f"{fmean(cpu_s for _, cpu_s, _ in runs):.0f}",
            ]
        )
        for seed, (_, _, changes) in enumerate(runs):
            recoveries += [[label, seed, *recovery_cells(*sides)] for sides in changes]
    header = (
        "pairs never measured",
        "probes a host",
        "bytes a host and tick",
        "lowest p50 lead",
        "lowest p90 lead",
        "CPU seconds a run",
    )
    print_table(("set", *header), costs)
    if recoveries:
        header = (
            "change",
            "reference p50",
            "deadline",
            "p50 then",
            "ratio",
            "within 1.5x from",
            "Vivaldi's p50 then",
        )
        print_table(("set", "seed", *header), recoveries)


def recovery_cells(ours, vivaldi):
    then = ours.errors[ours.deadline]
    return [
        ours.change,
        f"{ours.reference:.1%}",
        ours.deadline,
        f"{then:.1%}",
        f"{then / ours.reference:.2f}x",
        ours.recovered_at or f"over {max(ours.errors)}",
        f"{vivaldi.errors[ours.deadline]:.1%}",
    ]


def run_frames(args, name, seed):
    duel, standings = start(args, load(name), seed), []
    for reading in range(1, FRAME_READINGS + 1):
        duel.run_until(args.ticks * reading // FRAME_READINGS)
        standings.append(duel.standing())
    return standings


def frames(args):
    """Time-varying matrices, scored against the current frame: over six points of the run, and at its end."""
    results = each_run(args, run_frames).items()
    print_versus(
        {f"{label}, over the run": [each for run in runs for each in run] for label, runs in results}
    )
    print_versus({f"{label}, at the end": [run[-1] for run in runs] for label, runs in results})


def run_noise(args, name, seed):
    conditions = Conditions(jitter=args.jitter, spikes=args.spikes, loss=args.loss, churn=args.churn)
    return finish(args, start(args, load(name), seed, conditions=conditions))


def noise(args):
    """Jitter and spikes, and loss and churn if asked for, scored against the RTT without noise."""
    print_versus(each_run(args, run_noise))


def run_scale(args, name, seed):
    duel, window = start(args, load(name), seed), math.ceil(args.ticks * SETTLED_SHARE)
    duel.run_until(args.ticks - window)
    before = duel.ours.outcome().bytes_sent.copy()
    standing = finish(args, duel)
    outcome = duel.ours.outcome()
    ages_s = [math.nan] if outcome.age_s is None else outcome.age_s[~duel.ours.links.measured]
    return (
        standing,
        (outcome.bytes_sent - before) / window,
        np.nanquantile(ages_s, (0.5, 0.9)),
        duel.our_cpu_s,
    )


def scale(args):
    """The lead on large networks, and what a host sends in the last sixth of the run."""
    results = each_run(args, run_scale)
    print_versus({label: [run[0] for run in runs] for label, runs in results.items()})
    rows = []
    for label, runs in results.items():
        _, sent, ages_s, cpu_s = zip(*runs, strict=True)
        ages = "{:.0f} / {:.0f}".format(*np.mean(ages_s, axis=0))
        rows.append([label, f"{np.mean(sent):,.0f}", f"{np.max(sent):,.0f}", ages, f"{fmean(cpu_s):.0f}"])
    print_table(
        ("set", "settled bytes a tick, mean host", "busiest host", "age s, p50 / p90", "CPU seconds a run"),
        rows,
    )


def run_directed(args, name, seed):
    matrix = load(name) if args.as_measured else asymmetric(load(name), seed)
    rtt_ms = matrix.directed().rtt_ms[0]
    skew = np.nanmedian((np.abs(rtt_ms - rtt_ms.T) / np.where(rtt_ms > 0, rtt_ms + rtt_ms.T, np.nan)) * 2)
    return finish(args, start(args, matrix, seed, directed=True)), skew


def directed(args):
    """`--directed`, after giving each matrix slow uplinks and routes that differ by direction."""
    results = each_run(args, run_directed)
    print_versus({label: [run[0] for run in runs] for label, runs in results.items()})
    rows = [[label, f"{fmean(run[1] for run in runs):.0%}"] for label, runs in results.items()]
    print_table(("set", "median difference between a pair's directions"), rows)


def run_baselines(args, name, seed):
    matrix, found = load(name), {}
    for algorithm in [algorithm for algorithm in ALGORITHMS if algorithm != "dmfpeer"]:
        simulation = Simulation(matrix, algorithm, ticks=args.ticks, seed=seed)
        simulation.run_until(args.ticks)
        errors = score(simulation.links, simulation.outcome()).all
        found[algorithm] = errors.p50, errors.p90
    return found


def baselines(args):
    """Every baseline with its own defaults: p50 / p90 on all pairs."""
    rows = []
    for label, runs in each_run(args, run_baselines).items():
        means = {name: np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
        rows.append([label, *(f"{p50:.1%} / {p90:.1%}" for p50, p90 in means.values())])
    print_table(("set", *means), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands, add = parser.add_subparsers(required=True), {}
    for command in (table, frames, noise, scale, directed, baselines):
        sub = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        sub.set_defaults(command=command)
        sub.add_argument("matrices", nargs="+", metavar="MATRIX")
        sub.add_argument("--seeds", type=int, default=1 if command is scale else 3)
        sub.add_argument("--ticks", type=int, default=600)
        sub.add_argument("--jobs", type=int, default=1, help="runs at a time")
        if command is not baselines:
            sub.add_argument("--algorithm", choices=ALGORITHMS, default="dmfpeer", help="Vivaldi's opponent")
            sub.add_argument(
                "--set", action="append", default=[], metavar="NAME=VALUE", help="a field of Tuning"
            )
        add[command] = sub.add_argument
    add[table](
        "--every-tick", action="store_true", help="read the lead at every tick, not at a sample of them"
    )
    add[table](
        "--changes",
        type=int,
        default=0,
        metavar="SEEDS",
        help="for this many seeds, keep 3 hosts out, then go on for 420 ticks in which they join, "
        "a host slows down and two regions move apart",
    )
    for name, default in {"jitter": 0.1, "spikes": 0.05, "loss": 0.0, "churn": 0.0}.items():
        add[noise](f"--{name}", type=float, default=default, help="as for `dmfpeer simulate`: %(default)s")
    add[directed]("--as-measured", action="store_true", help="use the matrix's own directions")
    args = parser.parse_args()
    try:
        args.command(args)
    except DmfpeerError as error:
        parser.exit(error.exit_status, f"{error}\n")
