"""Misses and false alarms on RTT time series with labelled change points.

SERIES is as for the filter's benchmark. Two simulated peers probe each other, and each probe reads the next
sample. A rise counts if its median is over the last stretch's by a fifth and by 2 ms. It is named if an
incident is open during it, with an RTT within 10% of its own. An incident is false if, when it started, no
stretch was over its `before_ms` by a tenth.
"""

import argparse
from collections import Counter

import numpy as np
from filter import paths

from dmfpeer.datasets.matrix import LatencyMatrix
from dmfpeer.sim.simulation import Simulation

LONG_SAMPLES = 60  # both ends' follow-ups, and the wait before an incident is listed


def replay(samples, truth, counts):
    simulation = Simulation(LatencyMatrix(("a", "b"), (1 - np.eye(2))[None] * samples[0]))
    read, read_by_tick, named_ms = 0, [], np.full(len(samples), np.nan)

    def probe(_source, _target):
        nonlocal read
        read = min(read + 1, len(samples) - 1)
        return samples[read]

    simulation.links.probe = probe
    while read < len(samples) - 1:
        read_by_tick.append(read)
        simulation.run_until(simulation.tick + 1)
        if opened := [each for each in simulation.mesh.peers[0].view.incidents()[:1] if each.state == "open"]:
            named_ms[read] = opened[0].after_ms

    starts = np.flatnonzero(np.diff(truth)) + 1
    for start, stop in zip(starts, [*starts[1:], len(truth)], strict=False):
        if truth[start] - truth[start - 1] >= max(truth[start - 1] / 5, 2):
            length = f"{'at least' if stop - start >= LONG_SAMPLES else 'under'} {LONG_SAMPLES} samples"
            named = (abs(named_ms[start:stop] / truth[start] - 1) < 0.1).any()
            counts[f"rises of {length}, {'named' if named else 'missed'}"] += 1
    for incident in simulation.incidents(0):
        during = truth[read_by_tick[int(incident.started)] :][: LONG_SAMPLES // 4]
        counts["true incidents" if during.max() > 1.1 * incident.before_ms else "false incidents"] += 1
    counts["samples"] += len(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", metavar="SERIES")
    counts = Counter({"false incidents": 0})
    for samples, truth in paths(np.load(parser.parse_args().series)):
        replay(samples, truth, counts)
    for what, count in sorted(counts.items()):
        print(f"{count:>9,} {what}")
