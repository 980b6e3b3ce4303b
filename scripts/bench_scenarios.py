#!/usr/bin/env python3
"""The scenarios that are too long for the tests, on the virtual network and the synthetic world."""

import argparse
import os
import resource

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from dmfpeer.core.answers import Answers
from dmfpeer.core.cards import DEAD
from dmfpeer.core.directory import SELF
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.sim.links import Conditions, Links
from dmfpeer.sim.network import Mesh

DAY_TICKS = 86_400


def run(mesh, ticks):
    for tick in ticks:
        mesh.links.advance(tick)
        mesh.step(tick)


def week(args):
    """Vectors, memory and error over a week with jitter, spikes and loss."""
    conditions = Conditions(jitter=0.03, spikes=0.02, loss=0.01)
    mesh = Mesh(Links(synthetic_world(args.hosts or 5), 1, conditions), 128, 0)
    pairs = mesh.links.truth_ms > 0
    for day in range(7):
        run(mesh, range(day * DAY_TICKS, (day + 1) * DAY_TICKS))
        error = np.median(np.abs(mesh.outcome().predicted_ms[pairs] / mesh.links.truth_ms[pairs] - 1))
        largest = max(np.abs(peer.directory.vectors).max() for peer in mesh.peers.values())
        memory_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"day {day + 1}: median error {error:.2%}, largest number {largest:.1f}, {memory_mib:.1f} MiB",
            flush=True,
        )


def clouds(args):
    """A firewall goes up between two of three clouds."""
    hosts = args.hosts or 300
    mesh = Mesh(Links(synthetic_world(hosts), 1), 128, 0)
    run(mesh, range(200))
    cloud = np.arange(hosts) % 3
    mesh.links.cut[:] = cloud[:, None] + cloud == 1
    for start in range(200, 500, 30):
        sent = np.mean(mesh.bytes_sent)
        run(mesh, range(start, start + 30))
        across = 0
        for host, peer in mesh.peers.items():
            names = {
                peer.directory.cards[row].name for row in Answers(peer).nearest(SELF, hosts, {}, mesh.now)[0]
            }
            across += sum(Mesh.name(other) in names for other in np.flatnonzero(mesh.links.cut[host]))
        dead = sum(np.count_nonzero(peer.directory.state == DEAD) for peer in mesh.peers.values())
        print(
            f"{start - 170} ticks: {across} of {mesh.links.cut.sum()} cut pairs in `nearest`, "
            f"{dead} verdicts of dead, {(np.mean(mesh.bytes_sent) - sent) / 30:,.0f} bytes a tick",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    scenarios = {scenario.__name__: scenario for scenario in (week, clouds)}
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("--hosts", type=int)
    args = parser.parse_args()
    scenarios[args.scenario](args)


if __name__ == "__main__":
    main()
