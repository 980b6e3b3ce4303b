"""The RTT that daemons measure, against the system's ping and the matrix, on the emulated network.

In the second run every daemon is frozen for 10 ms of each 15, which stalls its event loop in mid-probe.
"""

import argparse
import re
import signal
import statistics
import subprocess
import time

from dmfpeer.datasets.world import synthetic_world
from dmfpeer.testbed.cluster import Cluster
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.local import Namespaces

STALL_S, RUN_S = 0.010, 0.005


def compare(peers: int, duration_s: int, stalled: bool) -> None:
    with Namespaces(Links(synthetic_world(peers), jitter=0)) as network:
        cluster = Cluster(network)
        cluster.start_all()
        # One ping a run, because only the summary keeps microseconds: a reply's line has three digits.
        command = ["sh", "-c", f"for _ in $(seq {duration_s}); do ping -nqc1 $0 & sleep 1; done; wait"]
        pairs = [(host, (host + 1) % peers) for host in range(peers)]
        pings = [network.spawn(a, [*command, network.address(b)], stdout=subprocess.PIPE) for a, b in pairs]
        steps = [(signal.SIGSTOP, STALL_S), (signal.SIGCONT, RUN_S)] if stalled else [(0, 1)]
        while any(ping.poll() is None for ping in pings):
            for signal_number, pause_s in steps:
                for process in cluster.processes.values():
                    process.send_signal(signal_number)
                time.sleep(pause_s)

        daemon_gaps_ms, ping_gaps_ms = [], []
        for (a, b), ping in zip(pairs, pings, strict=True):
            summaries = re.findall(rb"= ([\d.]+)/", ping.communicate()[0])
            ping_ms = statistics.median(map(float, summaries))
            with cluster.client(a) as client:
                answer = client.distance(None, network.names[b])
            assert answer["source"] == "measured", answer
            daemon_gaps_ms.append(abs(answer["rtt_ms"] - ping_ms))
            ping_gaps_ms.append(abs(ping_ms - network.links.truth_ms[a, b]))
        print(f"{'stalled' if stalled else 'idle'}, {network.router.shaping}, {len(pairs)} pairs:")
        for label, gaps_ms in (("daemon to ping", daemon_gaps_ms), ("ping to matrix", ping_gaps_ms)):
            print(f"  {label}: median {statistics.median(gaps_ms):.3f} ms, largest {max(gaps_ms):.3f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, default=8)
    parser.add_argument("--duration", type=int, default=30, choices=range(10, 121), metavar="SECONDS")
    options = parser.parse_args()
    for stalled in (False, True):
        compare(options.peers, options.duration, stalled)
