"""What a peer keeps over a restart: its members, everyone's vectors, and its measurements."""

from typing import Annotated, Any

import msgspec
import numpy as np

from dmfpeer.core import limits
from dmfpeer.core.columns import NEVER, SELF
from dmfpeer.core.incidents.incident import Incident, Time
from dmfpeer.core.learning.homecoming import Homecoming
from dmfpeer.core.members.cards import ALIVE, SUSPECT, Card, Counter32, member_id
from dmfpeer.core.parts import Parts
from dmfpeer.core.paths.table import OUTGOING
from dmfpeer.core.records import layout, positions, quality
from dmfpeer.core.wire import Age, Note, Rtt, check_contents
from dmfpeer.model.vectors import MODEL_ID

_Measurements = list[tuple[str, Rtt, Age]]


class Saved(msgspec.Struct):
    name: str
    incarnation: Counter32
    model: str
    cards: Annotated[list[Card], msgspec.Meta(max_length=limits.MAX_MEMBERS)]  # its own may be among them
    lost: list[Card]  # not known to be alive
    records: bytes  # the peer's own is among them
    notes: list[Note]
    measurements: _Measurements
    neighbors: list[str]
    positions: bytes = b""
    quality: bytes = b""
    # Each with ages for times, and how long ago it was listed, if it was.
    incidents: Annotated[
        list[tuple[Incident, Time | None]], msgspec.Meta(max_length=limits.MAX_INCIDENTS)
    ] = []


def save(parts: Parts) -> dict[str, Any]:
    members, records, paths = parts.members, parts.records, parts.paths
    cards, live = members.cards, members.state <= SUSPECT
    live[SELF] = True  # also when it has just left
    rows, now = np.flatnonzero(live & (records.traits[:, layout.TYPICAL] > 0)).tolist(), parts.context.now
    packed, notes, located = records.export(rows)
    saved = Saved(
        name=cards[SELF].name,
        incarnation=cards[SELF].incarnation,
        model=MODEL_ID,
        cards=[cards[row] for row in np.flatnonzero(live).tolist()],
        lost=members.dead_cards(),
        records=packed,
        notes=notes,
        positions=located,
        quality=records.export_quality(rows),
        incidents=[
            (entry.incident.flipped(now), None if entry.noticed is None else now - entry.noticed)
            for entry in parts.ledger.entries.values()
        ],
        measurements=[
            (cards[row].name, paths.rtt_ms.item(row, OUTGOING), paths.age_s(row))
            for row in paths.measured().tolist()
            if live[row] and not paths.is_void(row)
        ],
        neighbors=[cards[row].name for row in parts.neighbors.rows.tolist()],
    )
    data: dict[str, Any] = msgspec.to_builtins(saved, builtin_types=(bytes,))
    return data


def restore(parts: Parts, data: object, downtime_s: float) -> None:
    context, members = parts.context, parts.members
    saved, batch = _checked(data, context.config.name)
    parts.identity.revise(saved.incarnation)
    members.remember(saved.lost)
    then = context.now - max(downtime_s, 0)
    if then < context.ago(context.config.tuning.out_of_touch_ticks):
        members.remember(saved.cards)  # the cluster may have forgotten some: they are only ways in
    else:
        _resume(parts, saved, batch, then)
    # After longer than that, nobody could tell it that an open incident has closed.
    for aged, listed_s in saved.incidents if downtime_s < limits.MAX_HISTORY_S else ():
        parts.ledger.resume(aged.flipped(then), None if listed_s is None else then - listed_s)


def _resume(parts: Parts, saved: Saved, batch: layout.Batch, then: float) -> None:
    context, members = parts.context, parts.members
    parts.suspicion.resume(then)
    members.merge_all([msgspec.structs.replace(card, state=ALIVE) for card in saved.cards])
    _resume_measurements(parts, saved.measurements, then)
    for name in saved.neighbors[: context.config.neighbors]:
        if row := members.row_of.get(member_id(name)):
            parts.neighbors.adopt(row)
    parts.publisher.continue_from(
        parts.spreading.merge(batch.tobytes(), saved.notes, then, saved.positions, saved.quality)
    )
    if len(own := np.flatnonzero(batch["id"] == members.ids[SELF])[:1]):
        located = positions.beside(saved.positions, len(batch))[own]
        _resume_place(parts, batch[own], located, saved.measurements, then)
    for card in saved.cards:
        if members.is_self(card.name):
            parts.identity.resume_from(card.host)


def _resume_place(
    parts: Parts, record: layout.Batch, located: layout.Batch, measurements: _Measurements, then: float
) -> None:
    """The peer's own vectors and sites. A new address makes it drop them, until `Homecoming` has its say."""
    context, learner = parts.context, parts.learner

    def resume_vectors() -> None:
        parts.records.store(np.array([SELF]), record, [], then, located)
        learner.resume()

    def take_back(leeway_ms: float) -> None:
        """An RTT is left to be measured again if a move by `leeway_ms` could have changed it."""
        surprise_ms = context.config.tuning.surprise_ms
        parts.records.void_before(SELF, NEVER)
        _resume_measurements(parts, [m for m in measurements if surprise_ms(m[1]) >= leeway_ms], then)
        resume_vectors()
        learner.hurry()
        parts.publisher.hurry()

    resume_vectors()
    saved_ms = {name: rtt_ms for name, rtt_ms, _ in measurements}
    learner.homecoming = Homecoming(context, parts.members, parts.paths, parts.neighbors, saved_ms, take_back)


def _resume_measurements(parts: Parts, measurements: _Measurements, then: float) -> None:
    paths = parts.paths
    for name, rtt_ms, age_s in measurements:
        row = parts.members.row_of.get(member_id(name))
        if row and not paths.rtt_ms[row, OUTGOING] > 0:
            paths.restart(row, rtt_ms, then - age_s)
            paths.probing(row, then - age_s)


def _checked(data: object, name: str) -> tuple[Saved, layout.Batch]:
    try:
        saved = msgspec.convert(data, Saved, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    check_contents(saved.model, saved.cards + saved.lost, saved.records, saved.notes, saved.positions)
    if saved.model == MODEL_ID:
        quality.check(saved.quality, saved.records)
    for incident, _ in saved.incidents:
        incident.check()
    if member_id(saved.name) != member_id(name):
        raise ValueError(f"it was saved by {saved.name[:200]!r}, not {name!r}")
    batch = np.frombuffer(saved.records if saved.model == MODEL_ID else b"", layout.RECORD)
    if not layout.sound(batch).all():
        raise ValueError("its vectors are out of range")
    return saved, batch
