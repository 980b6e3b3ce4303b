"""One peer's answers for every pair, scored against the RTT that the network really has."""

import itertools
import time
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmfpeer.errors import DmfpeerError
from dmfpeer.sim.algorithm import Observed
from dmfpeer.sim.scores import answer_bands
from dmfpeer.testbed.cluster import Cluster
from dmfpeer.testbed.injected import outcomes

SOURCES = {"m": "measured", "p": "predicted", "u": "unreachable", "?": "unknown"}
MIN_TRUE_MS = 0.05  # about the RTT of a bare veth: a matrix's 0 ms cannot be emulated, nor divided by
SHORT_MS = 1.0  # on shorter paths, the emulated jitter is too small to hide the network's own delay


class Scorer:
    """Remembers each pair that a peer ever held a measurement of or had as a neighbor, to score the rest."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._index = {name: host for host, name in enumerate(cluster.names)}
        self._measured = np.zeros((len(cluster.names),) * 2, dtype=bool)

    def report(self, asked: int | None = None) -> dict[str, Any]:
        """What `dmfpeer testbed report --json` prints. By default the first running peer is asked."""
        cluster, network = self._cluster, self._cluster.network
        running = np.array([cluster.is_running(host) for host in range(len(cluster.names))])
        witness = self._bystander(running) if asked is None else asked
        asked = int(running.argmax()) if asked is None else asked
        if not running[asked]:
            name = cluster.names[asked]
            raise DmfpeerError(f"{name} is not running: 'dmfpeer testbed restart {name}' starts it")
        elapsed_s = time.monotonic() - cluster.started_at
        observed, predicted_ms, sources = self._ask(asked)
        answered_ms = observed.rtt_ms
        # Read after the answers, so that a pair measured meanwhile is not taken for an unmeasured one.
        self.note_measured()

        pairs = np.triu(np.ones_like(self._measured), 1)
        emulated = network.router is not None
        true_ms = np.where(np.outer(running, running) & emulated, network.links.truth_ms, np.nan)
        scored = pairs & np.isfinite(true_ms)
        broken = pairs & ~scored & emulated
        # Links and queues add a little to every RTT, which is as much as a whole path within a rack.
        excess_ms = (answered_ms - true_ms)[scored & (sources == "m") & (true_ms < SHORT_MS)]
        own_delay_ms = max(0.0, float(np.median(excess_ms))) if excess_ms.size else None
        real_ms = np.maximum(true_ms + (own_delay_ms or 0), MIN_TRUE_MS)
        return {
            "network": network.description,
            "shaping": network.router.shaping if network.router else "none",
            "peers": len(running),
            "running": int(running.sum()),
            "asked": cluster.names[asked],
            "elapsed_s": round(elapsed_s, 1),
            "own_delay_ms": own_delay_ms,
            "all_pairs": _score(answered_ms, real_ms, scored),
            "unmeasured_pairs": _score(answered_ms, real_ms, scored & ~self._measured),
            "model_alone": _score(predicted_ms, real_ms, scored),
            "bands": [asdict(band) for band in answer_bands(real_ms, observed, scored, true_ms)],
            "broken_pairs": {"pairs": int(broken.sum()), "noticed": int((sources[broken] == "u").sum())},
            **self._incidents(witness),
            "pairs": [
                {
                    "from": cluster.names[i],
                    "to": cluster.names[j],
                    "true_ms": _number(true_ms[i, j]),
                    "rtt_ms": _number(answered_ms[i, j]),
                    "predicted_ms": _number(predicted_ms[i, j]),
                    "source": SOURCES[sources[i, j]],
                    "measured": bool(self._measured[i, j]),
                }
                for i, j in np.argwhere(pairs).tolist()
            ],
        }

    def _bystander(self, running: NDArray[np.bool_]) -> int:
        """The first peer that answers, among those that the fewest faults have involved."""
        names, faults = self._cluster.names, self._cluster.faults
        involved = [sum(fault.involves(name) for fault in faults) for name in names]
        hosts = sorted(np.flatnonzero(running).tolist(), key=involved.__getitem__)
        return next((host for host in hosts if self._cluster.status(host)), int(running.argmax()))

    def _incidents(self, witness: int) -> dict[str, Any]:
        cluster = self._cluster
        with cluster.client(witness) as client:
            incidents = client.incidents(since=0)
        return {
            "incidents_from": cluster.names[witness],
            "incidents": incidents,
            "faults": outcomes(list(cluster.faults), incidents, cluster.names),
        }

    def _ask(self, asked: int) -> tuple[Observed, NDArray[np.float64], NDArray[np.str_]]:
        """The peer's matrix, in the testbed's order. A host that it has not heard of is unknown."""
        with self._cluster.client(asked) as client:
            matrix = client.matrix(predicted=True)
            # The matrix leaves these out; asked about one, the peer answers "unreachable".
            down = {peer["name"] for peer in client.peers() if peer["state"] in ("dead", "left")}
            theirs = [row for row, name in enumerate(matrix["names"]) if name in self._index]
            # The matrix has no intervals.
            pairs = list(itertools.combinations((matrix["names"][row] for row in theirs), 2))
            answers = client.distances(pairs) if pairs else []
        interval_ms = np.full((2, *self._measured.shape), np.nan)
        for pair, answer in zip(pairs, answers, strict=True):
            a, b = map(self._index.__getitem__, pair)
            interval_ms[:, a, b] = interval_ms[:, b, a] = np.array(
                [answer["low_ms"], answer["high_ms"]], float
            )
        ours = [self._index[matrix["names"][row]] for row in theirs]

        def arrange(rows: Any, missing: float | str) -> NDArray[Any]:
            cells = np.full(self._measured.shape, missing)
            cells[np.ix_(ours, ours)] = np.array(rows, dtype=cells.dtype)[np.ix_(theirs, theirs)]
            return cells

        sources = arrange([list(row) for row in matrix["sources"]], "?")
        is_down = np.array([name in down and name not in matrix["names"] for name in self._index])
        sources[is_down[:, None] | is_down] = "u"
        return (
            Observed(arrange(matrix["rtt_ms"], np.nan), *interval_ms),
            arrange(matrix["predicted_ms"], np.nan),
            sources,
        )

    def note_measured(self) -> None:
        for host in self._index.values():
            if self._cluster.is_running(host) and (status := self._cluster.status(host)):
                names = {*status["measured"], *status["neighbors"]} & self._index.keys()
                others = [self._index[name] for name in names]
                self._measured[host, others] = self._measured[others, host] = True


def _score(
    answers_ms: NDArray[np.float64], true_ms: NDArray[np.float64], pairs: NDArray[np.bool_]
) -> dict[str, Any]:
    """Relative errors. A pair with no answer counts as 100% wrong, so silence never improves a score."""
    errors = np.abs(answers_ms - true_ms)[pairs] / true_ms[pairs]
    median, p90 = np.quantile(np.nan_to_num(errors, nan=1), [0.5, 0.9]) if errors.size else (np.nan, np.nan)
    return {
        "pairs": errors.size,
        "unanswered": int(np.isnan(errors).sum()),
        "median_error": _number(median),
        "p90_error": _number(p90),
    }


def _number(value: float) -> float | None:
    return None if np.isnan(value) else round(float(value), 5)
