"""A scenario: tags and timed faults, for the simulator and the testbed alike."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from dmfpeer.core.limits import MAX_RTT_MS
from dmfpeer.core.members.cards import check_tags
from dmfpeer.datasets.files import check_packed, open_text
from dmfpeer.datasets.fleet import Tags
from dmfpeer.errors import InputError
from dmfpeer.spelling import closest
from dmfpeer.terminal import printable

Tick = Annotated[int, msgspec.Meta(ge=0)]
Hosts = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


def pairs_between(hosts: NDArray[np.bool_], others: NDArray[np.bool_]) -> NDArray[np.bool_]:
    pairs = np.outer(hosts, others)
    np.fill_diagonal(pairs, False)
    return pairs | pairs.T


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """It holds from the start of `tick`, counted from 0, to the start of `until`."""

    tick: Tick
    kind: Literal["slow", "loss", "cut", "kill"]
    hosts: Hosts
    others: Hosts | None = None
    until: Tick | None = None
    ms: Annotated[float, msgspec.Meta(ge=0, le=MAX_RTT_MS)] | None = None
    percent: Annotated[float, msgspec.Meta(ge=0, le=100)] | None = None

    def __post_init__(self) -> None:
        for kind, field in (("slow", "ms"), ("loss", "percent")):
            if (self.kind == kind) != (getattr(self, field) is not None):
                raise ValueError(
                    f"a `{self.kind}` fault {'needs' if self.kind == kind else 'takes no'} `{field}`"
                )
        if self.kind == "kill" and self.others:
            raise ValueError("a `kill` fault takes no `others`")
        if self.until is not None and self.until <= self.tick:
            raise ValueError(f"`until` is the tick at which the fault ends, so it must be over {self.tick}")

    def holds(self, tick: int) -> bool:
        return self.tick <= tick and (self.until is None or tick < self.until)

    def affected(self, names: Sequence[str]) -> NDArray[np.bool_]:
        """A mask of these hosts for a `kill`, and of their pairs for the other kinds."""
        hosts = np.isin(names, self.hosts)
        if self.kind == "kill":
            return hosts
        return pairs_between(hosts, np.isin(names, self.others or names))


class Effects(NamedTuple):
    """What the faults of one tick add up to."""

    added_ms: NDArray[np.float64]
    loss: NDArray[np.float64]  # the share of round trips: 1 where a pair is cut
    killed: set[int]


class Scenario(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    tags: Tags = {}
    faults: tuple[Fault, ...] = ()

    def changes(self) -> list[int]:
        """The ticks at which a fault begins or ends, in order."""
        return sorted(
            {tick for fault in self.faults for tick in (fault.tick, fault.until) if tick is not None}
        )

    def changes_links(self, tick: int) -> bool:
        return any(fault.kind != "kill" and tick in (fault.tick, fault.until) for fault in self.faults)

    def effects(self, tick: int, names: Sequence[str]) -> Effects:
        added_ms, loss = np.zeros((2, len(names), len(names)))
        killed: set[int] = set()
        for fault in self.faults:
            if not fault.holds(tick):
                continue
            affected = fault.affected(names)
            if fault.kind == "kill":
                killed.update(np.flatnonzero(affected).tolist())
            elif fault.ms is not None:
                added_ms[affected] += fault.ms
            else:
                spared = 0 if fault.percent is None else 1 - fault.percent / 100
                loss[affected] = 1 - (1 - loss[affected]) * spared
        return Effects(added_ms, loss, killed)


def read_scenario(path: Path | None, names: Sequence[str], running: Sequence[str] | None = None) -> Scenario:
    """`names` are the matrix's hosts, and `running` those that take part, if not all do."""
    if path is None:
        return Scenario()
    check_packed(path)
    with open_text(path) as stream:
        text = stream.read()
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats)
        scenario = msgspec.convert(content, Scenario, strict=False)  # takes a tick of 600.0
        _check_names(scenario.tags, names, "$.tags")
        for name, tags in scenario.tags.items():
            try:
                check_tags(tags)
            except ValueError as error:
                raise ValueError(f"{error} - at `$.tags.{name}`") from None
        for number, fault in enumerate(scenario.faults):
            place = f"$.faults[{number}]"
            _check_names((*fault.hosts, *(fault.others or ())), names, place)
            if not fault.affected(running or names).any():
                what = "none" if fault.kind == "kill" else "no pair"
                raise ValueError(f"the fault affects {what} of the hosts that run - at `{place}`")
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = str(error).replace("Invalid enum value", "`kind` is slow, loss, cut or kill, not")
        raise InputError(printable(f"{path} is not a valid scenario: {cause}")) from None
    return scenario


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's readers keep only the last of a repeated key, which would drop faults in silence."""
    found: dict[str, Any] = {}
    for key, value in members:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice in one object")
        found[key] = value
    return found


def _check_names(used: Iterable[str], names: Sequence[str], place: str) -> None:
    if unknown := sorted(set(used).difference(names)):
        raise ValueError(f"{no_such_host(unknown[0], names)} - at `{place}`")


def no_such_host(name: str, names: Sequence[str]) -> str:
    return f"the matrix has no host {name!r} (the closest name is {closest(name, names, 0)!r})"
