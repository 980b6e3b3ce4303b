"""A member's card: who and where it is. Only the member changes it, but anyone may doubt that it lives."""

import hashlib
import ipaddress
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from dmfpeer.core import limits

# At one incarnation a later state overrides an earlier one. The last two never travel: they mark rows
# of the table that hold a host without a daemon, or nothing.
ALIVE, SUSPECT, DEAD, LEFT, TARGET, FREE = range(6)
STATE_NAMES = ("alive", "suspect", "dead", "left", "target")

Counter32 = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]

# With the underscore of an SRV name before it, this is one label of a DNS name.
_SERVICE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,61}")


class Offer(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A member's service."""

    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    healthy: bool


class Card(msgspec.Struct, array_like=True, frozen=True, gc=False):
    name: str
    host: str = ""  # an IP address; empty until the member has learned it
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 0
    incarnation: Counter32 = 0
    state: Annotated[int, msgspec.Meta(ge=ALIVE, le=LEFT)] = ALIVE
    tags: dict[str, str] = {}
    metrics: str = ""
    outward_only: bool = False  # nobody can connect to it, so nobody should try
    services: dict[str, Offer] = {}  # a peer that knows of no services passes a card on without them

    @property
    def address(self) -> str:
        return address_text(self.host, self.port)

    @property
    def precedence(self) -> int:
        return self.incarnation * 4 + self.state

    def summary(self) -> dict[str, Any]:
        """How every answer names a host."""
        return {"name": self.name, "address": self.address if self.host else None, "tags": self.tags}

    def check(self) -> None:
        check_name(self.name)
        check_tags(self.tags)
        check_host(self.host)
        check_services(self.services)
        if len(self.metrics) > 2 * limits.MAX_NAME_BYTES or not self.metrics.isprintable():
            raise ValueError("the metrics address is not HOST:PORT")


def address_text(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@lru_cache(maxsize=4096)
def member_id(name: str) -> int:
    """Names differ only if they differ in more than letter case."""
    return int.from_bytes(hashlib.blake2b(name.casefold().encode(), digest_size=8).digest())


def target_id(name: str) -> int:
    return member_id("\n" + name)  # no member's name holds a line break


def check_name(name: str) -> None:
    if not name or name != name.strip() or not name.isprintable():
        raise ValueError(f"the name {name[:40]!r} must be printable text with no space at either end")
    if len(name.encode()) > limits.MAX_NAME_BYTES:
        raise ValueError(f"the name {name[:40]!r}... is longer than {limits.MAX_NAME_BYTES} bytes")


def check_tags(tags: Mapping[str, str]) -> None:
    if len(tags) > limits.MAX_TAGS:
        raise ValueError(f"{len(tags)} tags are more than the limit of {limits.MAX_TAGS}")
    for key, value in tags.items():
        if not key or "=" in key or not (key + value).isprintable():
            raise ValueError(f"the tag {key[:40]!r} must be KEY=VALUE in printable text")
    if tag_bytes(tags) > limits.MAX_TAG_BYTES:
        raise ValueError(f"the tags are longer than {limits.MAX_TAG_BYTES} bytes in all")


def check_services(names: Collection[str]) -> None:
    if len(names) > limits.MAX_SERVICES:
        raise ValueError(f"{len(names)} services are more than the limit of {limits.MAX_SERVICES}")
    for name in names:
        if not _SERVICE_NAME.fullmatch(name):
            raise ValueError(
                f"DNS cannot carry the service name {name[:80]!r}; use up to 62 of a-z, 0-9, '-' and '_', "
                "with a letter or a digit first"
            )


def check_targets(names: Sequence[str]) -> None:
    if len(names) > limits.MAX_TARGETS:
        raise ValueError(f"{len(names)} targets are more than the limit of {limits.MAX_TARGETS}")
    for name in names:
        check_name(name)
    if len({name.casefold() for name in names}) < len(names):
        raise ValueError("two targets have the same name")


def check_target_tags(by_target: Mapping[str, Mapping[str, str]]) -> None:
    for tags in by_target.values():
        check_tags(tags)
    if sum(map(tag_bytes, by_target.values())) > limits.MAX_TARGET_TAG_BYTES:
        raise ValueError(f"the targets' tags are longer than {limits.MAX_TARGET_TAG_BYTES} bytes in all")


def tag_bytes(tags: Mapping[str, str]) -> int:
    return sum(len((key + value).encode()) for key, value in tags.items())


@lru_cache(maxsize=4096)
def check_host(host: str) -> None:
    if host and (len(host) > 64 or not host.isprintable() or ipaddress.ip_address(host).is_multicast):
        raise ValueError(f"{host[:64]!r} is not the address of one host")
