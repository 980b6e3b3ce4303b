"""What the peer port does with other keys, replays, garbage and slow clients."""

import contextlib
import signal
import socket
import time

import pytest

from dmfpeer.core.gossip.tickets import NO_TICKET
from dmfpeer.core.orders import Frame
from dmfpeer.daemon.sockets import MAX_CONNECTIONS
from dmfpeer.daemon.transport import sealing
from dmfpeer.daemon.transport.exchange import EXCHANGE_PATH, MAX_ENVELOPE_BYTES
from dmfpeer.daemon.transport.keys import generate_key, read_keys
from tests.daemon.harness import connect, patched, read_all, until, wait_measured
from tests.daemon.relay import Relay


def test_scenario_21_a_peer_with_another_key_is_refused_even_at_a_members_address(mesh):
    a, b = mesh.pair()
    b.stop(signal.SIGKILL)
    other_key = f"--key-file={mesh.new_key_file('other')}"
    stranger = mesh.start("stranger", other_key, join=a, host=b.host, port=b.port)
    until(lambda: a.metric("rejected_total", reason="key") >= 3 and a.states()["b"] == "dead")
    assert set(a.states()) == {"a", "b"}
    assert stranger.states() == {"stranger": "alive"}
    assert "compare the key files" in stranger.problems()
    assert stranger.http("/readyz")[0] == 503
    assert a.ask("distance", "a", "b")["source"] == "unreachable"


def test_replayed_traffic_revives_nobody_and_the_echo_amplifies_nothing(mesh):
    outside = (mesh.new_host(), mesh.new_port())
    a = mesh.start("a", "--advertise={}:{}".format(*outside))
    with Relay(outside, (a.host, a.port)) as relay:
        b = mesh.start("b", "--join={}:{}".format(*outside))
        until(lambda: len(relay.requests) > 5 and relay.datagrams and a.measured_ms("b"))

        with (
            socket.socket(type=socket.SOCK_DGRAM) as member,
            socket.socket(type=socket.SOCK_DGRAM) as stranger,
        ):
            member.bind((b.host, 0))
            stranger.bind((mesh.new_host(), 0))
            echo = relay.datagrams[0]
            stranger.sendto(echo, (a.host, a.port))
            for packet in (b"x", bytes(len(echo)), echo + b"x", echo):
                member.sendto(packet, (a.host, a.port))
            member.settimeout(20)
            reply = member.recv(2048)
            assert len(reply) == len(echo)
            member.sendto(reply, (a.host, a.port))
            until(lambda: a.metric("rejected_total", reason="stranger"))
            for sock in (member, stranger):
                sock.setblocking(False)
                with pytest.raises(BlockingIOError):
                    sock.recv(2048)

        def whole_requests():
            return [sent for sent in relay.requests if sent.count(b"POST /") == 1 and b"close" in sent]

        until(whole_requests)
        b.stop(signal.SIGKILL)
        until(lambda: a.states()["b"] == "dead")
    recorded = whole_requests()
    for request in recorded:
        with connect(a.address) as link:
            link.sendall(request)
            assert len(read_all(link).partition(b"\r\n\r\n")[2]) < 64  # a ticket, and nothing of the cluster
    assert a.metric("rejected_total", reason="replay") >= len(recorded) > 0
    assert a.states()["b"] == "dead"


def test_keys_rotate_by_reload_with_no_lost_exchange(mesh):
    old, new = mesh.key_file.read_text().strip(), generate_key()
    files = [mesh.new_key_file(name) for name in "ab"]
    for file in files:
        file.write_text(old)
    a = mesh.start("a", f"--key-file={files[0]}").wait_up()
    b = mesh.start("b", f"--key-file={files[1]}", join=a)
    wait_measured(a, b)
    for keys in ([old, new], [new, old], [new]):
        for daemon, file in zip((a, b), files, strict=True):
            file.write_text("\n".join(keys))
            daemon.reload()
            expected = [key.fingerprint for key in read_keys(file)]
            until(lambda d=daemon, expected=expected: d.status()["key_fingerprints"] == expected)
            goal = daemon.metric("exchanges_total") + 2
            until(lambda d=daemon, goal=goal: d.metric("exchanges_total") >= goal)
    for daemon in (a, b):
        assert daemon.metric("exchanges_total", result="refused") == 0
        assert daemon.metric("rejected_total", reason="key") == 0
        shown = f"{daemon.status()}{daemon.samples()}".encode()
        daemon.stop()
        for key in (old, new):
            assert key.encode() not in shown + daemon.log.encode() + daemon.state_file.read_bytes()


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "too short"),
        (b"\x01" + bytes(200), 403, "key"),
        (b"\x07" + bytes(200), 400, "version 7"),
        (bytes(MAX_ENVELOPE_BYTES + 1), 413, str(MAX_ENVELOPE_BYTES)),
        ([bytes(MAX_ENVELOPE_BYTES), b"chunked"], 413, str(MAX_ENVELOPE_BYTES)),
    ],
    ids=["empty", "unsealed", "version", "large", "chunked"],
)
def test_a_bad_request_gets_a_clear_refusal(trio, body, status, words):
    a = trio[0]
    refused, _, answer = a.http(EXCHANGE_PATH, body, address=a.address)
    assert refused == status
    assert words in answer["message"]
    assert a.metric("rejected_total", reason=answer["error"]) >= 1


def test_a_reply_to_a_peer_has_no_header_but_its_length(trio):
    a = trio[0]
    (key,) = read_keys(a.log_file.with_name("cluster.key"))
    request = sealing.seal(key, sealing.REQUEST, Frame(NO_TICKET, b""))
    status, headers, _ = a.http(EXCHANGE_PATH, request, address=a.address)
    assert (status, headers.keys()) == (200, ["Content-Length"])


def test_the_peer_port_serves_no_queries_and_logs_no_flood(trio):
    a = trio[0]
    assert a.http("/v1/peers", address=a.address)[0] == 404
    for _ in range(50):
        a.http(EXCHANGE_PATH, b"junk", address=a.address)
        with connect(a.address) as link:
            link.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
            assert b" 400 " in read_all(link)
    assert a.log.count("refused an exchange") <= 10
    assert "Traceback" not in a.log


def test_slow_and_silent_clients_starve_nobody(mesh):
    hurried = patched(
        "from dmfpeer.daemon import service\nfrom dmfpeer.daemon.http import refusal\n"
        "refusal.BODY_DEADLINE_S = 1; service.PEER_PATIENCE_S = service.API_PATIENCE_S = 2"
    )
    a = mesh.start("a", launcher=hurried).wait_up()
    at_rest = a.descriptors
    with contextlib.ExitStack() as stack:
        crowd = [
            stack.enter_context(connect(address))
            for address in (a.address, a.api)
            for _ in range(MAX_CONNECTIONS + 20)
        ]
        assert a.http("/healthz")[0] == 200
        assert b" 503 " in read_all(crowd[0])
        assert a.descriptors < at_rest + 2 * MAX_CONNECTIONS + 30
        b = mesh.start("b", join=a)
        wait_measured(a, b)

        dripping, bodiless = (stack.enter_context(connect(a.address)) for _ in range(2))
        bodiless.sendall(f"POST {EXCHANGE_PATH} HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n".encode())
        dripping.sendall(b"POST / HTTP/1.1\r\nX: ")

        def drip_until_closed():
            time.sleep(0.1)
            try:
                dripping.sendall(b"x")
            except OSError:
                return True

        until(drip_until_closed)
        assert b" 408 " in read_all(bodiless)
        assert b" 408 " in read_all(crowd[-1])
        until(lambda: a.descriptors <= at_rest + 3)
