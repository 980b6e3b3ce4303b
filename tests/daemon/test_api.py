"""The REST API and the metrics, on three real daemons."""

import contextlib
import json
import shutil
import subprocess

import numpy as np
import pytest

from dmfpeer.client import ApiError
from dmfpeer.daemon.http.api import MAX_BATCH_BYTES
from dmfpeer.daemon.http.routes import MAX_PAIRS
from dmfpeer.datasets.read import read_matrix
from tests.daemon.harness import connect, read_all, until


def test_any_peer_answers_for_any_pair(trio):
    a, _, c = trio
    until(lambda: a.ask("distance", "BEE", "c")["source"] == "measured")
    answer = a.ask("distance", "BEE", c.host)
    assert (answer["from"], answer["to"]) == ("Bee", "c")
    assert 0 < answer["low_ms"] <= answer["rtt_ms"] <= answer["high_ms"] < 50
    assert answer["age_s"] >= 0
    own = a.ask("distance", None, "a")
    assert (own["rtt_ms"], own["source"]) == (0, "self")


def test_a_batch_keeps_its_order_and_repeats(trio):
    pairs = [("c", "a"), ("a", "a"), ("bee", "a"), ("c", "a")] * 1000
    answers = trio[0].ask("distances", pairs)
    assert [(answer["from"].lower(), answer["to"]) for answer in answers] == pairs
    assert [answer["source"] for answer in answers[-4:]] == ["measured", "self", "measured", "measured"]
    assert answers[0].keys() == trio[0].ask("distance", "c", "a").keys()
    assert trio[0].ask("distances", []) == []


def test_nearest_is_sorted_limited_and_filtered(trio):
    a = trio[0]
    peers = a.ask("nearest")["peers"]
    assert {peer["name"] for peer in peers} == {"Bee", "c"}
    assert peers[0]["rtt_ms"] <= peers[1]["rtt_ms"]
    assert len(a.ask("nearest", limit=1)["peers"]) == 1
    (peer,) = a.ask("nearest", tags={"role": "db", "zone": "1"})["peers"]
    assert (peer["name"], peer["address"]) == ("Bee", trio[1].address)
    assert a.ask("nearest", tags={"role": "web"})["peers"] == []
    assert [peer["name"] for peer in a.ask("peers", {"note": '<b> "x" \\ y'})] == ["c"]


def test_the_matrix_as_json_and_as_csv_that_the_reader_takes(trio, tmp_path):
    a = trio[0]
    until(lambda: a.ask("matrix")["sources"] == ["smm", "msm", "mms"])
    matrix = a.ask("matrix", predicted=True)
    assert matrix["names"] == ["a", "Bee", "c"]
    assert np.shape(matrix["rtt_ms"]) == np.shape(matrix["predicted_ms"]) == (3, 3)
    assert a.ask("matrix", {"role": "web", "note": '<b> "x" \\ y'}) == {
        "names": [],
        "rtt_ms": [],
        "sources": [],
    }
    for target, headers in (("/v1/matrix?format=csv", {}), ("/v1/matrix", {"Accept": "text/csv"})):
        (tmp_path / "matrix.csv").write_bytes(a.http(target, headers=headers)[2])
        read = read_matrix(tmp_path / "matrix.csv")
        assert list(read.names) == matrix["names"]
        assert 0 < read.rtt_ms[0, 0, 1] < 50


def test_place_and_detour(trio):
    a = trio[0]
    best = a.ask("place", ["c"], "max")["candidates"][0]
    assert (best["name"], best["cost_ms"]) == ("c", 0)
    answer = a.http("/v1/place?clients=bee,C&objective=quorum&tag=role%3Dweb")[2]
    assert (answer["clients"], [host["name"] for host in answer["candidates"]]) == (["Bee", "c"], ["a"])
    detour = a.ask("detour", None, "c")
    assert all(relay["rtt_ms"] <= detour["direct_ms"] for relay in detour["relays"])
    assert (detour["from"], detour["to"], detour["direct_source"]) == ("a", "c", "measured")


