"""One incident from start to end, on real daemons, as each interface shows it."""

import json
import re
import signal
import subprocess
import time

import pytest
from click.testing import CliRunner

from dmfpeer.cli import cli
from dmfpeer.client import ApiError, Incident
from tests.daemon.harness import DMFPEER, clean_environment, until, wait_measured

NAME = 'db "1" \\ <b>'


def output(daemon, *arguments):
    result = CliRunner().invoke(cli, ["incidents", "--api", daemon.api, *arguments])
    assert result.exit_code == 0, result.exception
    return result.stdout


def test_a_death_is_listed_logged_gauged_and_followed_through_a_restart(mesh, tmp_path):
    a = mesh.start("a")
    b, c, victim = (mesh.start(name, join=a) for name in ("b", "c", NAME))
    wait_measured(a, b, c, victim)
    followed = tmp_path / "followed"
    with followed.open("w") as file:
        command = [*DMFPEER, "incidents", "--follow", "--json", "--api", a.api]
        follower = subprocess.Popen(command, stdout=file, stderr=file, env=clean_environment())

    def followed_states():
        lines = followed.read_text().split("\n")[:-1]
        changes = [json.loads(line) for line in lines if line.startswith("{")]
        return [change["state"] for change in changes if change["id"] == incident["id"]]

    try:
        killed_at = time.time()
        victim.stop(signal.SIGKILL)
        (incident,) = until(lambda: a.ask("incidents"))
        assert incident.keys() == Incident.__annotations__.keys()
        assert (incident["kind"], incident["hosts"], incident["others"]) == ("down", [NAME], None)
        assert killed_at - 5 <= incident["started"] <= incident["noticed"] <= time.time() + 1
        assert a.ask("incidents", "0s", "open") == [incident]
        assert a.ask("incidents", state="closed") == []
        assert re.fullmatch(
            rf"{incident['id']}  open    {re.escape(NAME)} is down, since .*\d\d:\d\d\n", output(a)
        )
        until(lambda: b.metric("incident", id=incident["id"], kind="down", where=NAME))
        assert b.metric("open_incidents") == 1
        until(followed_states)

        a.stop()
        until(lambda: "still trying" in followed.read_text())
        a.start().wait_up()
        victim.start()
        until(lambda: followed_states() == ["open", "closed"])
    finally:
        follower.kill()
        follower.wait()

    closed = json.loads(output(a, "--json", "--since=1h30m"))["incidents"][-1]
    assert (closed["id"], closed["outcome"]) == (incident["id"], "repaired")
    assert closed in a.ask("incidents", closed["ended"])
    assert closed not in a.ask("incidents", closed["ended"] + 1)
    until(lambda: re.findall(rf"incident {incident['id']} (\w+): ", b.log) == ["opened", "closed"])
    assert not b.metric("incident", id=incident["id"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"since": "yesterday"}, "a duration such as"),
        ({"since": "-1h"}, "a duration such as"),
        ({"since": "nan"}, "a duration such as"),
        ({"since": 1799087300000}, "Unix seconds"),
        ({"state": "opened"}, "one of all, open, closed"),
    ],
)
def test_a_filter_that_is_not_understood_is_refused(trio, options, words):
    with pytest.raises(ApiError, match=words) as refusal:
        trio[0].ask("incidents", **options)
    assert refusal.value.status == 400
