"""An incident as users see it."""

from typing import Literal

import msgspec

Kind = Literal["slow", "loss", "cut", "down"]
Outcome = Literal["repaired", "normal"]


class Listed(msgspec.Struct, frozen=True):
    """Times are on the driver's clock. The affected pairs are `hosts` times `others`."""

    id: str
    kind: Kind
    state: Literal["open", "closed"]
    started: float
    noticed: float  # when this peer first listed it with this extent
    ended: float | None
    outcome: Outcome | None  # `normal` if it closed because it had lasted
    where: str
    hosts: list[str]
    others: list[str] | None  # None for everyone
    before_ms: float | None
    after_ms: float | None
    loss: float | None
    summary: str
