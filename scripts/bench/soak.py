"""Run real daemons at three times the tick rate through kills, restarts, partitions, loss and queries.

    python scripts/bench soak DATA/multicloud69.npz [--minutes 20]

The first tenth of the run and the last 15% have no faults. In between every packet has a 5% chance of being
lost, and one fault follows another. The exit status is 3 if any check at the end fails.
"""

import collections
import random
import signal
import statistics
import sys
import threading
import time

from emulated_fleet import argument_parser, descriptors, open_network, resident_mib, say, seconds_until
from pages import CHECK_FAILED

from dmfpeer.client import ApiError
from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed.cluster import Cluster
from dmfpeer.testbed.report import Scorer

INTERVAL_S = 1 / 3
LOSS_PERCENT = 5
FAULTS_FROM, FAULTS_UNTIL = 0.1, 0.85  # shares of the run
FAULT_S = (3, 30)  # from too short to be noticed, to long past a verdict of death
RECOVERY_TIMEOUT_S = 90
QUERIES_PER_S = 40
# What counts as flat, and as the first accuracy. Memory is compared with the middle of the run, by when the
# allocator has seen every kind of query and fault.
MAX_GROWTH_MIB, MAX_MORE_DESCRIPTORS = 1.0, 4
MAX_ERROR_RATIO, ERROR_SLACK = 1.25, 0.002
SCORED_PEERS = 5

Sample = collections.namedtuple("Sample", "at_s mib descriptors median p90 unanswered")


