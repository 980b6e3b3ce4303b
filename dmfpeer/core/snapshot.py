"""What a peer keeps over a restart: its members, everyone's vectors, and its measurements."""

from typing import Annotated, Any

import msgspec
import numpy as np

from dmfpeer.core import limits, records
from dmfpeer.core.cards import ALIVE, SUSPECT, Card, Counter32, member_id
from dmfpeer.core.directory import SELF
from dmfpeer.core.membership import OUT_OF_TOUCH_TICKS
from dmfpeer.core.peer import Peer
from dmfpeer.core.samples import OUTGOING
from dmfpeer.core.wire import Age, Note, Rtt, check_contents
from dmfpeer.model.update import MATURE_STEPS, Fit
from dmfpeer.model.vectors import LEARNED, MODEL_ID


class Saved(msgspec.Struct):
    name: str
    incarnation: Counter32
    model: str
    cards: Annotated[list[Card], msgspec.Meta(max_length=limits.MAX_MEMBERS)]  # its own may be among them
    lost: list[Card]  # not known to be alive
    records: bytes  # the peer's own is among them
    notes: list[Note]
    measurements: list[tuple[str, Rtt, Age]]
    neighbors: list[str]


def snapshot(peer: Peer, now: float) -> dict[str, Any]:
    """Plain data, fit for msgpack."""
    directory = peer.directory
    live = directory.state <= SUSPECT
    packed, notes = directory.export(
        np.flatnonzero(live & (directory.traits[:, records.TYPICAL] > 0)).tolist(), now
    )
    saved = Saved(
        name=peer.config.name,
        incarnation=peer.identity.card.incarnation,
        model=MODEL_ID,
        cards=[directory.cards[row] for row in np.flatnonzero(live).tolist()],
        lost=peer.membership.dead_cards(),
        records=packed,
        notes=notes,
        measurements=[
            (
                directory.cards[row].name,
                path.rtt_ms,
                min(now - directory.measured_at.item(row), records.MAX_AGE_S),
            )
            for row, path in peer.samples.filters.items()
            if live[row] and not peer.samples.is_void(row)
        ],
        neighbors=[directory.cards[row].name for row in peer.neighbors.timeouts],
    )
    data: dict[str, Any] = msgspec.to_builtins(saved, builtin_types=(bytes,))
    return data


def restore(peer: Peer, data: object, now: float, downtime_s: float) -> None:
    """Load a snapshot into a new peer. Raises ValueError, and changes nothing, if it is not sound."""
    try:
        saved = msgspec.convert(data, Saved, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    check_contents(saved.model, saved.cards + saved.lost, saved.records, saved.notes)
    own_id = member_id(peer.config.name)
    if member_id(saved.name) != own_id:
        raise ValueError(f"it was saved by {saved.name[:200]!r}, not {peer.config.name!r}")
    batch = np.frombuffer(saved.records if saved.model == MODEL_ID else b"", records.RECORD)
    if not records.sound(batch).all():
        raise ValueError("its vectors are out of range")

    directory = peer.directory
    peer.identity.revise(saved.incarnation)
    cards = [card for card in saved.cards if member_id(card.name) != own_id]
    peer.membership.lost.extend(card for card in saved.lost if member_id(card.name) != own_id)
    if downtime_s > OUT_OF_TOUCH_TICKS * peer.config.interval_s:
        # The cluster may have forgotten some of these by now. They are ways in, not members.
        peer.membership.lost.extend(cards)
        return
    directory.reserve(len(directory) + len(cards))
    for card in cards:
        peer.membership.merge(msgspec.structs.replace(card, state=ALIVE), news=False)

    then = now - max(downtime_s, 0)
    for name, rtt_ms, age_s in saved.measurements:
        if row := directory.row_of.get(member_id(name)):
            peer.samples.restart(row, OUTGOING, rtt_ms, then - age_s)
            directory.tried_at[row] = then - age_s
    for name in saved.neighbors[: peer.config.neighbors]:
        if row := directory.row_of.get(member_id(name)):
            peer.neighbors.adopt(row)
    peer.learner.outbid(peer.gossip.merge(batch.tobytes(), saved.notes, then))
    own = batch[batch["id"] == own_id][:1]
    if len(own):
        directory.store(np.array([SELF]), own, then)
        typical_ms, spread, deviation, width, _ = directory.traits[SELF].tolist()
        learned = directory.vectors[SELF][LEARNED].astype(np.float64)
        peer.learner.resume(Fit(learned, typical_ms, spread, deviation, width, MATURE_STEPS if width else 0))
    peer.heard_at = then
    for card in saved.cards:
        if member_id(card.name) == own_id:
            peer.identity.resume_from(card.host)
