"""Time how soon real daemons, at their default settings, answer rightly after a fault.

    python scripts/bench faults DATA/multicloud69.npz
    python scripts/bench faults DATA/multicloud69.npz --peers 12 --only cut

Each fault hits hosts drawn at random. The exit status is 3 if any trial takes longer than is allowed.
"""

import functools
import random
import signal
import sys
import time

import numpy as np
from emulated_fleet import argument_parser, format_seconds, open_network, say, seconds_until
from pages import CHECK_FAILED

from dmfpeer.testbed.cluster import Cluster

GONE_ALLOWED_S = BACK_ALLOWED_S = 20
CUT_ALLOWED_S, SMALL_CUT_ALLOWED_S, SMALL_PEERS = 120, 60, 12
SLOW_ALLOWED_S, SLOW_BY_MS, SLOW_ERROR = 90, 80, 0.1
PATIENCE = 3  # times what is allowed, so that a miss has a figure too
REST_S = 5


class Faults:
    def __init__(self, cluster, options):
        self.cluster, self.network, self.names = cluster, cluster.network, cluster.names
        self.hosts = range(len(self.names))
        self.clients = [cluster.client(host) for host in self.hosts]
        self.rng = random.Random(options.seed)
        self.trials = options.trials
        self.missed = False

    def report(self, fault, until, seconds, allowed_s):
        missed = max(seconds) > allowed_s
        self.missed |= missed
        say(f"| {fault} | {until} | {format_seconds(seconds)} |")
        if missed:
            print(f"{fault}: over the {allowed_s} s that are allowed", file=sys.stderr)

    def others(self, *hosts):
        return [host for host in self.hosts if host not in hosts]

    def all_list(self, victims, wanted):
        """Whether the victims are in, or out of, every peer's ranking for itself and for one other host."""
        reachable = np.isfinite(self.network.links.matrix_ms[victims]).all(axis=0)
        origins = [host for host in self.others(*victims) if reachable[host]]
        for index, host in enumerate(origins):
            for origin in (host, origins[index - 1]):
                peers = self.clients[host].nearest(self.names[origin], len(self.names))["peers"]
                listed = {peer["name"] for peer in peers}
                if any((self.names[victim] in listed) != wanted for victim in victims):
                    return False
        return True

    def crash(self, silent, at_once=1):
        """A dead process's kernel still answers pings and refuses connections; a silent host does neither."""
        gone, back = [], []
        for _ in range(self.trials):
            victims = self.rng.sample(self.hosts, at_once)
            if not self.all_list(victims, True):
                sys.exit("a host was out of a ranking before its fault")
            with self.network.faults() as links:
                if silent:
                    links.cut(victims, None)
            for victim in victims:
                self.cluster.stop(victim, signal.SIGKILL)
            gone += seconds_until(
                [functools.partial(self.all_list, victims, False)], PATIENCE * GONE_ALLOWED_S
            )
            # Left down until everyone has given it up: coming back from that is the harder case.
            time.sleep(GONE_ALLOWED_S - min(gone[-1], GONE_ALLOWED_S))
            self.heal()
            for victim in victims:
                self.cluster.start(victim)
            back += seconds_until(
                [functools.partial(self.all_list, victims, True)], PATIENCE * BACK_ALLOWED_S
            )
            time.sleep(REST_S)
        hosts = "one host" if at_once == 1 else f"{at_once} hosts at once"
        fault = f"silence of {hosts}" if silent else f"`kill -9` on {hosts}"
        self.report(fault, "out of `nearest` at every other peer", gone, GONE_ALLOWED_S)
        self.report("the restart after it", "back in `nearest` at every peer", back, BACK_ALLOWED_S)

    def cut(self):
        """One pair for each trial, all at once, with no host in two of them."""
        ends = self.rng.sample(self.hosts, 2 * self.trials)
        pairs = list(zip(ends[::2], ends[1::2], strict=True))

        def all_say(a, b, unreachable):
            answers = (
                self.clients[host].distance(self.names[a], self.names[b]) for host in self.others(a, b)
            )
            return all((answer["source"] == "unreachable") == unreachable for answer in answers)

        allowed_s = SMALL_CUT_ALLOWED_S if len(self.names) <= SMALL_PEERS else CUT_ALLOWED_S
        with self.network.faults() as links:
            for a, b in pairs:
                links.cut([a], [b])
        seconds = seconds_until([functools.partial(all_say, *p, True) for p in pairs], PATIENCE * allowed_s)
        self.report("a pair is cut", "every third peer answers `unreachable`", seconds, allowed_s)
        self.heal()
        seconds = seconds_until([functools.partial(all_say, *p, False) for p in pairs], PATIENCE * allowed_s)
        self.report("the pair is mended", "no third peer answers `unreachable`", seconds, np.inf)

    def slow(self):
        """Hosts stay slow, so that no trial overlaps the recovery from the one before."""

        def within(victim, asked, share):
            ends = self.others(victim, asked)
            answers = self.clients[asked].distances((self.names[victim], self.names[end]) for end in ends)
            answered_ms = np.array([answer["rtt_ms"] for answer in answers], dtype=float)
            true_ms = self.network.links.truth_ms[victim, ends]
            return np.mean((np.abs(answered_ms / true_ms - 1) <= SLOW_ERROR)[np.isfinite(true_ms)]) >= share

        shares = {"half": 0.5, "nine in ten": 0.9, "all": 1.0}
        trials = []
        for victim in self.rng.sample(self.hosts, self.trials):
            asked = self.rng.choice(self.others(victim))
            with self.network.faults() as links:
                links.slow([victim], None, SLOW_BY_MS)
            conditions = [functools.partial(within, victim, asked, share) for share in shares.values()]
            trials.append(seconds_until(conditions, PATIENCE * SLOW_ALLOWED_S))
            time.sleep(REST_S)
        for label, seconds in zip(shares, zip(*trials, strict=True), strict=True):
            until = f"a third peer has {label} of its pairs within {SLOW_ERROR:.0%}"
            self.report(f"a host becomes {SLOW_BY_MS} ms slower", until, seconds, SLOW_ALLOWED_S)

    def heal(self):
        with self.network.faults() as links:
            links.heal()


def main():
    scenarios = {
        "kill": lambda faults: faults.crash(silent=False),
        "silence": lambda faults: faults.crash(silent=True),
        "mass-kill": lambda faults: faults.crash(silent=False, at_once=len(faults.hosts) // 3),
        "cut": Faults.cut,
        "slow": Faults.slow,
    }
    parser = argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=scenarios, default=list(scenarios))
    parser.add_argument("--trials", type=int, default=3, help="of each fault")
    parser.add_argument("--settle", type=float, default=120, help="seconds before the first fault")
    options = parser.parse_args()
    with open_network(options) as network:
        cluster = Cluster(network)
        cluster.start_all()
        time.sleep(options.settle)
        faults = Faults(cluster, options)
        say("| fault | time until | trials |\n| --- | --- | --- |")
        for name, scenario in scenarios.items():
            if name in options.only:
                scenario(faults)
    return CHECK_FAILED if faults.missed else 0
