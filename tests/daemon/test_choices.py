"""Sets, services and tagged targets, from the commands down to a simulated fleet, with no sockets."""

import json
from urllib.parse import urlsplit

import numpy as np
import pytest
from click.testing import CliRunner

from dmfpeer.cli import cli
from dmfpeer.client import Client
from dmfpeer.core.incidents.incident import Extent
from dmfpeer.core.query.gauges import gauged_tags
from dmfpeer.daemon import clock
from dmfpeer.daemon.http.refusal import Refusal
from dmfpeer.daemon.http.routes import Routes
from tests.core.fleet import Fleet, parts

# Hosts 0 to 8 are three regions on a line. The targets: 9 is in r0, 10 has one prober, and 11 is down.
PLACES = np.array([0, 0, 0, 20, 20, 20, 100, 100, 100, 0, 50, 50.0])
TARGET_TAGS = {
    "host-9": {"role": "db", "region": "r0"},
    "host-10": {"role": "db", "region": "r1"},
    "host-11": {"role": "db", "region": "elsewhere"},
}


@pytest.fixture(scope="module")
def fleet():
    link_ms = np.linspace(0.1, 0.3, len(PLACES))
    rtt_ms = abs(PLACES[:, None] - PLACES) + link_ms[:, None] + link_ms
    rtt_ms[0, 6] = rtt_ms[6, 0] = 300
    fleet = Fleet(rtt_ms, targets={9: range(9), 10: [0], 11: [0]})
    fleet.links.up[11] = False
    for host in range(9):
        tags = {"region": f"r{host // 3}"} | ({"role": "db"} if host == 8 else {})
        services = {"web": 8000 + host, "idle": 1} if host in (0, 1, 4) else {}
        target_tags = TARGET_TAGS if host == 0 else {}
        fleet.start(host, join=0, tags=tags, services=services, target_tags=target_tags)
    for host in (0, 4):
        fleet.peers[host].checked("web", True)
    return fleet.run(45)


@pytest.fixture
def client(fleet, monkeypatch):
    routes = Routes(fleet.peers[0].view)

    def send(_client, target, _body):
        url = urlsplit(target)
        if url.path == "/v1/matrix":
            return 200, b"".join(routes.matrix(url.query, wants_csv=False)[0])
        return 200, b"".join(getattr(routes, url.path.removeprefix("/v1/"))(url.query))

    monkeypatch.setattr(clock, "now", lambda: fleet.now)
    monkeypatch.setattr(Client, "_send", send)
    return Client()


def numbers(hosts):
    return [int(host["name"].removeprefix("host-")) for host in hosts]


def output(line):
    result = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_caches_go_where_the_clients_are(client):
    found = client.place(count=3)
    served = sorted(cache["serves"] for cache in found["candidates"])
    assert served == [[f"host-{first + n}" for n in range(3)] for first in (0, 3, 6)]
    assert found["cost_ms"] < 1
    found = client.place(["host-1", "host-7", "host-11"], "max", among=["host-4,host-9", "host-8"], count=2)
    assert (sorted(numbers(found["candidates"])), found["unserved"]) == ([8, 9], ["host-11"])
    assert "No 2 candidates are known to reach" in output("place host-11 --count 2")


def test_voters_that_share_a_site_are_told_so_and_spread_ones_survive_any_loss(client):
    assert "The quorum ends with the loss of region=r0" in output("place --count 3 --objective quorum")
    for key in ("region", "site"):
        found = client.place(["host-4"], "quorum", count=3, spread=key)
        assert (found["leader"], found["ends_quorum"]) == ("host-4", [])
        assert found["commit_ms"] == pytest.approx(20, rel=0.1)
        after_ms = {loss["lost"]: loss["commit_ms"] for loss in found["losses"]}
        assert after_ms == pytest.approx({"region=r0": 80, "region=r1": 100, "region=r2": 20}, rel=0.1)


def test_the_leader_of_given_voters_is_one_of_them(client):
    ranked = client.place(objective="quorum", among=["host-1", "host-4", "host-7"])["candidates"]
    assert numbers(ranked)[2:] == [7]
    assert [host["cost_ms"] for host in ranked] == pytest.approx([20, 20, 80], rel=0.1)


def test_a_service_keeps_to_its_healthy_instances_the_origin_included(client):
    near = client.nearest(service="WEB")["peers"]
    assert [(peer["port"], peer["source"]) for peer in near] == [(8000, "self"), (8004, "measured")]
    assert numbers(client.nearest(limit=1, service="web")["peers"]) == [0]
    assert numbers(client.nearest("host-1", service="web")["peers"]) == [0, 4]
    assert numbers(client.nearest("region=r1", service="web")["peers"]) == [4, 0]
    assert numbers(client.place(["host-7"], service="web")["candidates"]) == [4, 0]
    assert numbers(json.loads(output("peers --service web --json"))["peers"]) == [0, 4]
    assert client.peers()[1]["services"]["web"] == {"port": 8001, "healthy": False}
    assert "web:8004,idle:1(unhealthy)" in output("peers")
    for command in ("nearest", "peers", "place host-1"):
        assert "healthy instance of idle" in output(f"{command} --service idle")
    with pytest.raises(Refusal, match="as many healthy instances of 'web', and there are 2"):
        client.place(count=3, service="web")


def test_a_target_is_a_candidate_only_if_asked_for_and_never_a_relay(client):
    db = {"role": "db"}
    assert numbers(client.nearest(tags=db)["peers"]) == [9, 10, 8]
    assert numbers(client.place(["host-0"], tags=db)["candidates"]) == [9, 10, 8]
    assert numbers(client.place(["host-0"], among=["role=db"])["candidates"]) == [9, 10, 8]
    assert max(numbers(client.nearest(limit=99)["peers"])) == 8
    assert max(numbers(client.place(["host-0"], limit=99)["candidates"])) == 8
    assert numbers(client.peers(db)) == [10, 11, 8, 9]
    assert client.matrix(db, by="role")["sizes"] == [3]
    assert numbers(client.detour(None, "host-6", tags=db)["relays"]) == [8]


def test_a_target_with_no_rtt_to_most_hosts_does_not_spoil_its_group(client):
    assert numbers(client.place(["region=r1"])["candidates"])[0] in (3, 4, 5)
    assert len(client.place(["role=db"], limit=99)["candidates"]) == 9
    assert client.distance(None, "role=db")["rtt_ms"] == pytest.approx(50, rel=0.1)


def test_the_tags_of_targets_change_no_site_gauge_or_incident(fleet):
    view = fleet.peers[0].view
    regions = [f"region=r{n}" for n in range(3)]
    assert set(regions) <= set(view.sites().by_name)
    assert not view.sites().misplaced
    assert [group.name for group in gauged_tags(view, 4)] == ["role=db", *regions]
    extent = parts(fleet.peers[0]).extents.rows(Extent("", tag=("role", "db")))
    assert np.flatnonzero(extent).tolist() == [view.resolve("host-8")]
