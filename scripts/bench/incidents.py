"""How soon and how well faults are named on a synthetic fleet, at a peer that is not involved.

One fleet runs throughout. Several faults are there at a time, in different regions. Each is repaired once
it has been named and has lasted a minute, or at its deadline. With `--trials 0` nothing is injected, and
every incident but a death is false.
"""

import argparse
import itertools
import random
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from accuracy import print_table

from dmfpeer.datasets.fleet import LEVELS, SHAPES, synthetic_fleet
from dmfpeer.sim.links import Conditions
from dmfpeer.sim.scenario import Fault, Scenario
from dmfpeer.sim.simulation import Simulation

EXTENTS = ("host", "rack", "zone", "zone pair", "region pair")
DEADLINES = {"slow": 60, "cut": 60, "loss 5%": 120, "loss 1%": 600}
CASES = [(kind, extent) for kind in ("slow", "cut", "loss 5%") for extent in EXTENTS]
CASES += [("loss 1%", "zone"), ("loss 1%", "region pair")]
CLOSING_TICKS, LASTING_TICKS, OVERLAP = 120, 60, 0.8
ASKED_PEERS, ASKED_PAIRS = 20, 500
HEADER = (
    "fault",
    "of a",
    "named in time",
    "median s to name it",
    f"closed within {CLOSING_TICKS} s of repair",
    "median s to close it",
    f"pairs within 5% after {LASTING_TICKS} s",
)


@dataclass
class Trial:
    kind: str
    extent: str
    fault: Fault
    regions: set
    pairs: np.ndarray
    incident: str | None = None
    named_after: int | None = None
    repaired: int | None = None
    closed_after: int | None = None
    right_share: float | None = None  # of the affected pairs after a minute, at the worst peer asked

    def __str__(self):
        where = f"{self.fault.hosts[0]} ({len(self.fault.hosts)} by {len(self.fault.others or ()) or 'all'})"
        size = f" {self.fault.ms:.1f} ms" if self.fault.ms else ""
        return (
            f"tick {self.fault.tick}: {self.kind}{size}, {self.extent} of {where}: "
            f"named after {self.named_after}, closed after {self.closed_after}"
            + ("" if self.right_share is None else f", {self.right_share:.0%} right")
        )


def median_text(seconds):
    return f"{np.median(seconds):.0f}".replace("inf", "never")


