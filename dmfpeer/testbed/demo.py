"""The demo: a fault that no daemon is told of, and the first peer's account of it."""

import threading
import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from dmfpeer.client import Incident
from dmfpeer.errors import DmfpeerError
from dmfpeer.incident_text import incident_line
from dmfpeer.testbed.cluster import Cluster
from dmfpeer.testbed.injected import Injected

# The fault adds half to the RTT, and at least this much.
LEAST_ADDED_MS = 40
PATIENCE_TICKS = 180
# How long the fault stays once it is named: time to see it on the page, and for Prometheus's alert to fire.
SHOWN_TICKS = 100


class Demo:
    def __init__(self, cluster: Cluster, say: Callable[[str], None]) -> None:
        self._cluster, self._say = cluster, say
        self._cancelled = threading.Event()
        self._lock = threading.Lock()
        self._in_place = False

    def run(self, tick_s: float, watched: bool) -> None:
        """Returns once the fault is named. If `watched`, it goes on to the repair and the incident's end."""
        with self._lock:
            if self._cancelled.is_set():
                return
            fault = self._inject()
        if not self._show(fault, "open", tick_s) or not watched:
            return
        self._say(
            f"The fault stays for {SHOWN_TICKS * tick_s:.0f} s: see the web page, or `dmfpeer incidents`."
        )
        if not self._cancelled.wait(SHOWN_TICKS * tick_s):
            self._repair()
            self._show(fault, "closed", tick_s)

    def cancel(self) -> None:
        """Leave the network to the user's own faults."""
        self._cancelled.set()
        self._repair()

    def _inject(self) -> Injected:
        cluster = self._cluster
        where, hosts, others = self._choose()
        with cluster.network.faults() as links:
            rtt_ms = np.median(links.rtt_ms[np.ix_(hosts, others or range(len(links.names)))])
            added_ms = max(round(rtt_ms / 2), LEAST_ADDED_MS)
            links.slow(hosts, others, added_ms)
        self._in_place = True
        self._say(f"\nNow a fault, of which no daemon is told: {added_ms} ms more {where}.")
        return cluster.note_fault("slow", hosts, others)

    def _choose(self) -> tuple[str, list[int], list[int] | None]:
        """The two largest regions but the first peer's, or else the last host and everyone."""
        names = self._cluster.names
        regions = [self._cluster.tags(host).get("region") for host in range(len(names))]
        largest = Counter(region for region in regions if region not in (None, regions[0])).most_common(2)
        if len(largest) < 2:
            return f"between {names[-1]} and everyone", [len(names) - 1], None
        (a, _), (b, _) = largest
        hosts, others = ([host for host, its in enumerate(regions) if its == region] for region in (a, b))
        return f"between the regions {a} and {b}", hosts, others

    def _repair(self) -> None:
        with self._lock:
            if self._in_place:
                with self._cluster.network.faults() as links:
                    links.heal()
                self._in_place = False
                self._say("The demo's fault is repaired.")

    def _show(self, fault: Injected, state: str, tick_s: float) -> bool:
        """Wait for the first peer to list the fault in this state, and say whether it did."""
        began, names = time.monotonic(), self._cluster.names
        while not self._cancelled.wait(tick_s):
            waited_s = time.monotonic() - began
            listed = self._listed()
            if any(each["state"] == state and fault.is_named_by(each, names) for each in listed):
                self._say(f"{waited_s:.0f} s later, `dmfpeer incidents` on {names[0]} says:")
                for incident in listed:
                    self._say(f"  {incident_line(incident)}")
                return True
            if waited_s > PATIENCE_TICKS * tick_s:
                self._say(f"After {waited_s:.0f} s, {names[0]} does not list the fault as {state}.")
                self._repair()
                break
        return False

    def _listed(self) -> list[Incident]:
        try:
            with self._cluster.client(0) as client:
                return client.incidents()
        except DmfpeerError:  # the user may have just killed it
            return []
