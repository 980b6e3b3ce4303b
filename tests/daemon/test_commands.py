"""The query commands, against real daemons."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from dmfpeer.cli import cli
from dmfpeer.client import Client
from dmfpeer.terminal import table
from tests.daemon.harness import DMFPEER, clean_environment, command, until


@pytest.mark.parametrize(
    ("arguments", "words", "key"),
    [
        (["rtt", "bee"], ["FROM", "Bee", " ms", "measured"], "rtt_ms"),
        (["rtt", "c", "a"], ["90% INTERVAL", "LOSS", "JITTER"], "low_ms"),
        (["nearest", "--tag", "zone=1"], ["Bee", "role=db"], "peers"),
        (["place", "a,bee", "c", "--objective=max"], ["MAX RTT", "Bee"], "candidates"),
        (["place", "--among=role=db", "--objective=quorum"], ["QUORUM RTT", "Bee"], "candidates"),
        (["place", "--count=2", "--spread=role"], ["CLIENTS", "each member using its nearest"], "unserved"),
        (["place", "--count=3", "--objective=quorum"], ["leader commits in", "AFTER LOSING"], "losses"),
        (
            ["place", "c", "--count=2", "--objective=quorum", "--spread=role"],
            ["role=web      no quorum", "The quorum ends with the loss of role=db or role=web"],
            "ends_quorum",
        ),
        (["detour", "c"], ["a to c, direct:"], "relays"),
        (["rtt", "role=web", "role=db"], ["role=web  role=db"], "rtt_ms"),
        (["matrix"], ["RTT (ms)", "Bee"], "sources"),
        (["matrix", "--by=role"], ["\ndb ", "\nweb "], "sizes"),
        (["sites"], [], "misplaced"),
        (["peers"], ["STATE", "alive", "self"], "peers"),
        (["status"], ["3 alive", "probes", "accuracy"], "neighbors"),
    ],
)
def test_a_table_for_people_and_json_for_programs(trio, arguments, words, key):
    def output(*more):
        result = CliRunner().invoke(cli, [*arguments, *more], env={"DMFPEER_API": trio[0].api})
        assert result.exit_code == 0, result.exception
        return result.stdout

    text = output()
    assert all(word in text for word in words), text
    assert key in json.loads(output("--json"))


def test_errors_are_one_line_with_the_right_status(trio, mesh):
    for arguments, status, words in (
        (["nobody", "--api", trio[0].api], 2, "no member or target is called 'nobody'"),
        (["a", "--api", f"{mesh.new_host()}:{mesh.new_port()}"], 1, "start one with 'dmfpeer run'"),
        (["a", "--api", trio[0].address], 2, "queries go to the --api address"),
        (["a", "--api", "host:port"], 2, "not an API address"),
        ([], 2, "Name one host"),
    ):
        result = command("rtt", *arguments)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
        assert words in result.stderr


@pytest.mark.parametrize("arguments", ["keygen", "--help", "--version", "status", "peers --json"])
def test_output_to_a_full_disk_fails_with_one_line(trio, arguments):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [*DMFPEER, *arguments.split()],
            stdout=full,
            stderr=subprocess.PIPE,
            env=clean_environment() | {"DMFPEER_API": trio[0].api},
        )
    assert result.returncode == 1
    assert result.stderr == b"dmfpeer: cannot write to standard output: No space left on device\n"


def test_a_full_disk_under_standard_error_keeps_the_exit_status():
    with open("/dev/full", "w") as full:
        assert subprocess.run([*DMFPEER, "rtt"], stderr=full, env=clean_environment()).returncode == 2


def test_the_shell_completes_host_names(trio):
    words = {"COMP_WORDS": "dmfpeer rtt b", "COMP_CWORD": "2", "DMFPEER_API": trio[0].api}
    assert command(_DMFPEER_COMPLETE="bash_complete", **words).stdout == "plain,Bee\n"


def test_queries_import_nothing_heavy():
    code = "import sys, dmfpeer.cli.incidents, dmfpeer.cli.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "aiohttp", "msgspec"} & set(loaded)


def test_status_says_why_a_service_is_unhealthy(mesh):
    port = mesh.new_port()
    a = mesh.start("a", f"--service=web={port}/ok").wait_up()
    until(lambda: a.status()["services"]["web"]["error"])
    text = CliRunner().invoke(cli, ["status", "--api", a.api]).stdout
    assert f"web={port}/ok: unhealthy ({a.status()['services']['web']['error']})" in text


def test_a_client_outlives_a_restart(mesh):
    a = mesh.start("a").wait_up()
    with Client(f"http://{a.api}/") as client:
        assert client.status()["ready"]
        a.stop()
        a.start().wait_up()
        assert client.status()["ready"]


def test_a_table_cannot_carry_escape_sequences():
    assert table([("a\x1b[2J", "1"), ("b\n", "22")], {1}) == "a\\x1b[2J   1\nb\\n       22"