def test_a_tag_stands_for_its_hosts_in_every_query(trio):
    a = trio[0]
    until(lambda: a.ask("matrix", by="role")["sources"] == ["mm", "ms"])
    matrix = a.ask("matrix", by="role")
    assert (matrix["names"], matrix["sizes"]) == (["role=db", "role=web"], [2, 1])
    assert a.http("/v1/matrix?by=role&format=csv")[2].startswith(b"rtt_ms,role=db,role=web\nrole=db,0.")
    assert sum(a.ask("matrix", by="site")["sizes"]) == 3
    answer = a.ask("distance", None, "role=db")
    assert (answer["from"], answer["to"], answer["source"]) == ("a", "role=db", "measured")
    assert 0 < answer["low_ms"] <= answer["rtt_ms"] <= answer["high_ms"] < 50
    batch = a.ask("distances", [("role=web", "A"), ("bee", "c"), ("zone=1", "role=db")])
    assert [(each["to"], each["source"]) for each in batch] == [
        ("a", "self"),
        ("c", "measured"),
        ("role=db", "measured"),
    ]
    assert [peer["name"] for peer in a.ask("nearest", "zone=1")["peers"]] == ["c"]
    assert a.ask("nearest", "role=db", tags={"role": "db"})["peers"] == []
    placed = a.ask("place", ["role=db,c"], limit=1)
    assert placed["clients"] == ["role=db", "c"]
    assert placed["candidates"][0]["name"] in ("Bee", "c")
    assert a.ask("detour", "role=web", "role=db")["to"] in ("Bee", "c")
    assert 0 < a.metric("group_rtt_seconds", key="note", value='<b> "x" \\ y') < 0.05


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("/v1/nearest?form=a", 400, "did you mean 'from'"),
        ("/v1/nearest?from=nobody", 404, "nobody"),
        ("/v1/nearest?from=", 400, "empty"),
        ("/v1/nearest?limit=0", 400, "whole number"),
        ("/v1/nearest?limit=%D9%A3", 400, "whole number"),
        ("/v1/nearest?tag=role", 400, "KEY=VALUE"),
        ("/v1/distance?from=a", 400, "'to' is required"),
        ("/v1/distance?to=a&to=c", 400, "twice"),
        ("/v1/distance?to=%ff%00", 404, "no member"),
        ("/v1/nearest?tag=role=dbs", 404, "did you mean 'role=db'"),
        ("/v1/peers?tag=Role=db", 404, "did you mean 'role=db'"),
        ("/v1/distance?to=zone=web", 404, "did you mean 'role=web'"),
        ("/v1/place?clients=a,role=none", 404, "known are 'role=db', 'role=web'"),
        ("/v1/matrix?by=zones", 404, "did you mean 'zone'"),
        ("/v1/matrix?site=nowhere", 404, "no site is called 'nowhere'"),
        ("/v1/place", 400, "'clients' is required"),
        ("/v1/place?clients=a,nobody", 404, "nobody"),
        ("/v1/place?clients=a&objective=best", 400, "mean, max, quorum"),
        ("/v1/place?count=4", 400, "as many live candidates, and there are 3"),
        ("/v1/place?count=2&spread=zone", 400, "values of 'zone', and the live candidates have 1"),
        ("/v1/place?count=2&spread=zones", 404, "did you mean 'zone'"),
        ("/v1/place?count=33", 400, "from 1 to 32"),
        ("/v1/place?count=2&limit=2", 400, "give one"),
        ("/v1/place?clients=a&spread=role", 400, "needs 'count'"),
        ("/v1/place?among=a,nobody", 404, "nobody"),
        ("/v1/peers?service=db", 404, "no member offers the service 'db'"),
        ("/v1/matrix?format=xml", 400, "json, csv"),
        ("/v1/status?verbose=1", 400, "takes none"),
        ("/v1/distances", 405, "POST"),
        ("/../settings.py", 404, "no route"),
    ],
)
def test_scenario_9_a_wrong_query_is_never_answered(trio, target, status, words):
    got, _, answer = trio[0].http(target)
    assert (got, set(answer)) == (status, {"error", "message"})
    assert words in answer["message"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b'{"pairs": [["a"]]}', 400),
        (b'{"pairs": [["a", "\xff"]]}', 400),
        (b'{"pairs": [], "pears": []}', 400),
        (json.dumps({"pairs": [["a", "c"]] * 5000 + [["a", "nobody"]]}), 404),
        (json.dumps({"pairs": [["a", "c"]] * (MAX_PAIRS + 1)}), 413),
        (b" " * (MAX_BATCH_BYTES + 1), 413),
    ],
    ids=["cut", "short", "encoding", "field", "host", "pairs", "bytes"],
)
def test_a_wrong_batch_is_refused_whole(trio, body, status):
    assert trio[0].http("/v1/distances", body)[0] == status


def test_clients_that_stall_a_large_batch_hold_up_nobody(trio):
    a, pairs = trio[0], [("a", "c")] * MAX_PAIRS
    body = json.dumps({"pairs": pairs}).encode()
    head = f"POST /v1/distances HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    with contextlib.ExitStack() as stack:
        for sent in [b"{"] * 20 + [body] * 5:  # the first never finish sending, and the others never read
            stack.enter_context(connect(a.api)).sendall(head + sent)
        assert len(a.ask("distances", pairs)) == MAX_PAIRS
    assert "Traceback" not in a.log


