"""The promises to users of a release: what they stored opens whole, and hosts upgrade one at a time.

The released code is taken from the project's history. Its stored files are never made anew.
"""

import contextlib
import itertools
import random
import subprocess
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest

from dmfpeer.core.config import PeerConfig
from dmfpeer.core.peer import Peer
from dmfpeer.core.records import layout
from dmfpeer.daemon.state import decode_state
from tests.daemon.harness import DMFPEER, Mesh, patched, until

TESTS = Path(__file__).parents[1]
MISUNDERSTOOD = ("version", "malformed", "other_model", "bad_record", "key")


@pytest.fixture(scope="module", params=["4cbbff7"])
def released(request, tmp_path_factory):
    """The command that runs a release."""
    archive = subprocess.run(
        ["git", "archive", request.param, "dmfpeer"], cwd=TESTS.parent, capture_output=True
    )
    if archive.returncode:
        pytest.skip("needs the project's git history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return patched(
        f"import sys; sys.path.insert(0, {str(folder)!r})\n"
        "import dmfpeer; assert dmfpeer.__file__.startswith(sys.path[0])"
    )


def test_a_state_file_of_version_1_opens_whole():
    stored = decode_state((TESTS / "daemon/v1.state").read_bytes()).peer
    peer = Peer(PeerConfig(stored["name"]), 0.0, random.Random(0))
    peer.restore(stored, 0.0, downtime_s=0)
    kept = msgpack.unpackb(msgpack.packb(peer.save(0.0)))

    def vectors(saved):
        records = np.frombuffer(saved["records"], layout.RECORD)
        return {
            int(record["id"]): (record["learned"].tolist(), record["peers"].tolist()) for record in records
        }

    assert all(stored[part] for part in ("cards", "records", "measurements", "neighbors"))
    assert kept["cards"][1:] == [[*card, {}] for card in stored["cards"]]  # with no services
    assert kept["neighbors"] == stored["neighbors"]
    assert vectors(kept) == vectors(stored)
    assert kept["notes"] == [[*note, {}] for note in stored["notes"]]  # and no tags of targets
    for name, rtt_ms, age_s in stored["measurements"]:
        answer = peer.view.distance(0, peer.view.resolve(name), 0.0)
        assert (answer.rtt_ms, answer.age_s) == pytest.approx((rtt_ms, age_s))


def test_a_fitted_model_of_version_1_predicts_every_pair_as_it_did(released, tmp_path):
    pytest.importorskip("polars", reason="needs the extra dmfpeer[fit]")
    pairs = tmp_path / "pairs.csv"
    pairs.write_text("".join(f"c{client},s{site}\n" for client in range(20) for site in range(10)))
    then, now = (
        subprocess.run(
            [*run, "predict", TESTS / "fit/version-1.model", pairs], capture_output=True, check=True
        ).stdout
        for run in (released, [sys.executable, "-m", "dmfpeer"])
    )
    assert now == then
    assert now.count(b"\n") == 201


def answers_every_pair(asked, daemons, fields=("rtt_ms", "predicted_ms")):
    pairs = [(a.name, b.name) for a, b in itertools.combinations(daemons, 2)]
    return all(answer[field] for answer in asked.ask("distances", pairs) for field in fields)


def wait_updates(daemon, count):
    goal = daemon.status()["vectors"]["updates"] + count
    until(lambda: daemon.status()["vectors"]["updates"] >= goal)


def test_a_cluster_that_is_upgraded_one_host_at_a_time_stays_one_and_keeps_answering(released, tmp_path):
    with contextlib.closing(Mesh(tmp_path)) as mesh:
        daemons = []
        for name in "abcd":
            daemons.append(
                mesh.start(
                    name, f"--tag=host={name}", join=daemons[0] if daemons else None, launcher=released
                )
            )

        def whole():
            alive = dict.fromkeys("abcd", "alive")
            return all(each.states() == alive and answers_every_pair(each, daemons) for each in daemons)

        until(whole)
        for daemon in daemons:
            others = [other for other in daemons if other is not daemon]
            assert daemon.stop() == 0
            assert all(answers_every_pair(other, others) for other in others)
            daemon.argv[: len(released)] = DMFPEER
            assert answers_every_pair(daemon.start().wait_up(), daemons, ["rtt_ms"])  # from the saved state
            until(whole)
            for each in daemons:
                wait_updates(each, 3)
            assert whole()
            for each in daemons:
                assert not each.problems()
                assert not any(each.metric("rejected_total", reason=reason) for reason in MISUNDERSTOOD)
                assert {peer["name"]: peer["tags"]["host"] for peer in each.ask("peers")} == {
                    n: n for n in "abcd"
                }
        assert not any("starting afresh" in daemon.log for daemon in daemons)
