"""The API under more clients than it can serve at once."""

import contextlib
import http.client
import json
import time

import pytest

from tests.daemon.harness import DMFPEER, connect, patched, read_all, until, wait_measured

PAIRS = 50_000  # 6 MB of answer: more than the kernel holds for a client that is not reading
BATCH = json.dumps({"pairs": [["a", "a"]] * PAIRS})
FEW_DESCRIPTORS = ["prlimit", "--nofile=64", *DMFPEER]


def pacing(**constants):
    return f"from dmfpeer.daemon.http import pacing\nvars(pacing).update({constants})\n"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def ask_for_much(stack, daemon):
    link = stack.enter_context(contextlib.closing(http.client.HTTPConnection(daemon.api, timeout=20)))
    link.request("POST", "/v1/distances", BATCH)
    return link


def is_whole(response):
    return len(json.load(response)["distances"]) == PAIRS


def test_many_long_answers_at_once_are_each_whole_or_refused(mesh, stack):
    impatient = "from dmfpeer.daemon import service\nservice.API_PATIENCE_S = 1"
    a = mesh.start("a", launcher=patched(pacing(MAX_SENDING=2, WAIT_S=0.5) + impatient)).wait_up()
    responses = [link.getresponse() for link in [ask_for_much(stack, a) for _ in range(4)]]
    assert sorted(response.status for response in responses) == [200, 200, 503, 503]
    assert a.http("/metrics")[0] == a.http("/v1/matrix")[0] == 200
    time.sleep(1.1)  # so the answers last longer than an idle connection may
    for response in responses:
        if response.status == 200:
            assert is_whole(response)
        else:
            assert (json.load(response)["error"], response.headers["Retry-After"]) == ("busy", "1")


def test_a_client_that_stops_reading_loses_its_place_and_can_tell(mesh, stack):
    a = mesh.start("a", launcher=patched(pacing(MAX_SENDING=1, STALL_S=1, WAIT_S=20))).wait_up()
    stalled = ask_for_much(stack, a).getresponse()
    assert is_whole(ask_for_much(stack, a).getresponse())
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        stalled.read()
    assert "Traceback" not in a.log


def test_idle_connections_take_neither_the_peers_descriptors_nor_an_answer_under_way(mesh, stack):
    metrics = f"{mesh.new_host()}:{mesh.new_port()}"
    a = mesh.start("a", f"--metrics={metrics}", launcher=FEW_DESCRIPTORS).wait_up()
    under_way = ask_for_much(stack, a).getresponse()
    crowd = [stack.enter_context(connect(port)) for port in (a.api, metrics, a.address) for _ in range(80)]
    assert b" 503 " in read_all(crowd[0])

    b = mesh.start("b", join=a)
    wait_measured(a, b)
    goal = a.metric("exchanges_total", result="ok") + 10
    until(lambda: a.metric("exchanges_total", result="ok") >= goal and a.state_file.exists())
    assert a.metric("exchanges_total", result="error") == 0
    assert a.states() == b.states() == {"a": "alive", "b": "alive"}
    assert a.http("/")[0] == 200
    assert is_whole(under_way)
    assert "open files" not in a.log
    assert a.stop() == 0


def test_connections_that_have_closed_do_not_count_toward_the_limit(mesh):
    a = mesh.start("a", launcher=FEW_DESCRIPTORS).wait_up()
    for _ in range(50):
        assert a.http("/healthz")[0] == 200
    assert a.metric("rejected_total") == 0
