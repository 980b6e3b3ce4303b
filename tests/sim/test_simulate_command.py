import errno
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from dmfpeer.cli import main, simulate
from dmfpeer.cli.matrix_options import SHAPE_NAMES
from dmfpeer.datasets.fleet import SHAPES
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.sim.simulation import ALGORITHMS

HOSTS = 16
PNG = b"\x89PNG"


@pytest.fixture
def dmfpeer(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds `world.npy`: its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    np.save("world.npy", synthetic_world(HOSTS).rtt_ms[0])

    def run(line):
        monkeypatch.setattr(sys, "argv", ["dmfpeer", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


def test_the_command_offers_every_algorithm_and_shape():
    assert SHAPE_NAMES == SHAPES
    assert tuple(ALGORITHMS) == simulate.ALGORITHM_NAMES


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_run_saves_what_it_scored_and_repeats_even_when_plotted(dmfpeer, tmp_path, algorithm):
    line = f"simulate world.npy --algorithm {algorithm} --ticks 40 --neighbors 4 --jitter 0.1 --json"
    status, out, _ = dmfpeer(f"{line} --save run.npz")
    assert status == 0
    saved = np.load("run.npz")
    square = {"truth_ms", "predicted_ms", "answered_ms", "observed_ms", "measured"}
    square |= (
        {"low_ms", "high_ms", "age_s", "observed_low_ms", "observed_high_ms"}
        if algorithm == "dmfpeer"
        else set()
    )
    assert {name for name in saved if saved[name].shape == (HOSTS, HOSTS)} == square
    assert saved["probes"].shape == saved["bytes_sent"].shape == (HOSTS,)
    pairs = ~np.eye(HOSTS, dtype=bool)
    relative = np.abs(np.nan_to_num(saved["predicted_ms"][pairs]) / saved["truth_ms"][pairs] - 1)
    assert json.loads(out)["scores"]["all"]["p50"] == pytest.approx(np.median(relative))
    assert dmfpeer(f"{line} --plot run.png")[1] == out
    assert (tmp_path / "run.png").read_bytes().startswith(PNG)


def test_a_fleet_is_scored_by_band_as_the_observer_answers(dmfpeer):
    Path("s.json").write_text('{"faults": [{"tick": 0, "kind": "slow", "hosts": ["iad-1"], "ms": 1000}]}')
    _, out, _ = dmfpeer(
        "simulate --hosts 6 --ticks 15 --scenario s.json --observer syd-2 --json --save run.npz"
    )
    saved, bands = np.load("run.npz"), json.loads(out)["observer"]["bands"]
    truth_ms, observer = saved["truth_ms"], saved["names"].tolist().index("syd-2")
    assert saved["observed_ms"][observer] == pytest.approx(saved["answered_ms"][observer], nan_ok=True)
    assert (truth_ms > 1000).sum() == 10
    inside = (saved["observed_low_ms"] <= truth_ms) & (truth_ms <= saved["observed_high_ms"])
    assert (bands[0]["to_ms"], bands[0]["errors"]["pairs"]) == (0.12, 4)
    assert bands[-1]["interval_coverage"] == inside[truth_ms >= 200].mean()


def test_the_report_states_the_unit(dmfpeer):
    _, out, _ = dmfpeer("simulate world.npy --algorithm vivaldi --unit us --save run.npz")
    assert "values read as us" in out
    assert np.load("run.npz")["truth_ms"] == pytest.approx(np.load("world.npy") / 1000)


def test_the_report_names_the_file_and_its_columns(dmfpeer):
    Path("pings.csv").write_text("to,from,min_us,avg_us\na,b,900,1000\n")
    line = "simulate pings.csv --algorithm svd --ticks 1"
    assert (
        "pings.csv: an edge list with source = from, destination = to, value = avg_us; in us"
        in dmfpeer(line)[1]
    )
    assert json.loads(dmfpeer(f"{line} --json")[1])["input"] == {
        "file": "pings.csv",
        "layout": "an edge list",
        "unit": "us",
        "columns": {"source": "from", "destination": "to", "value": "avg_us"},
    }


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("simulate world.npy --algorithm svd --ticks 1 --save run.npz", "run.npz"),
        ("simulate world.npy --algorithm svd --ticks 1 --plot run.svg", "run.svg"),
        ("figures world.npy --out .", "1-dimension.png"),
    ],
)
def test_a_failed_write_leaves_the_earlier_file(dmfpeer, monkeypatch, line, file):
    def no_room(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_room)
    Path(file).write_text("earlier")
    status, _, err = dmfpeer(line)
    assert (status, f"cannot write {file}: No space left" in err) == (1, True)
    assert (Path(file).read_text(), set(os.listdir())) == ("earlier", {file, "world.npy"})


def test_saving_keeps_a_link_and_the_permissions(dmfpeer):
    Path("private.npz").touch(0o600)
    Path("run.npz").symlink_to("private.npz")
    dmfpeer("simulate world.npy --algorithm svd --ticks 1 --save run.npz")
    assert np.load("private.npz")["truth_ms"].shape == (HOSTS, HOSTS)
    assert Path("private.npz").stat().st_mode & 0o777 == 0o600


def test_directions_are_averaged_unless_asked_for(dmfpeer):
    np.save("two.npy", [[0, 10], [30, 0]])
    for flag, expected_ms in (("", [[0, 20], [20, 0]]), ("--directed", [[0, 10], [30, 0]])):
        dmfpeer(f"simulate two.npy --algorithm svd --save run.npz {flag}")
        assert np.load("run.npz")["truth_ms"].tolist() == expected_ms


def test_a_run_that_ends_with_no_live_pair_says_so(dmfpeer):
    np.save("two.npy", [[0, 10], [10, 0]])
    status, out, _ = dmfpeer("simulate two.npy --algorithm vivaldi --churn 0.9 --plot run.svg")
    assert (status, "No pair can be scored" in out) == (0, True)


def test_progress_goes_to_standard_error(dmfpeer, monkeypatch):
    monkeypatch.setattr(simulate, "PROGRESS_INTERVAL_S", 0)
    _, out, err = dmfpeer("simulate world.npy --algorithm vivaldi --ticks 3 --json")
    assert "tick 2 of 3" in err
    assert json.loads(out)["ticks"] == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.npy", "absent.npy"),
        ("world.npy --save world.npy", "the matrix being read"),
        ("world.npy --save absent/run.npz", "folder must exist"),
        ("world.npy --plot run.txt", ".png"),
        ("world.npy --plot run.png --save run.png", "its own file"),
        ("world.npy --loss 5", "--loss"),
        ("world.npy --jitter nan", "--jitter"),
        ("", "--hosts"),
        ("world.npy --shape hub", "synthetic fleet"),
        ("--hosts 4 --observer fra1", "'fra-1'"),
        ("world.npy --scenario absent.json", "absent.json"),
        ("world.npy --ticks 0", "--ticks"),
    ],
)
def test_wrong_usage_gets_one_line_before_the_run(dmfpeer, arguments, cause):
    status, out, err = dmfpeer(f"simulate {arguments}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_drawing_without_matplotlib_names_the_extra(dmfpeer, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, _, err = dmfpeer("figures world.npy")
    assert (status, "dmfpeer[plot]" in err) == (1, True)


def test_the_seven_figures_are_drawn(dmfpeer, tmp_path):
    status, out, _ = dmfpeer("figures world.npy --out pictures")
    assert status == 0
    assert [path.read_bytes()[:4] for path in (tmp_path / "pictures").iterdir()] == [PNG] * 7
    assert all(label in out for label in ("l = 10", "k = 8", "lambda = 50", "seed 4", "IDES"))
