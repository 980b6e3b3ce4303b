"""The scenarios that are too long for the tests, on the virtual network and the synthetic world."""

import argparse
import resource

import numpy as np

from dmfpeer.core.columns import SELF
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
        fits = [peer.view.status.of_self(mesh.now)["vectors"] for peer in mesh.peers.values()]
        largest = max(np.abs([*fit["x"], *fit["y"], fit["x_bias"], fit["y_bias"]]).max() for fit in fits)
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
                peer.view.cards[row].name
                for row in peer.view.nearest(SELF, hosts, peer.view.select({}), mesh.now)[0]
            }
            across += sum(Mesh.name(other) in names for other in np.flatnonzero(mesh.links.cut[host]))
        dead = sum(peer.view.status.member_counts()["dead"] for peer in mesh.peers.values())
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
