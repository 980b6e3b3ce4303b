"""What a peer knows of its path to one host. `Paths` writes it, and holds the parts that are read in bulk."""

import math
from dataclasses import dataclass

from dmfpeer.core.columns import NEVER
from dmfpeer.core.wire import Told
from dmfpeer.model.filter import SampleFilter


@dataclass(slots=True)
class Outage:
    """A run of failed exchanges with the member."""

    since: float
    why: str = ""
    failures: int = 0
    called_at: float = NEVER  # when the member last got through to this peer
    echoed_at: float = NEVER  # and when it last answered a probe
    blocked: bool = False  # it has shown life between two of the failures, so the fault is the path's

    @property
    def one_way(self) -> bool:
        return self.called_at >= self.since


@dataclass(slots=True)
class Path:
    # Its RTT.
    samples: SampleFilter | None = None
    incoming: SampleFilter | None = None  # only where the two directions are learned apart
    offset_ms: float = 0.0  # by which all of this peer's paths have shifted since this one was measured
    inferred: bool = False  # it was first measured during an incident, so its past is a guess
    held_out_at: float | None = None  # since when it is left out of the fit, to test the model
    # Its probes.
    lost_probes: int = 0  # this peer's own, in a row
    echoed: bool = False  # the member itself answered the last one
    refused_pings: int = 0  # in a row: answered, but not believed to be by the member
    # Whether the two ends can talk.
    outage: Outage | None = None
    quickest_call_ms: float = math.inf
    calling: bool = False  # an exchange that this peer began is under way
    # What the other end has been told.
    to_tell: Told | None = None  # by an exchange
    untold: tuple[float, float] | None = None  # a routine sample and its time, for the next greeting
    introduced: int = -1  # the incarnation of this peer's card that it is known to hold
