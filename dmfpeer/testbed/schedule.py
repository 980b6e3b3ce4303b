"""A scenario's faults, carried out on a running cluster."""

import signal
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from dmfpeer.errors import DmfpeerError
from dmfpeer.sim.scenario import Scenario
from dmfpeer.testbed.cluster import Cluster


def play(
    scenario: Scenario,
    cluster: Cluster,
    tick_s: float,
    daemons_lock: AbstractContextManager[object],
    say: Callable[[str], None],
) -> None:
    """Returns after the last change. Ticks count from when all daemons were up."""
    network = cluster.network
    killed: set[int] = set()

    def running(labels: Sequence[str]) -> list[int]:
        return [host for host, label in enumerate(network.links.labels) if label in labels]

    for tick in scenario.changes():
        time.sleep(max(0, cluster.started_at + tick * tick_s - time.monotonic()))
        effects = scenario.effects(tick, network.links.labels)
        try:
            if scenario.changes_links(tick):
                with network.faults() as links:
                    links.impose(effects.added_ms, effects.loss)
            with daemons_lock:
                for host in effects.killed - killed:
                    cluster.stop(host, signal.SIGKILL)
                for host in killed - effects.killed:
                    if not cluster.is_running(host):
                        cluster.start(host)
        except DmfpeerError as error:
            say(f"tick {tick} of the scenario failed: {error}")
        else:
            for fault in scenario.faults:
                if fault.tick == tick:
                    cluster.note_fault(
                        fault.kind, running(fault.hosts), running(fault.others) if fault.others else None
                    )
            kinds = [fault.kind for fault in scenario.faults if fault.holds(tick)]
            say(f"tick {tick} of the scenario: {', '.join(kinds) or 'no fault'}")
        killed = effects.killed
