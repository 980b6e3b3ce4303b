"""What peers tell each other of faults. Times are on the holder's clock, and travel as ages."""

import zlib
from typing import Annotated, Self

import msgspec
from msgspec.structs import replace

from dmfpeer.core import limits
from dmfpeer.core.incidents.listing import Kind
from dmfpeer.core.members.cards import Counter32, check_name

# A later phase overrides an earlier one. One that has become NORMAL is closed, but its fault is still there;
# once that is gone too, or the vectors have learned it, it is PAST.
OPEN, NORMAL, PAST, REPAIRED = range(4)
FLEET = 0  # the label of the site that holds everyone

Time = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
Ms = Annotated[float, msgspec.Meta(ge=0, le=limits.MAX_RTT_MS)]


class Extent(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Some hosts: those named, those of the sites, and those with the tag."""

    name: str
    hosts: tuple[str, ...] = ()
    sites: Annotated[tuple[Counter32, ...], msgspec.Meta(max_length=limits.MAX_EXTENT_SITES)] = ()
    tag: tuple[str, str] | None = None

    @property
    def is_host(self) -> bool:
        return self.hosts == (self.name,)

    def check(self) -> None:
        for host in self.hosts:
            check_name(host)
        texts = self.name, *(self.tag or ())
        if not all(text.isprintable() and len(text) <= 2 * limits.MAX_TAG_BYTES for text in texts):
            raise ValueError("an incident's place has no sound name")
        if len(names_within_limit(self.hosts)) < len(self.hosts):
            raise ValueError("an incident names too many hosts")


class Fault(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What is wrong with each of some paths."""

    kind: Kind
    delay_ms: Ms = 0.0
    loss: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    full_size: bool = False  # only full-size packets are lost
    before_ms: Ms | None = None  # the RTT of one of the paths
    spread_ms: Annotated[float, msgspec.Meta(ge=0, le=4 * limits.MAX_RTT_MS)] = (
        0.0  # by which the delay differs from path to path
    )

    @property
    def family(self) -> str:
        """From outside, hosts that are down look like hosts that are cut off."""
        return "size" if self.full_size else "cut" if self.kind == "down" else self.kind


class Incident(msgspec.Struct, array_like=True, frozen=True, gc=False):
    id: Counter32
    stamp: Time  # its author's date, which only puts incidents in one order at every peer
    fault: Fault
    hosts: Extent
    others: Extent | None  # None for everyone
    within: bool  # with everyone: the pairs among `hosts` are affected too
    started: Time
    opened: Time
    ended: Time | None = None
    phase: Annotated[int, msgspec.Meta(ge=OPEN, le=REPAIRED)] = OPEN
    revision: Counter32 = 0

    @property
    def is_path(self) -> bool:
        return self.hosts.is_host and self.others is not None and self.others.is_host

    @property
    def fingerprint(self) -> int:
        return zlib.crc32(msgspec.msgpack.encode(replace(self, started=0, opened=0, ended=None)))

    @property
    def precedence(self) -> tuple[int, int, int]:
        return self.phase, self.revision, self.fingerprint

    @property
    def seniority(self) -> tuple[float, int]:
        return self.stamp, self.id

    def flipped(self, now: float) -> Self:
        """With ages for times, or times for ages."""
        ended = None if self.ended is None else now - self.ended
        return replace(self, started=now - self.started, opened=now - self.opened, ended=ended)

    def check(self) -> None:
        _check(self.hosts, self.others)
        if (self.phase == OPEN) != (self.ended is None):
            raise ValueError("an incident has ended and is open, or neither")


class Sighting(msgspec.Struct, array_like=True, frozen=True, gc=False, tag=0):
    """One end's account of a bad path, and of how far the fault reaches around the other end."""

    sender: str
    to: str
    fault: Fault
    age_s: Time
    extent: Extent | None  # None for everyone,
    spared: Extent | None = None  # but for this site of the sender's
    final: bool = True  # or else the extent is still to come, and the other end can start meanwhile

    def check(self) -> None:
        _check(self.extent, self.spared)


class Vote(msgspec.Struct, array_like=True, frozen=True, gc=False, tag=1):
    """The sender's paths show that an incident's fault is gone."""

    incident: Counter32


Letter = Sighting | Vote


def names_within_limit(names: tuple[str, ...]) -> tuple[str, ...]:
    room = limits.MAX_EXTENT_BYTES
    return tuple(name for name in names if (room := room - len(name.encode()) - 2) >= 0)


def _check(*extents: Extent | None) -> None:
    for extent in filter(None, extents):
        extent.check()
