"""A running testbed, on namespaces or under Compose: its progress, and the actions it can be asked for."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from dmfpeer.client import API_PORT
from dmfpeer.errors import DmfpeerError, InputError
from dmfpeer.sim.scenario import Scenario
from dmfpeer.testbed.cluster import Cluster
from dmfpeer.testbed.demo import Demo
from dmfpeer.testbed.display import progress_line
from dmfpeer.testbed.report import Scorer
from dmfpeer.testbed.schedule import play

PROGRESS_EVERY_S = 5.0
IDLE_EVERY_S = 30.0  # well within the time for which a peer keeps a measurement


class Session:
    def __init__(self, cluster: Cluster, say: Callable[[str], None], read: dict[str, Any]) -> None:
        """`read` says where the delays came from, and is part of every report."""
        self._read = read
        self._cluster = cluster
        self._network = cluster.network
        self._find = cluster.network.links.find
        self._say = say
        self._scorer = Scorer(cluster)
        self._daemons_lock = threading.Lock()
        self.demo = Demo(cluster, say)

    def publish_api(self, port: int | None, address: str) -> str:
        """Forward a port to the first peer's API: by default the usual one, or else a free one."""
        try:
            return self._network.expose(
                0, self._network.api_port, (address, API_PORT if port is None else port)
            )
        except OSError as error:
            if port is None:
                return self._cluster.api(0)
            cause = os.strerror(error.errno or 0)
            raise DmfpeerError(f"cannot listen on {address}:{port} ({cause}): pass another --port") from None

    def start(self) -> None:
        began = last_said = time.monotonic()
        peers = len(self._cluster.names)

        def on_progress(answering: int) -> None:
            nonlocal last_said
            if answering == peers or time.monotonic() - last_said > PROGRESS_EVERY_S:
                last_said = time.monotonic()
                self._say(f"{answering} of {peers} daemons up after {last_said - began:.0f} s.")

        with self._daemons_lock:
            self._cluster.start_all(on_progress)

    def play(self, scenario: Scenario, tick_s: float) -> None:
        """Carry out the scenario's faults in the background."""
        arguments = scenario, self._cluster, tick_s, self._daemons_lock, self._say
        threading.Thread(target=play, args=arguments, daemon=True).start()

    def watch(self, duration_s: float, asked: int | None = None) -> dict[str, Any]:
        """Show progress until the cluster is that old, and return the report of that moment."""
        while (age_s := time.monotonic() - self._cluster.started_at) < duration_s:
            time.sleep(min(PROGRESS_EVERY_S - age_s % PROGRESS_EVERY_S, duration_s - age_s))
            if time.monotonic() - self._cluster.started_at < duration_s:
                try:
                    self._say(progress_line(self._scorer.report(asked)))
                except DmfpeerError as error:  # a fault took the peer away in mid-question
                    self._say(str(error))
        return self._scorer.report(asked) | self._read

    def idle(self) -> None:
        """Never returns. It keeps noting which pairs get measured, since a peer forgets old measurements."""
        while True:
            time.sleep(IDLE_EVERY_S)
            self._scorer.note_measured()

    def perform(self, action: str, **arguments: Any) -> Any:
        """Carry out a request from the control socket."""
        actions: dict[str, Callable[..., Any]] = {
            "report": self._report,
            "hosts": self._hosts,
            "command": self._command,
            "fault": self._fault,
            "kill": self._kill,
            "restart": self._restart,
            "stop": self._stop,
        }
        return actions[action](**arguments)

    def _report(self, asked: str | None) -> dict[str, Any]:
        return self._scorer.report(self._find(asked)[0] if asked else None) | self._read

    def _hosts(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "address": self._network.address(host),
                "running": self._cluster.is_running(host),
                "log": self._network.log_location(host),
            }
            for host, name in enumerate(self._cluster.names)
        ]

    def _command(self, host: str, arguments: list[str]) -> list[str]:
        hosts = self._find(host)
        if len(hosts) > 1:
            raise InputError(f"{host!r} matches {len(hosts)} hosts: name one")
        return self._network.command(hosts[0], arguments)

    def _fault(self, kind: str, hosts: list[str], other: str | None = None, amount: float = 0) -> str:
        these, those = self._find(*hosts), self._find(other) if other else None
        self.demo.cancel()
        with self._network.faults() as links:
            before = links.rtt_ms.copy(), links.loss.copy()
            match kind:
                case "slow":
                    links.slow(these, those, amount)
                case "loss":
                    links.lose(these, those, amount)
                case "cut":
                    links.cut(these, those)
                case "partition":
                    links.partition(these)
                case "heal":
                    links.heal()
            pairs = ((links.rtt_ms != before[0]) | (links.loss != before[1])).sum() // 2
        if kind == "partition":
            those = [host for host in range(len(links.names)) if host not in these]
        if pairs and kind != "heal":
            self._cluster.note_fault(kind, these, those)
        return self._announce(f"{kind}: {pairs} {'pair' if pairs == 1 else 'pairs'} changed")

    def _kill(self, hosts: list[str]) -> str:
        found = self._find(*hosts)
        self.demo.cancel()
        with self._daemons_lock:
            for host in found:
                self._cluster.stop(host, signal.SIGKILL)
        self._cluster.note_fault("kill", found)
        return self._announce(f"killed {self._list(found)}")

    def _restart(self, hosts: list[str]) -> str:
        found = self._find(*hosts)
        self.demo.cancel()
        with self._daemons_lock:
            for host in found:
                self._cluster.stop(host)
                self._cluster.start(host)
                self._cluster.wait_for(host)
        return self._announce(f"restarted {self._list(found)}")

    def _stop(self) -> None:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        threading.Event().wait()  # the connection closes with the process, once all is cleaned up

    def _list(self, hosts: list[int]) -> str:
        return ", ".join(self._cluster.names[host] for host in hosts)

    def _announce(self, event: str) -> str:
        self._say(event)
        return event