class Soak:
    def __init__(self, cluster, options):
        self.cluster, self.network, self.names = cluster, cluster.network, cluster.names
        self.hosts = range(len(self.names))
        self.duration_s = options.minutes * 60
        self.rng = random.Random(options.seed)
        # A restart would hide a leak, so a third of the daemons run from start to end.
        self.spared = self.rng.sample(self.hosts, len(self.hosts) // 3)
        self.mortal = [host for host in self.hosts if host not in self.spared]
        self.down = set()  # stopped on purpose, or still starting
        self.crashes = []
        self.recoveries_s = collections.defaultdict(list)
        self.queries = collections.Counter()
        self.samples = []
        self.scorer = Scorer(cluster)
        self.done = threading.Event()

    def age_s(self):
        return time.monotonic() - self.cluster.started_at

    def run(self):
        load = threading.Thread(target=self.query, daemon=True)
        load.start()
        time.sleep(FAULTS_FROM * self.duration_s)
        self.sample("before the faults")
        self.only_loss()
        faults = [self.kill, self.partition, self.restart, self.silence]
        while self.age_s() < FAULTS_UNTIL * self.duration_s:
            fault = faults[sum(map(len, self.recoveries_s.values())) % len(faults)]
            hit = fault()
            [seconds] = seconds_until([lambda: not self.held_down()], RECOVERY_TIMEOUT_S)
            self.recoveries_s[fault.__name__].append(seconds)
            time.sleep(self.rng.uniform(*FAULT_S) / 3)
            self.sample(f"{fault.__name__} of {hit}; nobody held dead {seconds:.1f} s after it")
        with self.network.faults() as links:
            links.heal()
        time.sleep(max(0, self.duration_s - self.age_s()))
        self.sample("at the end")
        self.queries["load ended early"] = int(not load.is_alive())
        self.done.set()
        load.join()

    def only_loss(self):
        with self.network.faults() as links:
            links.heal()
            links.lose(self.hosts, None, LOSS_PERCENT)

    def kill(self, how=signal.SIGKILL):
        victims = self.rng.sample(self.mortal, self.rng.randint(1, max(1, len(self.hosts) // 10)))
        self.note_crashes()
        self.down.update(victims)
        for host in victims:
            self.cluster.stop(host, how)
            if how == signal.SIGTERM and self.cluster.processes[host].returncode:
                self.crashes.append(f"{self.names[host]}, on SIGTERM: {self.network.last_words(host)}")
        time.sleep(self.rng.uniform(*FAULT_S))
        for host in victims:
            self.cluster.start(host)
        for host in victims:
            self.cluster.wait_for(host)
        self.down.clear()
        return len(victims)

    def restart(self):
        return self.kill(signal.SIGTERM)

    def partition(self, size=None):
        side = self.rng.sample(self.hosts, size or self.rng.randint(2, len(self.hosts) // 2))
        with self.network.faults() as links:
            links.partition(side)
        time.sleep(self.rng.uniform(*FAULT_S))
        self.only_loss()
        return len(side)

    def silence(self):
        return self.partition(size=1)

    def held_down(self):
        """Whether any peer takes another for dead or gone. Under loss a passing suspicion is no fault."""
        for host in self.hosts:
            status = self.cluster.status(host)
            if not status or status["members"]["alive"] + status["members"]["suspect"] < len(self.hosts):
                return True
        return False

    def note_crashes(self):
        for host in self.hosts:
            if not self.cluster.is_running(host):
                self.crashes.append(f"{self.names[host]}: {self.network.last_words(host)}")
                say(f"CRASH of {self.crashes[-1]}")
                self.cluster.start(host)
                self.cluster.wait_for(host)

    def query(self):
        """Each query is on a new connection, so that a descriptor that one leaks would show."""
        rng, names = random.Random(), self.names
        kinds = [
            lambda client: client.distance(*rng.sample(names, 2)),
            lambda client: client.distances(rng.sample(names, 2) for _ in range(100)),
            lambda client: client.nearest(rng.choice(names)),
            lambda client: client.place(rng.sample(names, 3), "quorum"),
            lambda client: client.detour(*rng.sample(names, 2)),
            lambda client: client.matrix(),
            lambda client: client.peers(),
            lambda client: client.status(),
        ]
        due = time.monotonic()
        while not self.done.wait(max(0, due - time.monotonic())):
            due += 1 / QUERIES_PER_S
            host = rng.choice(self.hosts)
            if host in self.down:
                continue
            try:
                with self.cluster.client(host) as client:
                    rng.choice(kinds)(client)
                self.queries["answered"] += 1
            except ApiError as error:
                # A daemon that was killed before it first saved its state must learn the members anew.
                self.queries["unknown host" if error.code == "unknown_host" else "failed"] += 1
            except DmfpeerError:
                self.queries["failed"] += host not in self.down

    def sample(self, event):
        self.note_crashes()
        pids = [self.cluster.processes[host].pid for host in self.spared]
        asked = self.spared[:2] + self.mortal[: SCORED_PEERS - 2]
        scores = [self.scorer.report(host)["all_pairs"] for host in asked]
        sample = Sample(
            self.age_s(),
            [resident_mib(pid) for pid in pids],
            [descriptors(pid) for pid in pids],
            statistics.mean(score["median_error"] for score in scores),
            statistics.mean(score["p90_error"] for score in scores),
            max(score["unanswered"] for score in scores),
        )
        self.samples.append(sample)
        print(
            f"{sample.at_s:5.0f} s  {statistics.median(sample.mib):.2f} MiB  "
            f"{statistics.median(sample.descriptors):.0f} descriptors  "
            f"error {sample.median:.2%} / {sample.p90:.2%}  {sample.unanswered} unanswered  {event}",
            file=sys.stderr,
        )

    def checks(self):
        """Each check's figures, and whether it passed."""
        first, last = self.samples[0], self.samples[-1]
        middle = min(self.samples, key=lambda sample: abs(sample.at_s - self.duration_s / 2))
        logs = [self.network.log_path(host).read_text(errors="replace") for host in self.hosts]
        tracebacks = sum(log.count("Traceback") for log in logs)
        yield f"crashes: {self.crashes or 0}; tracebacks: {tracebacks}", not self.crashes and not tracebacks
        for name, seconds in self.recoveries_s.items():
            figures = f"median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s"
            what = f"from the end of a {name} until no peer holds another dead, {len(seconds)} times"
            yield f"{what}: {figures}", max(seconds) < RECOVERY_TIMEOUT_S
        yield "no peer is left dead", not self.held_down()
        yield f"pairs left without an answer: {last.unanswered}", not last.unanswered
        growth_mib = max(end - start for start, end in zip(middle.mib, last.mib, strict=True))
        medians = ", ".join(f"{statistics.median(sample.mib):.1f}" for sample in (first, middle, last))
        yield (
            f"memory at first, midway and last: {medians} MiB; most growth since midway {growth_mib:.2f} MiB",
            growth_mib <= MAX_GROWTH_MIB,
        )
        before, after = max(first.descriptors), max(last.descriptors)
        yield f"most descriptors at first and last: {before}, {after}", after <= before + MAX_MORE_DESCRIPTORS
        for name in ("median", "p90"):
            before, after = getattr(first, name), getattr(last, name)
            is_back = after <= MAX_ERROR_RATIO * before + ERROR_SLACK
            yield f"{name} error at first and last: {before:.2%}, {after:.2%}", is_back
        yield (
            "queries: " + ", ".join(f"{count:,} {what}" for what, count in (+self.queries).items()),
            not self.queries["failed"] and not self.queries["load ended early"],
        )


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    with open_network(options) as network:
        cluster = Cluster(network, [f"--interval={INTERVAL_S}"])
        cluster.start_all()
        soak = Soak(cluster, options)
        soak.run()
        checks = list(soak.checks())
    say("| check | result |\n| --- | --- |")
    for figures, passed in checks:
        say(f"| {figures} | {'passed' if passed else 'FAILED'} |")
    return 0 if all(passed for _, passed in checks) else CHECK_FAILED