def test_scenario_11_lookup_by_address_sends_no_packet(mesh, namespace):
    namespace.firewall("output", "ip daddr 127.0.0.99 counter")
    a, b = mesh.pair()
    for address in (b.host, b.address):
        assert a.ask("distance", None, address)["to"] == "b"
    with pytest.raises(ApiError, match=r"no member .*127\.0\.0\.99"):
        a.ask("distance", None, "127.0.0.99")
    a.wait_probes(5)
    assert "counter packets 0 " in namespace.run("nft list ruleset")


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:7471", 200), ("[::1]:1", 200), ("peer-1", 200), ("evil.example:7471", 403), ("a b", 400)],
)
def test_another_sites_page_cannot_read_the_api(trio, host, status):
    got, headers, _ = trio[0].http("/v1/peers", headers={"Host": host, "Origin": "https://evil.example"})
    assert got == status
    assert not any(name.lower().startswith("access-control") for name in headers)


def test_head_pipelining_and_http_1_0_keep_their_framing(trio):
    with connect(trio[0].api) as link:
        link.sendall(b"HEAD /healthz HTTP/1.1\r\nHost: a\r\n\r\nGET /healthz HTTP/1.0\r\n\r\n")
        first, second, body = read_all(link).split(b"\r\n\r\n")
    assert first.startswith(b"HTTP/1.1 200")
    assert second.startswith(b"HTTP/1.0 200")
    assert b"Content-Length: %d" % len(body) in first.split(b"\r\n")
    assert json.loads(body) == {"status": "ok"}


def test_a_client_that_expects_100_continue_gets_it(trio):
    body = b'{"pairs": []}'
    with connect(trio[0].api) as link:
        head = "POST /v1/distances HTTP/1.1\r\nHost: a\r\nConnection: close\r\nExpect: 100-continue\r\n"
        link.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
        assert link.recv(1024).startswith(b"HTTP/1.1 100 ")
        link.sendall(body)
        assert read_all(link).endswith(b'{"distances":[]}')


def test_the_page_may_load_nothing_from_elsewhere(trio):
    status, headers, _ = trio[0].http("/")
    assert (status, headers["Content-Type"]) == (200, "text/html; charset=utf-8")
    assert "default-src 'none'" in headers["Content-Security-Policy"]


def test_service_discovery_lists_a_port_that_serves_metrics_alone(trio):
    a, b, _ = trio
    (group,) = b.http("/v1/sd")[2]
    assert (group["labels"]["instance"], group["labels"]["__meta_dmfpeer_tag_role"]) == ("a", "web")
    (address,) = group["targets"]
    assert b"dmfpeer_build_info" in a.http("/metrics", address=address, headers={"Host": "a.example.com"})[2]
    assert a.http("/v1/peers", address=address)[0] == 404


def test_metrics_hold_each_peer_and_held_out_errors_only(trio):
    a = trio[0]
    until(lambda: a.metric("predicted_rtt_seconds", peer="Bee") and a.metric("peer_relative_error", peer="c"))
    assert 0 < a.metric("measured_rtt_seconds", peer="c") < 0.05
    assert a.metric("members", state="alive") == 3
    kinds = {
        f"dmfpeer_{whom}_{what}" for whom in ("peer", "group") for what in ("loss_ratio", "jitter_seconds")
    }
    until(lambda: kinds <= {sample.name for sample in a.samples()})
    assert a.metric("prediction_relative_error_count") < a.metric("probes_total", result="ok")


def test_names_stay_text_in_metrics_and_csv(mesh):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    name = '=1+1,"é"\\'
    a = mesh.start("a", "--api-host=A.example.com")
    mesh.start(name, f"--tag=-{name}", join=a)
    until(lambda: a.metric("measured_rtt_seconds", peer=name))
    subprocess.run(["promtool", "check", "metrics"], input=a.http("/metrics")[2], check=True)
    header = a.http("/v1/matrix?format=csv", headers={"Host": "a.example.com"})[2].decode().splitlines()[0]
    assert header == 'rtt_ms,"\'=1+1,""é""\\",a'
    assert a.metric("group_rtt_seconds", key="-", value=name[1:])
    assert a.http("/v1/matrix?format=csv&by=-")[2].startswith(b"rtt_ms,\"'-=1+1")
    assert a.ask("place", [name])["clients"] == [name]