class Bench:
    def __init__(self, args):
        self.fleet = synthetic_fleet(args.hosts, args.seed, args.shape)
        self.names = self.fleet.matrix.names
        self.tags = {key: np.array([self.fleet.tags[name][key] for name in self.names]) for key in LEVELS}
        conditions = Conditions(jitter=0.02, spikes=0.005, loss=0.001, churn=args.churn)
        scenario = Scenario(self.fleet.tags if args.tags else {})
        self.simulation = Simulation(
            self.fleet.matrix, seed=args.seed, conditions=conditions, scenario=scenario
        )
        self.rng, self.links = random.Random(args.seed), self.simulation.links
        self.observer = self.rng.choice(
            np.flatnonzero(self.tags["region"] == self.tags["region"][0]).tolist()
        )
        self.active, self.done, self.most_probes = [], [], 0

    def draw(self, kind, extent):
        """None if this draw would involve the observer, or share a region with another fault."""
        key = extent.split()[0]
        values = np.array(self.names) if key == "host" else self.tags[key]
        first, second = (values == value for value in self.rng.sample(sorted(set(values)), 2))
        if extent == "zone pair" and self.rng.random() < 0.5:  # half of them within a region
            beside = (self.tags["region"] == self.tags["region"][first.argmax()]) & ~first
            second = values == self.rng.choice(values[beside if beside.any() else second].tolist())
        involved = first | second if "pair" in extent else first
        regions = set(self.tags["region"][involved])
        if involved[self.observer] or any(regions & trial.regions for trial in self.active):
            return None
        hosts, others = (tuple(np.array(self.names)[side].tolist()) for side in (first, second))
        others = others if "pair" in extent else None
        size = {"percent": float(kind[5:-1])} if kind.startswith("loss") else {}
        if kind == "slow":  # half of them are the least that must be named
            least_ms = max(2, self.fleet.matrix.rtt_ms[0][np.ix_(first, second)].min() / 5 if others else 0)
            size = {"ms": float(least_ms + self.rng.choice([0, self.rng.uniform(0, 40)]))}
        fault = Fault(self.simulation.tick, kind.split()[0], hosts, others, **size)
        return Trial(kind, extent, fault, regions, fault.affected(self.names))

    def impose(self):
        faults = tuple(trial.fault for trial in self.active if trial.repaired is None)
        self.links.impose(*Scenario(faults=faults).effects(self.simulation.tick, self.names)[:2])

    def step(self):
        before = self.links.probes.copy()
        self.simulation.run_until(self.simulation.tick + 1)
        self.most_probes = max(self.most_probes, (self.links.probes - before).max())
        listed = {each.id: each for each in self.simulation.incidents(self.observer)} if self.active else {}
        for trial in list(self.active):
            self.follow(trial, listed, self.simulation.tick)

    def follow(self, trial, listed, tick):
        age = tick - trial.fault.tick
        if trial.repaired is None:
            for each in listed.values():
                if not trial.incident and each.state == "open" and self.names_it(each, trial):
                    trial.incident, trial.named_after = each.id, age
            if age == LASTING_TICKS and trial.kind == "slow" and trial.extent != "host":
                trial.right_share = self.right_share(trial)
            if age >= (LASTING_TICKS if trial.incident else 1.25 * DEADLINES[trial.kind]):
                trial.repaired = tick
                self.impose()
        elif trial.incident in listed and listed[trial.incident].ended and trial.closed_after is None:
            trial.closed_after = tick - trial.repaired
        elif tick - trial.repaired > (trial.closed_after or 1.25 * CLOSING_TICKS) + 20:
            self.active.remove(trial)
            self.done.append(trial)
            print(trial, file=sys.stderr)

    def names_it(self, incident, trial):
        """A host that is cut off from everyone cannot be told from one that is down."""
        alone = trial.kind == "cut" and len(trial.fault.hosts) == 1 and not trial.fault.others
        if incident.kind != ("down" if alone else trial.fault.kind):
            return False
        reported = Fault(0, "cut", incident.hosts, incident.others).affected(self.names)
        return (reported & trial.pairs).sum() >= OVERLAP * (reported | trial.pairs).sum()

    def right_share(self, trial):
        """Pairs that another fault lies on, or has just left, are not asked about."""
        pairs, mesh = trial.pairs.copy(), self.simulation.mesh
        cut_off = set()
        for other in self.active:
            pairs &= ~other.pairs | (other is trial)
            cut_off |= set(other.fault.hosts) if other.kind == "cut" else set()
        a, b = np.array(self.rng.choices(np.argwhere(pairs), k=ASKED_PAIRS)).T
        shares = []
        for host in self.rng.sample(
            [h for h, name in enumerate(self.names) if name not in cut_off], ASKED_PEERS
        ):
            view = mesh.peers[host].view
            ends = (np.array([view.resolve(mesh.name(end)) for end in side]) for side in (a, b))
            shares.append(
                np.mean(abs(view.distances(*ends, mesh.now).rtt_ms / self.links.truth_ms[a, b] - 1) <= 0.05)
            )
        return min(shares)

    def run_trials(self, cases, at_once):
        while cases or self.active:
            if cases and len(self.active) < at_once and (trial := self.draw(*cases[-1])):
                cases.pop()
                self.active.append(trial)
                self.impose()
            self.step()

    def rest(self, ticks, restarts):
        """A rolling restart stops one daemon cleanly every ten ticks, and starts it on its saved state."""
        mesh, stopped = self.simulation.mesh, {}
        for tick in range(ticks):
            host, phase = divmod(tick - ticks // 2, 10)
            if restarts and 0 <= host < len(self.names) and phase == 0 and mesh.runs(host):
                stopped[host] = mesh.stop(host)
            elif phase == 5 and host in stopped:
                mesh.start(host, join=host).restore(stopped.pop(host), mesh.now, 5)
            self.step()
            if tick % 1800 == 1799:
                kinds = Counter(each.kind for each in self.simulation.incidents(self.observer))
                print(f"incidents after {tick + 1} ticks: {dict(kinds)}", file=sys.stderr)

    def outage(self, ticks=150):
        """A random half of the hosts go silent at once."""
        mesh, lost = self.simulation.mesh, self.rng.sample(range(len(self.names)), len(self.names) // 2)
        self.links.up[[host for host in lost if host != self.observer]] = False
        probes, sent = self.links.probes.copy(), np.array(mesh.bytes_sent)
        for _ in range(ticks):
            self.step()
        probes, sent = (
            (now - then)[self.links.up] / ticks
            for now, then in ((self.links.probes, probes), (mesh.bytes_sent, sent))
        )
        print(
            f"With half of the fleet silent, a host sent {probes.mean():.2f} probes "
            f"and {sent.mean():,.0f} bytes a tick."
        )

    def report(self):
        by_case = defaultdict(list)
        for trial in self.done:
            by_case[trial.kind, trial.extent].append(trial)
        rows = []
        for (kind, extent), trials in sorted(by_case.items(), key=lambda each: CASES.index(each[0])):
            named = [np.inf if t.named_after is None else t.named_after for t in trials]
            closed = [np.inf if t.closed_after is None else t.closed_after for t in trials if t.incident]
            right = [t.right_share for t in trials if t.right_share is not None]
            rows.append([
                kind, extent,
                f"{sum(s <= DEADLINES[kind] for s in named)} of {len(named)} within {DEADLINES[kind]} s",
                median_text(named),
                f"{sum(s <= CLOSING_TICKS for s in closed)} of {len(closed)}",
                median_text(closed) if closed else "", f"{min(right):.0%}" if right else "",
            ])  # fmt: skip
        if rows:
            print_table(HEADER, rows)
        named = {trial.incident for trial in self.done}
        extra = [each for each in self.simulation.incidents(self.observer) if each.id not in named]
        churned = [each for each in extra if each.kind == "down" and self.links.conditions.churn]
        print(f"No host sent more than {self.most_probes} probes in a tick.")
        if self.links.conditions.churn:
            print(f"Incidents for hosts that were down: {len(churned)}")
        print(f"Incidents that match no fault of the trials: {len(extra) - len(churned)}")
        for each in (each for each in extra if each not in churned):
            print(f"  tick {each.started:.0f} to {each.ended and round(each.ended)}: {each.summary}")


def parser():
    found = argparse.ArgumentParser(description=__doc__)
    found.add_argument("--hosts", type=int, default=200)
    found.add_argument("--shape", choices=SHAPES, default="regions")
    found.add_argument("--seed", type=int, default=0)
    found.add_argument("--tags", action="store_true", help="give the peers their tags")
    found.add_argument("--rest", type=int, default=600, help="ticks before the first fault")
    found.add_argument("--churn", type=float, default=0.0, help="as in `dmfpeer simulate`")
    found.add_argument("--restart", action="store_true", help="restart every daemon in turn while at rest")
    found.add_argument("--trials", type=int, default=10, help="of each kind and extent")
    found.add_argument("--kinds", nargs="+", choices=DEADLINES, default=list(DEADLINES))
    found.add_argument("--extents", nargs="+", choices=EXTENTS, default=EXTENTS)
    found.add_argument("--at-once", type=int, default=4, help="faults")
    found.add_argument("--outage", action="store_true", help="end with an outage of half the fleet")
    return found


def trials(bench, args):
    cases = [(kind, extent) for kind, extent in CASES if kind in args.kinds and extent in args.extents]
    rounds = (bench.rng.sample(cases, len(cases)) for _ in range(args.trials))
    bench.run_trials(list(itertools.chain.from_iterable(rounds)), args.at_once)
    if args.outage:
        bench.outage()
    bench.report()


def main():
    args = parser().parse_args()
    bench = Bench(args)
    bench.rest(args.rest, args.restart)
    print(
        f"With no fault, a host sent {bench.links.probes.mean() / args.rest:.2f} probes a tick.", flush=True
    )
    trials(bench, args)
