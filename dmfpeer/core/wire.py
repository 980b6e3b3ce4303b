"""The messages that peers exchange, and the one place where they are checked.

A request and its reply have the same form, a msgpack map. The format grows by added fields, which older
peers ignore; WIRE_VERSION changes only if old and new can no longer talk.
"""

from typing import Annotated

import msgspec

from dmfpeer.core import limits
from dmfpeer.core.incidents.incident import Incident, Letter, Sighting
from dmfpeer.core.members.cards import (
    Card,
    Counter32,
    check_host,
    check_name,
    check_target_tags,
    check_targets,
)
from dmfpeer.core.records import layout, positions, quality
from dmfpeer.model.vectors import MODEL_ID

WIRE_VERSION = 1

# The lowest bit of a digest's entry: whether the sender trains on that member.
NEIGHBOR_FLAG = 1
# What a member takes in a digest with a roster, and in one without.
FULL_ENTRY_BYTES, BRIEF_ENTRY_BYTES = 5, 2

Id = Annotated[int, msgspec.Meta(ge=0)]
Rtt = Annotated[float, msgspec.Meta(ge=limits.MIN_RTT_MS, le=limits.MAX_RTT_MS)]
Age = Annotated[float, msgspec.Meta(ge=0, le=layout.MAX_AGE_S)]


class PeerError(Exception):
    """The other side sent something that cannot be used. `reason` labels the counter."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Sender(msgspec.Struct, array_like=True, frozen=True, gc=False):
    name: str
    host: str
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)]
    incarnation: Counter32
    boot: int  # random at each start: tells a peer from another of the same name
    seniority: int  # ticks for which it has held its name; -1 while it yields the name to another


class Held(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What the sender knows of the receiver."""

    host: str  # the address that it dialed, or saw the request come from
    id: Id = 0
    incarnation: int = -1
    version: Annotated[int, msgspec.Meta(ge=0, le=layout.MAX_VERSION)] = 0


class Roster(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Whom the entries of a digest stand for."""

    shift: Annotated[int, msgspec.Meta(ge=0, le=48)]  # which bits of an id are its tag
    tags: bytes  # 16 bits of each id
    precedences: bytes  # the low 8 bits of each card's


class Digest(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What the sender holds of the members with ids from `first` to `last`, and the bytes it wants back.

    A brief digest has no roster, only its checksum, and leaves out the dead.
    """

    first: Id
    last: Id
    entries: bytes  # 16 bits a member: the low 15 of its record's version (0 for none), then the flag
    roster: Roster | int
    room: Annotated[int, msgspec.Meta(ge=0)]


class Told(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The sender's last probe of the receiver."""

    rtt_ms: Rtt | None  # None if it went unanswered
    held_out: bool = False
    confirmed: bool = False  # it shows a change, and is not the first sample to do so


class Doubt(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A request to check on a member that the observers could not reach."""

    id: Id
    incarnation: Counter32
    needed: int
    observers: Annotated[list[Id], msgspec.Meta(max_length=32)]


class Note(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The part of a record that few members have, and that has no fixed size."""

    id: Id
    cuts: Annotated[bytes, msgspec.Meta(max_length=4 * limits.MAX_LISTED_CUTS)]  # short ids
    targets: dict[str, tuple[Rtt | None, Age]]  # None where probes fail
    target_tags: dict[str, dict[str, str]] = {}


class Message(msgspec.Struct, omit_defaults=True, gc=False):
    v: int
    model: str
    sender: Sender
    you: Held
    cards: list[Card] = []
    records: bytes = b""
    notes: list[Note] = []
    positions: bytes = b""
    quality: bytes = b""
    incidents: Annotated[list[Incident], msgspec.Meta(max_length=limits.MAX_INCIDENTS)] = []
    ledger: Counter32 = 0  # a checksum of the sender's incidents
    holdings: bytes | None = None  # the fingerprint of each, if it wants the ones that it lacks
    letters: Annotated[list[Letter], msgspec.Meta(max_length=limits.MAX_LETTERS)] = []
    digest: Digest | None = None
    told: Told | None = None
    doubts: Annotated[list[Doubt], msgspec.Meta(max_length=32)] = []
    call_me: bool = False  # the sender wonders whether anyone can connect to it
    more: bool = False  # the digest showed more unknown members than fit in the reply
    differs: bool = False  # the brief digest was of other cards than the sender holds
    checksum: Counter32 | None = None  # as in a greeting: a receiver that still holds another calls back
    watch_me: bool = False  # the sender only connects outward, and will call this peer regularly


class _Versioned(msgspec.Struct):
    """What a message of any version has."""

    v: int = WIRE_VERSION


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Message).decode


def decode(body: bytes) -> Message:
    if len(body) > limits.MAX_BODY_BYTES:
        raise PeerError("oversized", f"the message is over {limits.MAX_BODY_BYTES} bytes")
    try:
        try:
            message = _decode(body)
        except msgspec.ValidationError:
            _check_version(msgspec.msgpack.decode(body, type=_Versioned).v)
            raise
        _check_version(message.v)
        check_name(message.sender.name)
        check_host(message.sender.host)
        check_host(message.you.host)
        check_contents(message.model, message.cards, message.records, message.notes, message.positions)
        if message.model == MODEL_ID:
            quality.check(message.quality, message.records)
        for incident in message.incidents:
            incident.check()
        for letter in message.letters:
            if isinstance(letter, Sighting):
                letter.check()
        if len(message.holdings or b"") % 4:
            raise ValueError("a list of incidents has the wrong length")
        if message.digest:
            _check_digest(message.digest)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise PeerError("malformed", f"the message is malformed: {error!s:.200}") from None
    return message


def _check_digest(digest: Digest) -> None:
    size, roster = len(digest.entries), digest.roster
    if size % 2 or not (isinstance(roster, int) or size == len(roster.tags) == 2 * len(roster.precedences)):
        raise ValueError("the digest has the wrong length")


def _check_version(version: int) -> None:
    if version != WIRE_VERSION:
        raise PeerError(
            "version",
            f"the message has wire version {version} and this peer reads version "
            f"{WIRE_VERSION}: upgrade the older one",
        )


def check_contents(model: str, cards: list[Card], packed: bytes, notes: list[Note], located: bytes) -> None:
    """What types alone do not settle. Raises ValueError."""
    for card in cards:
        card.check()
    for note in notes:
        check_targets(list(note.targets))
        check_target_tags(note.target_tags)
        if len(note.cuts) % 4:
            raise ValueError("a list of cuts has the wrong length")
    if model == MODEL_ID and len(packed) % layout.RECORD.itemsize:
        raise ValueError("the vectors have the wrong length")
    if model == MODEL_ID and located:
        positions.check(located, len(packed) // layout.RECORD.itemsize)
