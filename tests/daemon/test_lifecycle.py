"""Start, reload, stop and restart."""

import logging
import signal
import socket
import time
from pathlib import Path

import pytest

from dmfpeer.daemon import logs
from dmfpeer.daemon.state import Saved, StateFile, decode_state, encode_state
from tests.daemon.harness import DMFPEER, command, patched, until, wait_measured

STATE_V1 = Path(__file__).with_name("v1.state")


def test_sigterm_leaves_the_cluster(mesh):
    a, b = mesh.pair()
    assert b.stop() == 0
    assert a.states()["b"] == "left"
    assert a.ask("nearest")["peers"] == []


def test_a_taken_port_is_one_clear_line(mesh, trio):
    refused = command("run", f"--key-file={mesh.key_file}", "--name=x", f"--listen={trio[0].address}")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "already in use" in refused.stderr
    assert "--listen" in refused.stderr


def test_scenario_3_good_state_answers_at_once_and_rejoins_without_the_seed(mesh):
    seed = mesh.start("seed")
    a, b = mesh.start("a", join=seed), mesh.start("b", join=seed)
    wait_measured(a, b)
    until(a.state_file.exists)
    # A file that is written after the measurement may still hold a snapshot from before it.
    until(lambda: "b" in [name for name, *_ in decode_state(a.state_file.read_bytes()).peer["measurements"]])
    for daemon in (seed, a):
        daemon.stop(signal.SIGKILL)
    b.process.send_signal(signal.SIGSTOP)  # so that only the file can supply the answer
    assert a.start().wait_up().measured_ms("b")
    b.process.send_signal(signal.SIGCONT)
    until(lambda: a.metric("exchanges_total", result="ok") and b.states()["a"] == "alive")
    assert a.state_file.stat().st_mode & 0o777 == 0o600


def rewritten(data, **changes):
    saved = decode_state(data)
    for field, change in changes.items():
        setattr(saved, field, change(getattr(saved, field)))
    return encode_state(saved)


def test_scenario_3_old_damaged_or_foreign_state_never_stops_the_start(mesh):
    a, b = mesh.pair()
    a.stop()
    b.stop(signal.SIGKILL)
    good = a.state_file.read_bytes()
    faults = {
        "cut short": good[: len(good) // 2],
        "version 9": good[:13] + b"\x09" + good[14:],
        "other cluster keys": rewritten(good, keys=lambda _: ["00000000"]),
        "starting afresh": rewritten(good, peer=lambda peer: dict.fromkeys(peer, "plausible")),
    }
    for words, data in faults.items():
        a.log_file.unlink()
        a.state_file.write_bytes(data)
        assert a.start().wait_up().states() == {"a": "alive"}
        assert words in a.log
        assert a.state_file.with_suffix(".bad").read_bytes() == data
        a.stop(signal.SIGKILL)

    a.state_file.write_bytes(rewritten(good, saved_at=lambda at: at - 30 * 86400))
    assert "measured" not in [peer["source"] for peer in a.start().wait_up().ask("peers")]
    b.start()
    wait_measured(a, b)


def test_scenario_3_plausible_but_wrong_state_is_unlearned(mesh):
    a, _ = mesh.pair()
    a.stop()
    wrong = {"measurements": [("b", 250.0, 0.0)]}
    a.state_file.write_bytes(rewritten(a.state_file.read_bytes(), peer=lambda peer: peer | wrong))
    a.start().wait_up()
    assert "restored 1 members" in a.log
    until(lambda: (a.measured_ms("b") or 250) < 5)


def test_a_state_file_of_version_1_opens(mesh):
    key_file = mesh.new_key_file("fixture")
    key_file.write_text("A" * 43 + "=")
    (mesh.folder / "state").mkdir()
    (mesh.folder / "state" / "a.state").write_bytes(
        rewritten(STATE_V1.read_bytes(), saved_at=lambda _: time.time())
    )
    a = mesh.start("a", f"--key-file={key_file}", "--interval=10").wait_up()
    assert set(a.states()) == {"a", "b", "c", "gw"}
    assert a.measured_ms("b")


def test_a_full_disk_is_reported_and_stops_nothing(mesh, namespace):
    state = mesh.folder / "state"
    state.mkdir()
    script = f'mount -t tmpfs -o size=4k full {state}; head -c 4096 /dev/zero > {state}/filler; exec "$@"'
    a, _ = mesh.pair(launcher=["unshare", "--mount", "sh", "-ec", script, "sh", *DMFPEER])
    until(lambda: "No space left" in a.problems())
    assert a.stop() == 0


def test_a_failed_write_keeps_the_last_good_file(tmp_path, monkeypatch):
    file = StateFile(tmp_path, "../a")
    file.write(encode_state(Saved(1.0, ["k"], {"n": 1})))

    def fail(_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr("os.fsync", fail)
    file.write(encode_state(Saved(2.0, ["k"], {"n": 2})))
    assert file.read(["k"]).peer == {"n": 1}
    assert list(tmp_path.iterdir()) == [file.path]
    assert "Input/output error" in file.problems()[0]


def test_systemd_hears_ready_watchdog_reloading_and_stopping(mesh):
    config = mesh.folder / "dmfpeer.toml"
    config.write_text('tag = ["role=old"]')
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(mesh.folder / "n"))
        manager.settimeout(30)

        def hear(word):
            until(lambda: manager.recv(1024).startswith(word))

        env = {"NOTIFY_SOCKET": str(mesh.folder / "n"), "WATCHDOG_USEC": "900000"}
        a = mesh.start("a", f"--config={config}", "--interval=30", env=env)
        hear(b"READY=1")
        assert a.http("/readyz")[0] == 200
        hear(b"WATCHDOG=1")
        hear(b"WATCHDOG=1")
        for text, problem in (
            ('tag = ["role=new"]\nneighbors = 9', "restart to apply"),
            ("oops", "reload failed"),
        ):
            config.write_text(text)
            a.reload()
            hear(b"RELOADING=1\nMONOTONIC_USEC=")
            hear(b"READY=1")
            assert a.status()["tags"] == {"role": "new"}
            assert problem in a.problems()
        a.process.terminate()
        hear(b"STOPPING=1")


@pytest.mark.parametrize(("method", "task"), [("tick", "tick"), ("replied", "exchange")])
def test_a_task_that_dies_takes_the_process_down(mesh, method, task):
    broken = patched(f"from dmfpeer.core.peer import Peer\nPeer.{method} = lambda *_: 1 / 0")
    b = mesh.start("b", join=mesh.start("a"), launcher=broken)
    assert b.process.wait(30) == 1
    assert f"the {task} task died: ZeroDivisionError" in b.log


def test_repeated_log_lines_are_limited_and_counted(monkeypatch):
    limit = logs.RateLimit()

    def record(line):
        return logging.LogRecord("dmfpeer", logging.WARNING, "file.py", line, "again", (), None)

    assert sum(limit.filter(record(1)) for _ in range(100)) == logs.BURST_LINES
    assert limit.filter(record(2))
    monkeypatch.setattr(logs, "WINDOW_S", 0)
    assert limit.filter(later := record(1))
    assert "95 similar lines" in later.getMessage()
