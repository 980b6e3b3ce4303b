"""The faults that a testbed was given, and the incidents that name them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dmfpeer.client import Incident
from dmfpeer.sim.scenario import pairs_between

# Of the pairs that either the fault or the incident has, the share that both must have.
NAMED_OVERLAP = 0.8
# A silent host is `down` and a silent group is `cut`, whether the network or the daemons failed.
_SILENT = ("cut", "partition", "kill", "down")


@dataclass(frozen=True)
class Injected:
    kind: str
    hosts: Sequence[str]
    others: Sequence[str] | None = None  # None for everyone
    at: float = field(default_factory=time.time)

    def involves(self, name: str) -> bool:
        return name in self.hosts or name in (self.others or ())

    def is_named_by(self, incident: Incident, names: Sequence[str]) -> bool:
        kinds = _SILENT if self.kind in _SILENT else (self.kind,)
        true = _pairs(self.hosts, self.others, names)
        told = _pairs(incident["hosts"], incident["others"], names)
        return (
            incident["kind"] in kinds
            and incident["noticed"] >= int(self.at)
            and bool((true & told).sum() >= NAMED_OVERLAP * (true | told).sum())
        )


def outcomes(
    faults: Sequence[Injected], incidents: Sequence[Incident], names: Sequence[str]
) -> list[dict[str, Any]]:
    """For each fault, the first incident that names it. One that fits a repeated fault names the latest."""
    naming: dict[int, Incident] = {}
    for incident in sorted(incidents, key=lambda incident: incident["noticed"]):
        if fitting := [n for n, fault in enumerate(faults) if fault.is_named_by(incident, names)]:
            naming.setdefault(fitting[-1], incident)
    return [
        {
            "kind": fault.kind,
            "hosts": fault.hosts,
            "others": fault.others,
            "started": round(fault.at),
            "incident": naming[n]["id"] if n in naming else None,
            "named_after_s": max(round(naming[n]["noticed"] - fault.at), 0) if n in naming else None,
        }
        for n, fault in enumerate(faults)
    ]


def _pairs(hosts: Sequence[str], others: Sequence[str] | None, names: Sequence[str]) -> NDArray[np.bool_]:
    return np.triu(pairs_between(np.isin(names, hosts), np.isin(names, names if others is None else others)))
