import pytest

from dmfpeer.core.wire import PeerError
from dmfpeer.daemon import sealing
from dmfpeer.daemon.keys import Key
from dmfpeer.daemon.sealing import NO_TICKET, REQUEST, TicketOffice, reply_context, seal, unseal

OLD, NEW = Key(b"o" * 32), Key(b"n" * 32)


def test_any_listed_key_opens_and_the_body_is_hidden():
    envelope = seal(OLD, REQUEST, NO_TICKET, b"a secret body")
    assert b"secret" not in envelope
    assert unseal([NEW, OLD], REQUEST, envelope) == (NO_TICKET, b"a secret body", OLD)
    with pytest.raises(PeerError, match="key"):
        unseal([NEW], REQUEST, envelope)


def test_every_changed_or_missing_byte_is_noticed():
    envelope = seal(OLD, REQUEST, NO_TICKET, b"body")
    for at in range(len(envelope)):
        for damaged in (envelope[:at], envelope[:at] + bytes([envelope[at] ^ 1]) + envelope[at + 1 :]):
            with pytest.raises(PeerError):
                unseal([OLD], REQUEST, damaged)


def test_a_message_cannot_be_reflected_or_answer_another_request():
    request, other = (seal(OLD, REQUEST, NO_TICKET, b"same") for _ in range(2))
    reply = seal(OLD, reply_context(request), NO_TICKET, b"reply")
    assert unseal([OLD], reply_context(request), reply).body == b"reply"
    for context, envelope in (
        (reply_context(request), request),
        (REQUEST, reply),
        (reply_context(other), reply),
    ):
        with pytest.raises(PeerError):
            unseal([OLD], context, envelope)


def test_a_ticket_is_good_once_for_a_while_and_only_where_it_was_issued():
    office = TicketOffice(0)
    first, second = office.issue(5), office.issue(5)
    assert not TicketOffice(0).redeem(first, 6)
    assert not office.redeem(NO_TICKET, 6)
    assert office.redeem(first, 6)
    assert not office.redeem(first, 7)
    assert not office.redeem(second, 6 + sealing.TICKET_LIFE_S)


def test_a_spent_ticket_stays_spent_when_the_table_overflows(monkeypatch):
    monkeypatch.setattr(sealing, "MAX_SPENT_TICKETS", 10)
    office = TicketOffice(0)
    tickets = [office.issue(second) for second in range(50)]
    assert all(office.redeem(ticket, 50) for ticket in tickets)
    assert not any(office.redeem(ticket, 51) for ticket in tickets)
