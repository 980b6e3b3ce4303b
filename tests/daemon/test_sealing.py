import pytest

from dmfpeer.core.gossip.tickets import NO_TICKET
from dmfpeer.core.orders import Frame
from dmfpeer.core.wire import PeerError
from dmfpeer.daemon.transport.keys import Key
from dmfpeer.daemon.transport.sealing import REQUEST, reply_context, seal, unseal

OLD, NEW = Key(b"o" * 32), Key(b"n" * 32)


def test_any_listed_key_opens_and_the_body_is_hidden():
    envelope = seal(OLD, REQUEST, Frame(NO_TICKET, b"a secret body"))
    assert b"secret" not in envelope
    assert unseal([NEW, OLD], REQUEST, envelope) == (Frame(NO_TICKET, b"a secret body"), OLD)
    with pytest.raises(PeerError, match="key"):
        unseal([NEW], REQUEST, envelope)


def test_every_changed_or_missing_byte_is_noticed():
    envelope = seal(OLD, REQUEST, Frame(NO_TICKET, b"body"))
    for at in range(len(envelope)):
        for damaged in (envelope[:at], envelope[:at] + bytes([envelope[at] ^ 1]) + envelope[at + 1 :]):
            with pytest.raises(PeerError):
                unseal([OLD], REQUEST, damaged)


def test_a_message_cannot_be_reflected_or_answer_another_request():
    request, other = (seal(OLD, REQUEST, Frame(NO_TICKET, b"same")) for _ in range(2))
    reply = seal(OLD, reply_context(request), Frame(NO_TICKET, b"reply"))
    assert unseal([OLD], reply_context(request), reply)[0].body == b"reply"
    for context, envelope in (
        (reply_context(request), request),
        (REQUEST, reply),
        (reply_context(other), reply),
    ):
        with pytest.raises(PeerError):
            unseal([OLD], context, envelope)
