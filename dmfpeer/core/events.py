"""What one part of a peer tells the others. `Peer` delivers each event at once, and shows who hears it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Grew:
    """Every table must now have this many rows."""

    rows: int


@dataclass(frozen=True, slots=True)
class CardChanged:
    """A host is new, or has another card or state. `news` is whether to pass that on."""

    row: int
    news: bool


@dataclass(frozen=True, slots=True)
class Arrived:
    """A member is live, and was not before."""

    row: int
    id: int


@dataclass(frozen=True, slots=True)
class Departed:
    """A live member is dead or has left. It keeps its row for now."""

    row: int


@dataclass(frozen=True, slots=True)
class Forgotten:
    """A host is no longer listed, and its row is free for another."""

    row: int
    id: int
    name: str
    dead: bool


@dataclass(frozen=True, slots=True)
class Moved:
    """A member has another address, so nothing that was learned about it holds."""

    row: int


@dataclass(frozen=True, slots=True)
class Relocated:
    """This peer has another address, and may be in another place."""


@dataclass(frozen=True, slots=True)
class Shifted:
    """All of this peer's RTTs have moved by one amount. Measurements from before `since` are void."""

    since: float


@dataclass(frozen=True, slots=True)
class CutChanged:
    """A path of this peer's is cut, or mended. `cuts` is how many are cut now."""

    cut: bool
    cuts: int


@dataclass(frozen=True, slots=True)
class NoteChanged:
    """A member's record came with another note, or with none where it had one."""

    row: int


@dataclass(frozen=True, slots=True)
class OutOfTouch:
    """This peer has had no news for so long that it has dropped its members."""


@dataclass(frozen=True, slots=True)
class Scored:
    """A prediction was tested against a measurement that it was not trained on."""

    relative_error: float


Event = (
    Grew
    | CardChanged
    | Arrived
    | Departed
    | Forgotten
    | Moved
    | Relocated
    | Shifted
    | CutChanged
    | NoteChanged
    | OutOfTouch
    | Scored
)
