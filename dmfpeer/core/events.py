"""What one part of a peer tells the others. `Peer` delivers each event at once, and shows who hears it."""

import msgspec

from dmfpeer.core.incidents.listing import Listed


class Event(msgspec.Struct, frozen=True):
    pass


class Grew(Event, frozen=True):
    """Every table must now have this many rows."""

    rows: int


class CardChanged(Event, frozen=True):
    """A host is new, or has another card or state. `news` is whether to pass that on."""

    row: int
    news: bool


class Arrived(Event, frozen=True):
    """A member is live, and was not before."""

    row: int
    id: int


class Departed(Event, frozen=True):
    """A live member is dead or has left. It keeps its row for now."""

    row: int


class Forgotten(Event, frozen=True):
    """A host is no longer listed, and its row is free for another."""

    row: int
    id: int
    name: str
    dead: bool


class Moved(Event, frozen=True):
    """A member has another address, so nothing that was learned about it holds."""

    row: int


class Relocated(Event, frozen=True):
    """This peer has another address, and may be in another place."""


class Shifted(Event, frozen=True):
    """All of this peer's RTTs have moved by one amount. Measurements from before `since` are void."""

    since: float


class CutChanged(Event, frozen=True):
    """A path of this peer's is cut, or mended. `cuts` is how many are cut now."""

    cut: bool
    cuts: int


class NoteChanged(Event, frozen=True):
    """A member's record came with another note, or with none where it had one."""

    row: int


class OutOfTouch(Event, frozen=True):
    """This peer has had no news for so long that it has dropped its members."""


class LedgerChanged(Event, frozen=True):
    """An incident is new or revised. `news` is whether to pass that on."""

    id: int
    news: bool


class Missed(Event, frozen=True):
    """Others wait for this peer's next record: one that cannot reach it, or all, for a target's outage."""


class IncidentChanged(Event, frozen=True):
    """An incident has opened, has another extent, or has closed."""

    incident: Listed


class Scored(Event, frozen=True):
    """A prediction was tested against a measurement that it was not trained on."""

    relative_error: float
